"""What a user may ask of a plan."""

from dataclasses import dataclass
from typing import Annotated

from tailwise.errors import require
from tailwise.methods.table import NAMES
from tailwise.options import Auto, Option
from tailwise.plans.settings import (
    ALPHA,
    MAX_REPEAT,
    EpochSettings,
    PlanSettings,
    require_alpha,
    require_count,
)


@dataclass(frozen=True, kw_only=True)
class PlanOptions(EpochSettings):
    """With the options that a method may set for itself."""

    method: Annotated[
        str, Option(f"How to choose samples: {', '.join(NAMES)}.", "NAME", common=True)
    ] = "auto"
    alpha: Annotated[
        float | Auto,
        Option(
            "A group's share of an epoch follows its size to this power: 0 is even, and 1 is "
            f"random sampling. auto is {ALPHA}, or more where concepts are even already.",
            "A|auto",
        ),
    ] = "auto"
    max_repeat: Annotated[
        int | Auto | None,
        Option(
            f"The most copies of one sample in an epoch. auto is {MAX_REPEAT}, or fewer for the "
            "method concepts.",
            "N|none|auto",
            none_is_a_value=True,
        ),
    ] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.method in NAMES, f"There is no method {self.method!r}. Use {', '.join(NAMES)}."
        )
        if self.alpha != "auto":
            require_alpha(self.alpha)
        if self.max_repeat != "auto":
            require_count("max_repeat", self.max_repeat)

    def resolved(self, alpha: float = ALPHA, max_repeat: int = MAX_REPEAT) -> PlanSettings:
        """With these values in place of "auto"."""
        return PlanSettings(
            **{name: getattr(self, name) for name in EpochSettings.names()},
            method=self.method,
            alpha=alpha if self.alpha == "auto" else self.alpha,
            max_repeat=max_repeat if self.max_repeat == "auto" else self.max_repeat,
        )
