"""How much one plan improves on another over paired seeds, and whether that is more than noise."""

import numpy as np
from numpy.typing import ArrayLike

# Student's t at 97.5%, as a series in 1 / degrees of freedom. It is within 1% from two on.
T_SERIES = (1.96, 2.372, 2.823, 2.556, 1.59)


def improvement(metrics: ArrayLike, baseline: ArrayLike) -> dict[str, float | bool]:
    """The metric's mean as `mark`, the mean improvement as `lead`, and half its 95% interval."""
    improvements = np.subtract(metrics, baseline)
    t = np.polynomial.polynomial.polyval(1 / (len(improvements) - 1), T_SERIES)
    spread = improvements.std(ddof=1)
    if spread < 1e-9 and improvements.any():  # metrics on few samples are coarse, and tie by chance
        spread = np.hypot(*(np.asarray(side).std(ddof=1) for side in (metrics, baseline)))
    mean, noise = float(improvements.mean()), float(t * spread / np.sqrt(len(improvements)))
    mark = float(np.mean(np.asarray(metrics)))
    return {"mark": mark, "lead": mean, "noise": noise, "clear": abs(mean) > noise}
