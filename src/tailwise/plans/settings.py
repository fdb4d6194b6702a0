"""The settings of a plan."""

import math
import re
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Literal

from tailwise.errors import require
from tailwise.options import Given, Option, PathName, Settings, local_path

ALPHA, MAX_REPEAT = 0.2, 4
MAX_EPOCH_SAMPLES = 2**40

Draw = Literal["rotate", "independent", "static"]


@dataclass(frozen=True, kw_only=True)
class FilterSettings(Settings):
    """Which samples a plan may draw, in the order that the filters apply."""

    GROUP = "Filters"

    subset: Annotated[
        PathName | None, Option("Keep the uids, keys or rows that a file lists.", "FILE|none")
    ] = None
    where: Annotated[
        str | None,
        Option('Keep the samples that meet a condition: "words(caption) > 2".', "EXPR|none"),
    ] = None
    top: Annotated[
        str | None,
        Option("Keep the share with the highest values: score:0.3.", "COLUMN:SHARE|none"),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.top or 0 < self.top_share <= 1,
            f"top is {self.top!r}. Give a column and the share to keep, as in score:0.3 or "
            "score:30%.",
        )

    @classmethod
    def completed(cls, given: Given) -> Given:
        for name in FilterSettings.names() & given.keys():
            if str(given[name]).lower() in ("none", ""):
                given[name] = None
        if given.get("subset") is not None:
            given["subset"] = local_path("subset", given["subset"])
        return super().completed(given)

    @property
    def filters(self) -> dict[str, str]:
        named = {"subset": self.subset, "where": self.where, "top": self.top}
        return {name: str(value) for name, value in named.items() if value}

    @property
    def top_share(self) -> float:
        found = re.fullmatch(r".+:\s*(\d*\.?\d+(?:e-\d+)?)\s*(%?)\s*", self.top or "")
        return float(found[1]) / (100 if found[2] else 1) if found else math.nan


@dataclass(frozen=True, kw_only=True)
class EpochSettings(FilterSettings):
    """The options of a plan that every method takes as they are."""

    GROUP = "Plan"

    fraction: Annotated[
        float, Option("An epoch's length, as a share of the pool.", "F", common=True)
    ] = 0.5
    samples: Annotated[int | None, Option("An epoch's length, in place of --fraction.", "N")] = None
    draw: Annotated[Draw, Option("Which of a group's samples each epoch takes.")] = "rotate"
    order: Annotated[
        Literal["auto", "shuffle", "shards"],
        Option("How an epoch is shuffled. auto is shards for sources in S3, and else shuffle."),
    ] = "auto"
    seed: Annotated[int, Option("Seeds the draw and the order.", "N")] = 0
    gain: Annotated[
        Literal["all", "distance", "image", "text", "entropy"],
        Option("Which gain the methods by gain weigh."),
    ] = "all"
    raw_gain: Annotated[
        bool, Option("Use the published gain, which favours early samples.", off="--corrected-gain")
    ] = False
    uneven: Annotated[
        bool, Option("Give two-phase epochs their published lengths.", off="--even")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            0 < self.fraction < math.inf,
            f"fraction is {self.fraction}. Give the share of the pool in one epoch, such as 0.5.",
        )
        require_count("samples", self.samples)
        require(
            0 <= self.seed < 2**63, f"seed is {self.seed}. Give a whole number from 0 to 2^63 - 1."
        )

    @classmethod
    def completed(cls, given: Given) -> Given:
        require(not {"fraction", "samples"} <= given.keys(), "Give fraction or samples, not both.")
        if "fraction" in given:
            given["samples"] = None
        return super().completed(given)

    def wanted_length(self, drawable: int) -> int:
        """An epoch's length, for a pool with this many samples to draw from."""
        require(drawable, "There is no sample to draw from: every row is dropped or left out.")
        total = int(self.samples or max(1, round(self.fraction * drawable)))
        require(
            total <= MAX_EPOCH_SAMPLES,
            f"An epoch of {total:,} samples is past the limit of 2^40. Ask for fewer.",
        )
        return total


@dataclass(frozen=True, kw_only=True)
class PlanSettings(EpochSettings):
    """How a plan was made, with the values that its method chose for any "auto".

    `max_repeat=None` is no cap.
    """

    method: str = "random"
    alpha: float = ALPHA
    max_repeat: int | None = MAX_REPEAT

    def __post_init__(self) -> None:
        super().__post_init__()
        require_alpha(self.alpha)
        require_count("max_repeat", self.max_repeat)

    def epoch_length(self, drawable: int) -> int:
        """The wanted length, if the repeat cap allows it."""
        total = self.wanted_length(drawable)
        require(
            self.max_repeat is None or total <= self.max_repeat * drawable,
            f"An epoch of {total:,} samples cannot be drawn from {drawable:,} with max_repeat "
            f"{self.max_repeat}. Ask for fewer samples, or allow more repeats.",
        )
        return total


def require_alpha(alpha: float) -> None:
    require(
        0 <= alpha <= 10,
        f"alpha is {alpha}. Give 0 (equal quotas) to 10; 1 is plain random sampling.",
    )


def require_count(name: str, count: int | None) -> None:
    require(
        count is None or (isinstance(count, Integral) and count >= 1),
        f"{name} is {count}. Give a whole number, 1 or more.",
    )
