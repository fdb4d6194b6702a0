"""The settings of a plan."""

import math
import re
from dataclasses import dataclass
from numbers import Integral

from tailwise.errors import require

BY_SIZE = ("concepts", "classes", "dynamics", "combined")
BY_GAIN = ("infogrowth", "two-phase", "combined")
BY_CLUSTER = ("concepts", "dynamics", "combined", "cap", "density")
SELECTIONS = ("density", "top-score")
METHODS = tuple(dict.fromkeys(["auto", *BY_SIZE, *BY_GAIN, "random", "cap", *SELECTIONS]))
GAINS = ("all", "distance", "image", "text", "entropy")
DRAWS = ("rotate", "independent", "static")
ORDERS = ("auto", "shuffle", "shards")
FILTERS = ("subset", "where", "top")
MAX_EPOCH_SAMPLES = 2**40


@dataclass(frozen=True, kw_only=True)
class PlanSettings:
    """`samples`, where given, takes the place of `fraction`. `max_repeat=None` is no cap.

    `gain` and `raw_gain` choose what the methods by gain weigh. `uneven` lets two-phase epochs
    keep their published lengths. `where`, `top` and `subset` filter the samples first.
    With `auto_alpha` and `auto_repeat`, the method `concepts` sets its own α and cap.
    The `order` "auto" is "shards" for pictures in object storage, and else "shuffle".
    """

    method: str = "auto"
    alpha: float = 0.2
    auto_alpha: bool = True
    fraction: float = 0.5
    samples: int | None = None
    max_repeat: int | None = 4
    auto_repeat: bool = True
    draw: str = "rotate"
    order: str = "auto"
    seed: int = 0
    gain: str = "all"
    raw_gain: bool = False
    uneven: bool = False
    where: str | None = None
    top: str | None = None
    subset: str | None = None

    def __post_init__(self) -> None:
        named = {"method": METHODS, "draw": DRAWS, "order": ORDERS, "gain": GAINS}
        for name, choices in named.items():
            value = getattr(self, name)
            require(value in choices, f"There is no {name} {value!r}. Use {', '.join(choices)}.")
        require(
            0 <= self.alpha <= 10,
            f"alpha is {self.alpha}. Give 0 (equal quotas) to 10; 1 is plain random sampling.",
        )
        require(
            0 < self.fraction < math.inf,
            f"fraction is {self.fraction}. Give the share of the pool in one epoch, such as 0.5.",
        )
        for name, count in ("samples", self.samples), ("max_repeat", self.max_repeat):
            require(
                count is None or (isinstance(count, Integral) and count >= 1),
                f"{name} is {count}. Give a whole number, 1 or more.",
            )
        require(
            isinstance(self.seed, Integral) and 0 <= self.seed < 2**63,
            f"seed is {self.seed}. Give a whole number from 0 to 2^63 - 1.",
        )
        for name in FILTERS:
            value = getattr(self, name)
            require(isinstance(value, str | None), f"{name} is {value!r}. Give text or a path.")
        require(
            not self.top or 0 < self.top_share <= 1,
            f"top is {self.top!r}. Give a column and the share to keep, as in score:0.3 or "
            "score:30%.",
        )

    @property
    def filters(self) -> dict[str, str]:
        return {name: value for name in FILTERS if (value := getattr(self, name))}

    @property
    def top_share(self) -> float:
        found = re.fullmatch(r".+:\s*(\d*\.?\d+(?:e-\d+)?)\s*(%?)\s*", self.top or "")
        return float(found[1]) / (100 if found[2] else 1) if found else math.nan

    def epoch_length(self, drawable: int) -> int:
        """T, for a pool with this many samples to draw from."""
        require(drawable, "There is no sample to draw from: every row is dropped or left out.")
        total = int(self.samples or max(1, round(self.fraction * drawable)))
        require(
            self.max_repeat is None or total <= self.max_repeat * drawable,
            f"An epoch of {total:,} samples cannot be drawn from {drawable:,} with max_repeat "
            f"{self.max_repeat}. Ask for fewer samples, or allow more repeats.",
        )
        require(
            total <= MAX_EPOCH_SAMPLES,
            f"An epoch of {total:,} samples is past the limit of 2^40. Ask for fewer.",
        )
        return total
