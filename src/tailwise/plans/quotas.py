"""How many draws each stratum gets: on average, and in one epoch.

Expected quotas are integers in units of 1/ONE of a draw. Everything after them is integer
arithmetic, so a saved plan gives the same epochs on every machine.
"""

import numpy as np
from numpy.typing import NDArray

ONE = 2**20
GOLDEN_STEP = 648_055  # ONE / the golden ratio; odd, so the offsets visit every value

Ints = NDArray[np.int64]


def expected_quotas(sizes: Ints, alpha: float, total: int, max_repeat: int | None) -> Ints:
    """q_i = min(λ · c_i^α, max_repeat · c_i), with λ such that Σ q_i = T. Shapes: (S,) -> (S,)."""
    quotas = np.zeros(len(sizes), np.int64)
    filled = np.flatnonzero(sizes)
    counts = sizes[filled]
    weights = (counts / counts.max()) ** alpha
    caps = np.minimum(counts * float(max_repeat or total), total)

    # Strata reach their caps in this order as λ grows. `totals` is Σ q as each one does.
    order = np.argsort(caps / weights, kind="stable")
    capped_before = np.cumsum(caps[order]) - caps[order]
    weight_left = np.cumsum(weights[order][::-1])[::-1]
    totals = capped_before + (caps / weights)[order] * weight_left
    first_free = min(int(np.count_nonzero(totals < total)), len(order) - 1)
    scale = (total - capped_before[first_free]) / weight_left[first_free]

    limits = caps.astype(np.int64) * ONE
    units = (np.minimum(scale * weights, caps) * ONE).astype(np.int64)
    # Rounding leaves a few units over or short. Settling them by size keeps the quotas in order.
    by_size = np.argsort(counts, kind="stable")
    while missing := total * ONE - int(units.sum()):
        able = by_size[(units < limits if missing > 0 else units > 0)[by_size]]
        units[able[-missing:] if missing > 0 else able[:-missing]] += np.sign(missing)
    quotas[filled] = units
    return quotas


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
