"""One epoch of a plan, computed on demand."""

import hashlib
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tailwise.errors import require
from tailwise.plans.quotas import GOLDEN_STEP, ONE, Ints, phased_quotas
from tailwise.plans.settings import PlanSettings

if TYPE_CHECKING:
    from tailwise.plans.windows import Windows

FIRST_CHUNK, CHUNK = 2**9, 2**16
STAND_INS = 16


@dataclass(frozen=True)
class Strata:
    """`members` lists the rows of stratum 0, then of stratum 1, and so on.

    `quotas` has the shape (S,), or (P, S) where P sets of quotas take turns. `gone` lists, in
    order, the places in `members` of the rows that were withdrawn or dropped since.

    The order `shards` also has `pieces` (3, n): the first row, first byte and end of each run of
    rows that lie together. `places` is 1 + each row's place in `members`, or 0.
    """

    members: NDArray[np.integer]
    sizes: Ints
    quotas: Ints
    gone: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    pieces: Ints = field(default_factory=lambda: np.empty((3, 0), np.int64))
    places: NDArray[np.integer] = field(default_factory=lambda: np.empty(0, np.uint32))

    @property
    def phases(self) -> Ints:
        return np.atleast_2d(self.quotas)

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def left_before(self, places: Ints) -> Ints:
        """How many members before these places are not gone."""
        return places - np.searchsorted(self.gone, places)

    @property
    def is_drawn(self) -> NDArray[np.bool_]:
        """For each stratum, whether it has a quota. A selection keeps the rest in one without."""
        return np.asarray(self.phases.any(0))

    @property
    def sizes_left(self) -> Ints:
        return np.diff(self.left_before(np.append(0, np.cumsum(self.sizes))))

    def strata_if_gone(self, rows: Ints) -> Ints:
        """For each row that is gone, its stratum; for any other, -1."""
        gone_rows, strata = self._gone_by_row
        places = np.searchsorted(gone_rows, rows)
        return np.where(gone_rows[places] == rows, strata[places], -1)

    @cached_property
    def _gone_by_row(self) -> tuple[Ints, Ints]:
        """The sorted rows that are gone, and their strata. The last entry matches no row."""
        order = np.argsort(rows := self.members[self.gone].astype(np.int64))
        strata = np.searchsorted(np.cumsum(self.sizes), self.gone[order], "right")
        return np.append(rows[order], np.iinfo(np.int64).max), np.append(strata, -1)

    @cached_property
    def _left_before_gone(self) -> Ints:
        return self.gone - np.arange(len(self.gone))

    def left(self, ranks: Ints) -> Ints:
        """The places of the members that are left, by their ranks among them."""
        return ranks + np.searchsorted(self._left_before_gone, ranks, "right")


class Draws(NamedTuple):
    """A sample's `turns` go up by one each time that it is drawn, from a start of its own."""

    rows: Ints
    strata: Ints
    turns: Ints


