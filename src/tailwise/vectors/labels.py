"""Finding wrong labels by the neighbours' vote, without erasing rare classes.

A row's candidates are its label y and its neighbours' labels. The belief in candidate c is

    exp(2·z_c) · votes_c^0.4 · size_c^0.5 · T[c, y]

where z_c is the cosine to c's mean, in spreads, and T[c, y] is how often clear members of c bear
the label y. In a clean pool T is near zero off its diagonal, and little is outvoted. Votes, means
and sizes count each row by the belief in its own label, so the four are refined in rounds.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tailwise.tasks import Map, local_map, spans
from tailwise.vectors.cell_index import CellIndex
from tailwise.vectors.kernels import Floats, Ints, pick_dots
from tailwise.vectors.ranking import ranks_within
from tailwise.vectors.rows import UnitRows

VOTERS, ROUNDS = 10, 4
MEAN_POWER, VOTE_POWER, SIZE_POWER, FIRST_VOTE_POWER = 2.0, 0.4, 0.5, 2.0
OUTVOTED_BELOW, LESS_PER_NOISE = 0.3, 0.45  # noisy neighbours must be surer
RELABELLED_ABOVE, FEWEST_AGAINST = 0.8, 3
# Each class keeps the rows that other classes explain least: more of them, the noisier the pool.
FEWEST_SPARED, SPARED_PER_NOISE, SPARED = 8, 80, 24
LEAST_NOISE, PRIOR_ROWS = 0.005, 20
# A rare class that the encoder cannot tell from a common one looks like that one's noise. Only a
# pool that is noisy throughout may take it so.
MOST_TIMES_THE_NOISE = 1.5
PART_ROWS, READ_ROWS = 2**21, 2**14

Mask = NDArray[np.bool_]
Reals = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Tally:
    """What is known of the sorted `labels`, in sums that later rows add to.

    For each: its rows' weighted vectors and count, their cosines to its mean and those squared, and
    the merits of the rows that it spares. `clear` counts the clear members of classes by `pairs`,
    which are class << 32 | label.
    """

    labels: Ints
    vectors: Reals
    sizes: Reals
    cosines: Reals
    squares: Reals
    spared: Reals
    pairs: Ints
    clear: Reals

    def with_labels(self, labels: Ints) -> "Tally":
        known = np.union1d(self.labels, labels)
        places, grown = np.searchsorted(known, self.labels), {}
        for name in "vectors", "sizes", "cosines", "squares", "spared":
            old = getattr(self, name)
            grown[name] = np.full(
                (len(known), *old.shape[1:]), -np.inf if name == "spared" else 0.0
            )
            grown[name][places] = old
        return replace(self, labels=known, **grown)

    @property
    def spread(self) -> float:
        within = self.squares.sum() - np.sum(self.cosines**2 / (self.sizes + 1e-9))
        return max(float(max(within, 0) / self.sizes.sum()) ** 0.5, 1e-3)

    @property
    def noise(self) -> float:
        """The share of clear members that bear another class's label."""
        of_class, bearing = np.divmod(self.pairs, 2**32)
        wrong = self.clear[of_class != bearing].sum() / max(self.clear.sum(), 1)
        return max(float(wrong), LEAST_NOISE)

    def chances(self, classes: Ints, labels: Ints) -> Reals:
        """T: the chance that a member of each class bears the label beside it."""
        of_class, noise = self.pairs >> 32, self.noise
        totals = np.bincount(np.searchsorted(self.labels, of_class), self.clear, len(self.labels))
        places = np.searchsorted(self.pairs, wanted := classes << 32 | labels)
        seen = np.append(self.clear, 0)[places] * (np.append(self.pairs, -1)[places] == wanted)
        seen += PRIOR_ROWS * noise / max(len(self.labels) - 1, 1)
        flips = seen / (totals[np.searchsorted(self.labels, classes)] + PRIOR_ROWS)
        flips = np.minimum(flips, MOST_TIMES_THE_NOISE * noise)
        return np.where(classes == labels, max(1 - noise, LEAST_NOISE), flips)


