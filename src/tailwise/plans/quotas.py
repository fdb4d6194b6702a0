"""How many draws each stratum gets: on average, and in one epoch.

Expected quotas are integers in units of 1/ONE of a draw. Everything after them is integer
arithmetic, so a saved plan gives the same epochs on every machine.
"""

import numpy as np
from numpy.typing import NDArray

from tailwise.plans.traits import Traits

ONE = 2**20
GOLDEN_STEP = 648_055  # ONE / the golden ratio; odd, so the offsets visit every value

Ints = NDArray[np.int64]
Reals = NDArray[np.float64]


def expected_quotas(
    sizes: Ints, alpha: float, total: int, max_repeat: int | None, traits: Traits | None = None
) -> Ints:
    """q_i = min(λ · c_i^α, max_repeat · c_i), with λ such that Σ q_i = T. Shapes: (S,) -> (S,).

    Below α = 1, each of the `traits` multiplies c_i^α, to the power 1 - α.
    """
    quotas = np.zeros(len(sizes), np.int64)
    filled = np.flatnonzero(sizes)
    counts = sizes[filled]
    weights = (counts / counts.max()) ** alpha
    caps = np.minimum(counts * float(max_repeat or total), total)
    if traits is None or alpha >= 1:
        shares = share_out(weights, caps, np.array(total))
    else:
        weights *= traits.variety[filled] ** (1 - alpha)
        # A loose cluster may be the rim of a large concept. It loses its boost, and no more.
        unboosted = counts * (total / counts.sum())
        floors = np.minimum(share_out(weights, caps, np.array(total)), unboosted)
        shares = _floored(weights * traits.cohesion[filled] ** (1 - alpha), floors, caps, total)
    # Settling the rounding by size keeps the quotas in order.
    quotas[filled] = in_units(shares, caps, total, np.argsort(counts, kind="stable"))
    return quotas


def share_out(weights: Reals, caps: Reals | Ints, totals: Reals | Ints) -> Reals:
    """q = min(λ · w, cap), with λ such that Σ q = total. Shapes: (..., S) and totals (...)."""
    caps = np.where(weights > 0, caps, 0.0)
    full_at = np.divide(caps, weights, out=np.zeros_like(caps), where=weights > 0)

    # Strata reach their caps in this order as λ grows. `reached` is Σ q as each one does.
    order = np.argsort(full_at, kind="stable")
    cap, weight, full_at = (np.take_along_axis(a, order, -1) for a in (caps, weights, full_at))
    capped_before = np.cumsum(cap, -1) - cap
    weight_left = np.cumsum(weight[..., ::-1], -1)[..., ::-1]
    reached = capped_before + full_at * weight_left
    first_free = np.sum(reached < totals[..., None], -1, keepdims=True).clip(max=cap.shape[-1] - 1)
    taken, left = (np.take_along_axis(a, first_free, -1) for a in (capped_before, weight_left))
    scale = np.divide(totals[..., None] - taken, left, out=np.zeros_like(left), where=left > 0)
    return np.asarray(np.minimum(scale * weights, caps))


def _floored(weights: Reals, floors: Reals, caps: Reals, total: int) -> Reals:
    """q = clip(λ · w, floor, cap). Lifting some to their floors lowers λ, so they stay there."""
    shares, lifted = share_out(weights, caps, np.array(total)), np.zeros(len(weights), bool)
    while (low := shares < floors).any():
        lifted |= low
        rest = share_out(weights * ~lifted, caps, np.array(total - floors[lifted].sum()))
        shares = np.where(lifted, floors, rest)
    return shares


def in_units(quotas: Reals, caps: Reals | Ints, total: int, order: Ints) -> Ints:
    """Whole units that add up to `total` draws. The last in `order` get those left over."""
    limits, units = caps.astype(np.int64) * ONE, (quotas * ONE).astype(np.int64)
    while missing := total * ONE - int(units.sum()):
        able = order[(units < limits if missing > 0 else units > 0)[order]]
        units[able[-missing:] if missing > 0 else able[:-missing]] += np.sign(missing)
    return units


def epoch_quotas(quotas: Ints, epoch: int, first_offset: int) -> tuple[Ints, Ints]:
    """Each stratum's whole number of draws in `epoch`, and its draws in all earlier epochs.

    With cumulative quotas C and an offset u in [0, 1) that moves by the golden ratio each epoch,
    n_i = floor(C_i + u) - floor(C_(i-1) + u). The n_i add up to T and average to the quotas.
    """
    whole, fraction = np.divmod(np.concatenate([[0], np.cumsum(quotas)]), ONE)
    laps, steps = divmod(epoch, ONE)
    offsets = (first_offset + GOLDEN_STEP * np.arange(steps + 1)) % ONE
    now = whole + (fraction + offsets[-1]) // ONE
    rounded_up = laps * fraction + steps - np.searchsorted(np.sort(offsets[:-1]), ONE - fraction)
    return np.diff(now), epoch * np.diff(whole) + np.diff(rounded_up)


def phased_quotas(phases: Ints, epoch: int, first_offset: int) -> tuple[Ints, Ints]:
    """`epoch_quotas`, where the rows of `phases` (P, S) take turns from epoch to epoch."""
    lap, turn = divmod(epoch, len(phases))
    each = [epoch_quotas(q, lap + (phase < turn), first_offset) for phase, q in enumerate(phases)]
    return each[turn][0], np.sum([earlier for _, earlier in each], 0)
