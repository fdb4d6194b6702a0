"""The stored gains, put together as plans and users ask for them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tailwise.columns.stored import floats
from tailwise.columns.view import View
from tailwise.plans.trend import correction

KINDS = ("image", "text", "entropy")
MEANS = {"distance": ("image", "text"), "all": ("distance", "entropy")}


@dataclass(frozen=True, kw_only=True)
class GainState:
    """The state of the step "gain". `trends` has, for each kind, how it falls as the pool grows.

    The saved index holds the first `indexed` arrivals. Every row before `settled` was scored or
    dropped when the input "removals" had the extent `removals`.
    """

    trends: dict[str, list[list[float]]] = field(default_factory=dict)
    indexed: int = 0
    settled: int = 0
    removals: int | None = None


def gain(view: View, kind: str, *, raw: bool) -> NDArray[np.float32]:
    """NaN where a row has none. A mean of two kinds is over those that the row has.

    Unless `raw`, it is what the gain would be had the row come to a pool of today's size.
    """
    if kind in MEANS:
        one, other = (gain(view, part, raw=raw) for part in MEANS[kind])
        return np.where(np.isnan(other), one, (one + other) / 2)
    gains = floats(view.field("gains", kind, view.arrival))
    trend = view.pool.state("gain", GainState).trends.get(kind)
    return gains if raw or not trend else gains * correction(trend, view.arrival)
