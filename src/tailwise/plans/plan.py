"""A plan: samples fall into strata, and each stratum has a quota per epoch."""

import hashlib
import html
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailwise.errors import TailwiseError, require
from tailwise.mapped import blocks, scratch
from tailwise.plans import levels
from tailwise.plans.epoch import CHUNK, Epoch, Strata
from tailwise.plans.grouping import grouped, sizes_of
from tailwise.plans.quotas import ONE, Ints, expected_quotas
from tailwise.plans.settings import Draw, PlanSettings
from tailwise.plans.traits import Traits
from tailwise.tasks import spans

MAX_STRATA = 2**26
BY_GAIN_ALONE = {"infogrowth": levels.infogrowth, "two-phase": levels.two_phase}


class Plan:
    """Decides which rows each epoch holds, and in what order."""

    def __init__(self, strata: Strata, settings: PlanSettings, pool_rows: int) -> None:
        self.strata = strata
        self.settings = settings
        self.pool_rows = pool_rows
        self.version = "unsaved"

    @staticmethod
    def from_clusters(
        assignments: ArrayLike,
        *,
        alpha: float = PlanSettings.alpha,
        fraction: float = PlanSettings.fraction,
        samples: int | None = None,
        max_repeat: int | None = PlanSettings.max_repeat,
        draw: Draw = PlanSettings.draw,
        seed: int = PlanSettings.seed,
    ) -> "Plan":
        """DynamiCS over a cluster number for each row. A row with a negative one is never drawn."""
        settings = PlanSettings(
            method="dynamics",
            alpha=alpha,
            fraction=fraction,
            samples=samples,
            max_repeat=max_repeat,
            draw=draw,
            seed=seed,
        )
        return Plan.from_strata(np.asarray(assignments), settings)

    @staticmethod
    def from_gains(
        gains: ArrayLike,
        *,
        method: str | None = None,
        clusters: ArrayLike | None = None,
        alpha: float = PlanSettings.alpha,
        fraction: float = PlanSettings.fraction,
        samples: int | None = None,
        max_repeat: int | None = PlanSettings.max_repeat,
        draw: Draw = PlanSettings.draw,
        seed: int = PlanSettings.seed,
        uneven: bool = False,
    ) -> "Plan":
        """InfoGrowth over a non-negative weight for each row, which is taken as it is.

        The method is "infogrowth" or "two-phase"; with `clusters`, it is "combined".
        """
        allowed = list(BY_GAIN_ALONE) if clusters is None else ["combined"]
        require(
            method in (None, *allowed),
            f"method is {method!r}. Use infogrowth or two-phase, or combined with `clusters`.",
        )
        settings = PlanSettings(
            method=method or allowed[0],
            alpha=alpha,
            fraction=fraction,
            samples=samples,
            max_repeat=max_repeat,
            draw=draw,
            seed=seed,
            uneven=uneven,
        )
        require(not uneven or method == "two-phase", 'uneven needs method="two-phase".')
        if hasattr(gains, "detach"):  # a tensor, which may be on a GPU or in bfloat16
            gains = gains.detach().cpu().double()
        weights = np.asarray(gains)
        require(
            weights.ndim == 1 and weights.size and weights.dtype.kind in "fiub",
            f"The gains have shape {weights.shape} and type {weights.dtype}. Give one number for "
            "each row.",
        )
        for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
            raise TailwiseError(
                f"The gain of row {row:,} is {weights[row]}. Give numbers of 0 or more; a row "
                "with 0 is not drawn."
            )
        weights = weights.astype(np.result_type(weights, np.float32), copy=False)
        if clusters is None:
            return Plan.of(*BY_GAIN_ALONE[settings.method](weights, settings), settings)
        return Plan.by_cluster_and_gain(np.asarray(clusters), weights, settings)

    @staticmethod
    def by_cluster_and_gain(
        clusters: NDArray[np.integer], gains: levels.Gains, settings: PlanSettings
    ) -> "Plan":
        """A row whose gain is NaN is left out."""
        require(
            clusters.shape == gains.shape,
            f"There are {len(gains):,} gains, and the clusters have shape {clusters.shape}. Give "
            "one of each for every row.",
        )
        count = _count(clusters, MAX_STRATA // levels.CLUSTER_LEVELS)
        return Plan.of(*levels.combined(clusters, count, gains, settings), settings)

    @staticmethod
    def from_strata(
        strata: NDArray[np.integer], settings: PlanSettings, traits: Traits | None = None
    ) -> "Plan":
        sizes = sizes_of(strata, _count(strata, MAX_STRATA))
        total = settings.epoch_length(int(sizes.sum()))
        quotas = expected_quotas(sizes, settings.alpha, total, settings.max_repeat, traits)
        return Plan.of(strata, sizes, quotas, settings)

    @staticmethod
    def of(
        strata: NDArray[np.integer], sizes: Ints, quotas: Ints, settings: PlanSettings
    ) -> "Plan":
        return Plan(Strata(grouped(strata, sizes), sizes, quotas), settings, len(strata))

    @property
    def sizes(self) -> Ints:
        """The number of samples in each stratum."""
        return self.strata.sizes

    @property
    def quotas(self) -> NDArray[np.float64]:
        """The expected draws per epoch from each stratum."""
        return np.asarray(self.strata.phases.mean(0) / ONE)

    @property
    def epoch_lengths(self) -> list[int]:
        """Epoch e has the length at e modulo their number. They differ only in an uneven plan."""
        return [int(quotas.sum()) // ONE for quotas in self.strata.phases]

    @property
    def epoch_length(self) -> int:
        """T; for an uneven plan, the mean."""
        return sum(self.epoch_lengths) // len(self.strata.phases)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two plans only if they have the same epochs, withdrawals aside."""
        digest = hashlib.sha256(f"{self.settings.draw} {self.settings.seed}".encode())
        for array in self.strata.sizes, self.strata.quotas, self.strata.members:
            digest.update(array.data)
        digest.update(self.strata.pieces[0].data)
        return digest.hexdigest()[:16]

    def epoch(self, number: int) -> Epoch:
        return Epoch(self.strata, self.settings, number)

    def rates(self) -> NDArray[np.float64]:
        """The expected draws per epoch of each pool row; a static plan's are its one draw."""
        rates = scratch(self.pool_rows, np.float64)
        if self.settings.draw == "static":
            turns = len(self.strata.phases)
            for epoch in map(self.epoch, range(turns)):
                for span in spans(0, len(epoch), CHUNK):
                    np.add.at(rates, epoch[span], 1 / turns)
        else:
            each, ends = self._member_rates(), np.cumsum(self.sizes)
            for span in blocks(len(self.strata.members)):
                inside = np.diff(ends.clip(span.start, span.stop), prepend=span.start)
                rates[self.strata.members[span]] = np.repeat(each, inside)
            rates[self.strata.members[self.strata.gone]] = 0
        return rates

    def _member_rates(self) -> NDArray[np.float64]:
        """For each stratum. The quota of one whose members are all gone is shared by all."""
        left, is_drawn = self.strata.sizes_left, self.strata.is_drawn
        spare = self.quotas[left == 0].sum() / max(left[is_drawn].sum(), 1)
        return np.asarray(self.quotas / np.maximum(left, 1) + spare * is_drawn)

    def members(self) -> NDArray[np.integer]:
        """The rows that it may draw."""
        return np.delete(self.strata.members, self.strata.gone)

    def member_mask(self, *, with_gone: bool = False) -> NDArray[np.bool_]:
        """For each pool row, whether it is one of the `members`, or once was."""
        mask, members = scratch(self.pool_rows, bool), self.strata.members
        for span in blocks(len(members)):
            mask[members[span]] = True
        mask[members[self.strata.gone]] = with_gone
        return mask

    def drawable(self) -> NDArray[np.bool_]:
        """For each pool row, whether it is a member of a stratum that has a quota."""
        mask, strata = self.member_mask(), self.strata
        undrawn = ~strata.is_drawn & (strata.sizes > 0)
        for start, size in zip(strata.starts[undrawn], strata.sizes[undrawn], strict=True):
            for span in spans(start, start + size, CHUNK):
                mask[strata.members[span]] = False
        return mask

    def check_files(self, *, wait: bool = False) -> None:
        """Raise if the plan's files have proved damaged. A plan made from arrays has none."""

    def rate(self, row: int) -> float:
        """`rates()[row]`, without an array as long as the pool unless the plan is static."""
        if not len(
            places := np.setdiff1d(np.flatnonzero(self.strata.members == row), self.strata.gone)
        ):
            return 0.0
        if self.settings.draw == "static":
            return float(self.rates()[row])
        stratum = np.searchsorted(np.cumsum(self.sizes), places[0], side="right")
        return float(self._member_rates()[stratum])

    def _repr_html_(self) -> str:
        sizes, quotas, settings = self.sizes, self.quotas, self.settings
        rates = (quotas / np.maximum(sizes, 1))[sizes > 0]
        rows = {
            "Plan": f"{self.version}: {settings.method}, {settings.draw}",
            "An epoch": f"{self.epoch_length:,} of {len(self.strata.members):,} samples",
            "Strata": f"{len(rates):,}, the largest with {sizes.max():,} samples",
            "Rates": f"{rates.min():.3g} to {rates.max():.3g} draws of a sample in an epoch",
            **settings.filters,
        }
        lines = (f"<tr><th>{name}<td>{html.escape(text)}" for name, text in rows.items())
        return f"<table>{''.join(lines)}</table>"

    def __repr__(self) -> str:
        return (
            f"Plan({self.version}: {self.epoch_length:,} of {len(self.strata.members):,} samples "
            f"an epoch, {np.count_nonzero(self.sizes):,} strata)"
        )


def _count(assignments: NDArray[np.integer], limit: int) -> int:
    """How many clusters these numbers stand for."""
    require(
        assignments.ndim == 1 and assignments.size and assignments.dtype.kind in "iu",
        f"The assignments have shape {assignments.shape} and type {assignments.dtype}. "
        "Give one whole number for each row.",
    )
    count = max(int(assignments.max()) + 1, 1)
    require(
        count <= limit,
        f"Cluster number {count - 1:,} is past the limit of {limit:,}. Number them from "
        "0, as np.unique(assignments, return_inverse=True)[1] does.",
    )
    return count
