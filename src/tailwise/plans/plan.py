"""A plan: samples fall into strata, and each stratum has a quota per epoch."""

import hashlib
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tailwise.errors import require
from tailwise.plans.epoch import CHUNK, Epoch, Strata
from tailwise.plans.quotas import ONE, Ints, expected_quotas
from tailwise.plans.settings import PlanSettings
from tailwise.tasks import spans

MAX_STRATA = 2**26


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
        draw: str = PlanSettings.draw,
        seed: int = PlanSettings.seed,
    ) -> "Plan":
        """DynamiCS over a cluster number for each row. A row with a negative one is never drawn."""
        settings = PlanSettings(
            alpha=alpha,
            fraction=fraction,
            samples=samples,
            max_repeat=max_repeat,
            draw=draw,
            seed=seed,
        )
        return Plan.from_strata(np.asarray(assignments), settings)

    @staticmethod
    def from_strata(strata: NDArray[np.integer], settings: PlanSettings) -> "Plan":
        from tailwise.plans.kernels import group_rows  # see Epoch._rows

        require(
            strata.ndim == 1 and strata.size and strata.dtype.kind in "iu",
            f"The assignments have shape {strata.shape} and type {strata.dtype}. "
            "Give one whole number for each row.",
        )
        count = max(int(strata.max()) + 1, 1)
        require(
            count <= MAX_STRATA,
            f"Cluster number {count - 1:,} is past the limit of {MAX_STRATA:,}. Number them from "
            "0, as np.unique(assignments, return_inverse=True)[1] does.",
        )
        sizes = np.zeros(count, np.int64)
        for span in spans(0, len(strata), 2**22):
            block = strata[span].astype(np.int64)
            sizes += np.bincount(block[block >= 0], minlength=count)
        drawable = int(sizes.sum())
        total = settings.epoch_length(drawable)
        grouped = Strata(
            members=np.empty(drawable, np.uint32 if len(strata) <= 2**32 else np.int64),
            sizes=sizes,
            quotas=expected_quotas(sizes, settings.alpha, total, settings.max_repeat),
        )
        group_rows(strata, grouped.starts, grouped.members)
        return Plan(grouped, settings, len(strata))

    @property
    def sizes(self) -> Ints:
        """The number of samples in each stratum."""
        return self.strata.sizes

    @property
    def quotas(self) -> NDArray[np.float64]:
        """The expected draws per epoch from each stratum."""
        return self.strata.quotas / ONE

    @property
    def epoch_length(self) -> int:
        return int(self.strata.quotas.sum()) // ONE

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two plans only if they have the same epochs."""
        digest = hashlib.sha256(f"{self.settings.draw} {self.settings.seed}".encode())
        for array in self.strata.sizes, self.strata.quotas, self.strata.members:
            digest.update(array.data)
        return digest.hexdigest()[:16]

    def epoch(self, number: int) -> Epoch:
        return Epoch(self.strata, self.settings, number)

    def rates(self) -> NDArray[np.float64]:
        """The expected draws per epoch of each pool row; a static plan's are its one draw."""
        rates = np.zeros(self.pool_rows)
        if self.settings.draw == "static":
            epoch = self.epoch(0)
            for span in spans(0, len(epoch), CHUNK):
                np.add.at(rates, epoch[span], 1)
        else:
            per_member = self.quotas / np.maximum(self.sizes, 1)
            rates[self.strata.members] = np.repeat(per_member, self.sizes)
        return rates

    def __repr__(self) -> str:
        return (
            f"Plan({self.version}: {self.epoch_length:,} of {len(self.strata.members):,} samples "
            f"an epoch, {np.count_nonzero(self.sizes):,} strata)"
        )