class Jury:
    """`label_of` gives rows' labels, with -1 for those that may not vote. `state` may be {}."""

    def __init__(
        self,
        vectors: UnitRows,
        label_of: Callable[[Ints], Ints],
        state: Mapping[str, NDArray[Any]],
        run: Map = local_map,
    ) -> None:
        self._vectors, self._label_of = vectors, label_of
        self._index = CellIndex(vectors, state, run)
        whole, real = np.empty(0, np.int64), np.empty(0)
        sums, merits = np.empty((0, vectors.width)), np.empty((0, SPARED))
        empty = Tally(whole, sums, real, real, real, merits, whole, real)
        self._tally = Tally(*(state[f.name] for f in fields(Tally))) if state else empty

    def state(self) -> dict[str, NDArray[Any]]:
        return self._index.state() | vars(self._tally)

    def judge(
        self, rows: Ints, advance: Callable[[int], None] = lambda _: None
    ) -> tuple[Mask, Ints]:
        """For these ascending new rows: which are outvoted, and the label that wins, or -1."""
        self._index.insert(rows)
        outvoted, winners = np.zeros(len(rows), bool), np.full(len(rows), -1)
        count = -(-len(rows) // PART_ROWS)
        for part in (slice(start, None, count) for start in range(count)):
            outvoted[part], winners[part] = self._judge(np.ascontiguousarray(rows[part]))
            advance(len(rows[part]))
        return outvoted, winners

    def _judge(self, rows: Ints) -> tuple[Mask, Ints]:
        voters = np.column_stack([rows, self._index.others(rows, VOTERS).ids])
        labels = np.where(
            voters < 0, -1, self._label_of(voters.clip(0).ravel()).reshape(voters.shape)
        )
        voting = labels >= 0
        voting[:, 0] = False
        labels = np.where(labels < 0, labels[:, :1], labels)
        # Column 0 is the row's own label. A label that comes again further right is no candidate.
        distinct = np.column_stack(
            [(labels[:, :j] != labels[:, j, None]).all(1) for j in range(VOTERS + 1)]
        )
        before = self._tally.with_labels(np.unique(labels))
        classes = np.searchsorted(before.labels, labels)
        places = np.searchsorted(rows, voters).clip(max=len(rows) - 1)
        weights, votes = np.ones(len(rows)), _votes(labels, voting)
        for number in range(ROUNDS):
            tally, cosines = self._with_means(before, rows, classes, weights)
            trusted = np.log(
                0.1 + _votes(labels, voting * np.where(rows[places] == voters, weights[places], 1))
            )
            fits = FIRST_VOTE_POWER * trusted
            if number:  # the first means are those of the noisy labels
                fits = MEAN_POWER * cosines / tally.spread + VOTE_POWER * trusted
                fits += SIZE_POWER * np.log1p(tally.sizes[classes])
            fits[~distinct] = -np.inf
            tally = _with_clear_members(tally, labels, fits, first=not number)
            beliefs = np.exp(fits - fits.max(1, keepdims=True)) * tally.chances(
                labels, labels[:, :1]
            )
            beliefs /= beliefs.sum(1, keepdims=True)
            weights = beliefs[:, 0] + 1e-4

        rival = np.where(distinct, cosines, -1)[:, 1:].max(1)
        merits = np.log(votes[:, 0] + 0.5) - rival / tally.spread
        self._tally, spared = _with_spared(tally, classes[:, 0], merits)
        against = (votes * distinct)[:, 1:].max(1) >= FEWEST_AGAINST
        doubted = beliefs[:, 0] < OUTVOTED_BELOW - LESS_PER_NOISE * tally.noise
        outvoted = doubted & against & ~spared
        winners = labels[np.arange(len(rows)), beliefs.argmax(1)]
        return outvoted, np.where(outvoted & (beliefs.max(1) > RELABELLED_ABOVE), winners, -1)

    def _with_means(
        self, before: Tally, rows: Ints, classes: Ints, weights: Reals
    ) -> tuple[Tally, Floats]:
        """The tally with these rows in it, and their cosines to their candidates' means.

        A row is left out of its own class's mean.
        """
        own, sums = classes[:, 0], torch.tensor(before.vectors)
        for span, unit in self._read(rows):
            sums.index_add_(0, torch.tensor(own[span]), torch.tensor(unit * weights[span, None]))
        table = sums.float().numpy()
        dots = np.concatenate([pick_dots(unit, table, classes[s]) for s, unit in self._read(rows)])
        lengths = np.einsum("ij,ij->i", table, table)[classes]
        lengths[:, 0] += weights * (weights - 2 * dots[:, 0])
        dots[:, 0] -= weights
        cosines = dots / np.sqrt(np.maximum(lengths, 1e-5))
        added = {
            name: getattr(before, name)
            + np.bincount(own, weights * cosines[:, 0] ** power, len(table))
            for power, name in enumerate(["sizes", "cosines", "squares"])
        }
        return replace(before, vectors=sums.numpy(), **added), cosines

    def _read(self, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        return ((span, self._vectors.read(rows[span])) for span in spans(0, len(rows), READ_ROWS))


def _votes(labels: Ints, weights: Reals | Mask) -> Reals:
    """For each of a row's labels (N, m), the weight of all its voters with that label."""
    sums = [np.sum(weights, 1, where=labels == column[:, None], dtype=float) for column in labels.T]
    return np.column_stack(sums)


def _with_clear_members(tally: Tally, labels: Ints, fits: Reals, *, first: bool) -> Tally:
    """Count the clearer half of the rows that each class fits best, by the label that they bear."""
    best = labels[np.arange(len(labels)), fits.argmax(1)]
    leads = np.diff(np.partition(fits, -2)[:, -2:]).ravel()
    clear = leads >= (1 if first else 2)
    if not first:
        _, classes, counts = np.unique(best, return_inverse=True, return_counts=True)
        clear &= (2 * ranks_within(classes, leads) < counts[classes]) | np.isinf(leads)
    keys = np.concatenate([tally.pairs, best[clear] << 32 | labels[clear, 0]])
    pairs, places = np.unique(keys, return_inverse=True)
    counted = np.bincount(places, np.append(tally.clear, np.ones(clear.sum())), len(pairs))
    return replace(tally, pairs=pairs, clear=counted.astype(float))


def _with_spared(tally: Tally, classes: Ints, merits: Reals) -> tuple[Tally, Mask]:
    """Which of the rows are among the best that their classes have had so far."""
    groups = np.concatenate([classes, np.repeat(np.arange(len(tally.labels)), SPARED)])
    values = np.concatenate([merits, tally.spared.ravel()])
    ranks, best = ranks_within(groups, values), np.empty_like(tally.spared)
    top = ranks < SPARED
    best[groups[top], ranks[top]] = values[top]
    spared = top & (ranks < max(FEWEST_SPARED, SPARED_PER_NOISE * tally.noise))
    return replace(tally, spared=best), spared[: len(classes)]
