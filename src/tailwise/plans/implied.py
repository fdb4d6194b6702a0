"""The α and repeat cap that a method implies. docs/experiments.md has the evidence."""

from dataclasses import replace

import numpy as np

from tailwise.errors import require
from tailwise.plans.quotas import Ints
from tailwise.plans.settings import SELECTIONS, PlanSettings

# How uneven the linked clusters of a balanced pool are, by their number, as far as was measured.
EVEN_POOLS = np.log([80, 800]), [0.0, 0.84]
MILD, LOPSIDED = 0.17, 0.3
SMALL, LARGE = 10**5, 10**6  # only small pools were seen to lose by balancing


def resolved(settings: PlanSettings, sizes: Ints) -> PlanSettings:
    """For strata of these sizes."""
    drawable = int(sizes.sum())
    total = replace(settings, max_repeat=None).epoch_length(drawable)
    if settings.method in ("cap", *SELECTIONS):
        require(
            total <= drawable,
            f"An epoch of {total:,} samples cannot be drawn from {drawable:,}, since "
            f"{settings.method} takes none twice. Ask for fewer samples.",
        )
        draw = settings.draw if settings.method == "cap" else "static"
        return replace(settings, alpha=0, max_repeat=1, draw=draw)
    if settings.method == "concepts" and settings.auto_alpha:
        alpha = min(
            np.interp(measure, ends, [1, PlanSettings.alpha])
            for measure, ends in (
                (lopsidedness(sizes), [MILD, LOPSIDED]),
                (drawable, [SMALL, LARGE]),
            )
        )
        settings = replace(settings, alpha=round(float(alpha), 1))
    if settings.method == "concepts" and settings.auto_repeat:
        # Small clusters are often outliers of large concepts, and repeating those costs more than
        # the tail gains. Twice the mean rate still leaves room to balance.
        settings = replace(settings, max_repeat=-(-(2 * total - 1) // drawable))
    return settings


def lopsidedness(sizes: Ints) -> float:
    """Σ p·ln(p·k) over k clusters' shares p, less what a balanced pool's clusters would show."""
    shares = sizes[sizes > 0] / sizes.sum()
    return float(
        shares @ np.log(shares * len(shares)) - np.interp(np.log(len(shares)), *EVEN_POOLS)
    )