def _key(*words: object) -> np.uint64:
    digest = hashlib.blake2b(" ".join(map(str, words)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


class Epoch:
    """Pool rows in training order. Takes `len`, an index, a slice, an array, and `np.asarray`.

    `counts` holds each stratum's number of draws in this epoch.
    """

    def __init__(self, strata: Strata, settings: PlanSettings, number: int) -> None:
        number = operator.index(number)
        require(number >= 0, f"There is no epoch {number}: epochs count from 0.")
        seed, draw = settings.seed, settings.draw
        self.strata, self._starts = strata, strata.starts
        turn = number % len(strata.phases) if draw == "static" else number
        self.counts, earlier = phased_quotas(strata.phases, turn, int(_key("offset", seed)) % ONE)
        self._length = int(self.counts.sum())
        self._cursors = earlier if draw == "rotate" else np.zeros_like(earlier)
        self._member_key = _key("members", seed, number if draw == "independent" else 0)
        self._place_key = _key("places", seed, number)
        self._order_key = _key("order", seed, number)
        self._number, self._settings = number, settings

        # With 2m rounds for at most m repeats, a whole round lies between two copies.
        self._rounds = 2 * int(np.max(-(-self.counts // np.maximum(strata.sizes, 1))))
        require(
            self._rounds * int(self.counts.max()) < 2**62,
            f"A sample would repeat {self._rounds // 2:,} times in an epoch. Set max_repeat.",
        )
        spread = int(_key("phases", seed, number)) % ONE + GOLDEN_STEP * np.arange(len(earlier))
        self._phases = spread % ONE * self._rounds // ONE

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int | np.integer) -> int: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[np.integer]) -> Ints: ...
    def __getitem__(self, index: SupportsIndex | slice | ArrayLike) -> int | Ints:
        if isinstance(index, slice):
            positions = range(self._length)[index]
            rows = np.empty(len(positions), np.int64)
            for start in range(0, len(positions), CHUNK):
                chunk = positions[start : start + CHUNK]
                rows[start : start + CHUNK] = self[np.arange(chunk.start, chunk.stop, chunk.step)]
            return rows
        wanted = np.asarray(index)
        if wanted.size and wanted.dtype.kind not in "iu":
            raise IndexError(f"Positions in an epoch are whole numbers, not {wanted.dtype}.")
        if np.any((wanted < -self._length) | (wanted >= self._length)):
            raise IndexError(f"A position lies outside this epoch of {self._length:,} samples.")
        flat = wanted.astype(np.int64).ravel() % self._length
        order = np.argsort(flat, kind="stable")
        flat[order] = self._rows(flat[order])
        return flat.reshape(wanted.shape) if wanted.ndim else int(flat[0])

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.chunks(range(self._length)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"Epoch({self._length:,} rows)"

    def chunks(self, positions: range) -> Iterator[list[int]]:
        """The rows at these ascending positions, a list at a time."""
        size = FIRST_CHUNK  # each row may cost a read from a cold disk, so start small
        while positions:
            chunk, positions = positions[:size], positions[size:]
            yield self._rows(np.arange(chunk.start, chunk.stop, chunk.step)).tolist()
            size = min(2 * size, CHUNK)

    def draws(self, ascending: Ints) -> Draws:
        from tailwise.plans import kernels

        rows, strata, laps = self._drawn(ascending)
        starts = kernels.chances(_key("turns", self._settings.seed), rows, 1)[:, 0] * 2**30
        if self._settings.draw != "rotate":  # laps then begin anew in each epoch
            laps += self._number
        return Draws(rows, strata, starts.astype(np.int64) + laps)

    def chances(self, positions: Ints, count: int) -> NDArray[np.float64]:
        """`count` random numbers in [0, 1) for each position."""
        from tailwise.plans import kernels

        return kernels.chances(_key("chances", self._settings.seed, self._number), positions, count)

    def stand_ins(self, position: int, stratum: int) -> list[int]:
        """Rows to try in place of this position's: some of its stratum, then some of any."""
        from tailwise.plans import kernels

        key = _key("stand-ins", self._settings.seed, self._number, int(position))
        places = []
        for own in np.array([[stratum], [-1]]):
            count = int(self._stand_in_counts(own)[0])
            picks = np.array([kernels.permute(i, count, key) for i in range(min(STAND_INS, count))])
            places += self._stand_in_places(own.repeat(len(picks)), picks).tolist()
        return list(map(int, self.strata.members[places]))

    def without_gone(self, rows: Ints) -> Ints:
        """These rows, which were drawn earlier, with a stand-in for each that has gone since."""
        rows, strata = rows.copy(), self.strata.strata_if_gone(rows)
        for place in np.flatnonzero(strata >= 0):
            rows[place] = self.stand_ins(rows[place], strata[place])[0]
        return rows

    @cached_property
    def _left(self) -> tuple[Ints, Ints]:
        """The members that each stratum has left, and their running sum over the drawn strata."""
        left = self.strata.sizes_left
        ends = np.cumsum(left * self.strata.is_drawn)
        require(
            ends[-1], "Every sample of this plan has been withdrawn or dropped. Make a new plan."
        )
        return np.append(left, 0), ends

    def _stand_in_counts(self, strata: Ints) -> Ints:
        """How many members each stratum can choose a stand-in from.

        Stratum -1, and one that has none left, chooses from all the strata that are drawn.
        """
        left, ends = self._left
        return np.where(left[strata] > 0, left[strata], ends[-1])

    def _stand_in_places(self, strata: Ints, picks: Ints) -> Ints:
        """The places in `members` of these picks, each below its `_stand_in_counts`."""
        left, ends = self._left
        from_any, others = left[strata] == 0, np.searchsorted(ends, picks, "right")
        strata = np.where(from_any, others, strata)
        picks = np.where(from_any, picks - (ends[strata] - left[strata]), picks)
        return self.strata.left(self.strata.left_before(self._starts[strata]) + picks)

    def _rows(self, ascending: Ints) -> Ints:
        return self._drawn(ascending)[0]

    @cached_property
    def windows(self) -> "Windows":
        from tailwise.plans.windows import Windows

        all_ = self.strata
        draw = all_.sizes, self.counts, self._cursors, self._member_key
        return Windows(all_.pieces[0], all_.places, draw, self._order_key)

    def _shuffled(self, ascending: Ints) -> tuple[Ints, Ints, Ints]:
        from tailwise.plans import kernels

        strata, draws = kernels.shuffled_draws(
            ascending, self.counts, self._phases, self._rounds, self._order_key
        )
        sizes, keys = self.strata.sizes, (self._member_key, self._place_key)
        members, laps = kernels.drawn_members(
            strata, draws, sizes, self.counts, self._cursors, *keys
        )
        return strata, members, laps

    def _drawn(self, ascending: Ints) -> tuple[Ints, Ints, Ints]:
        from tailwise.plans import kernels  # numba is slow to import, and `status` needs none

        ordered = self.windows.members if self._settings.order == "shards" else self._shuffled
        strata, members, laps = ordered(ascending)
        places = self._starts[strata] + members
        if len(self.strata.gone):
            (lost,) = np.nonzero(
                self.strata.left_before(places + 1) == self.strata.left_before(places)
            )
            counts = self._stand_in_counts(strata[lost])
            draws = places[lost] + laps[lost] * len(self.strata.members)
            picks = kernels.chances(self._member_key, draws, 1)[:, 0] * counts
            places[lost] = self._stand_in_places(strata[lost], picks.astype(np.int64))
        return np.asarray(self.strata.members[places], np.int64), strata, laps
