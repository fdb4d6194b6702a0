"""The methods that draw by gain. Rows of nearly equal gain form a stratum."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailwise.errors import require
from tailwise.mapped import blocks, gathered, scratch
from tailwise.plans.quotas import ONE, Ints, Reals, expected_quotas, in_units, share_out
from tailwise.plans.settings import PlanSettings

LEVELS_PER_OCTAVE, OCTAVES = 32, 128
TOP_QUANTILE, SECOND_PHASE_FLOOR = 0.99, 0.1
CLUSTER_LEVELS, CLUSTER_LEVELS_PER_OCTAVE, CLUSTER_MEAN_LEVEL = 16, 3, 11

Gains = NDArray[np.floating[Any]]


class Levels(NamedTuple):
    """Each row's stratum, or -1, and the strata's sizes and quotas."""

    strata: NDArray[np.int32]
    sizes: Ints
    quotas: Ints


def infogrowth(gains: Gains, settings: PlanSettings) -> Levels:
    """Drawing T rows without replacement, by gain g, takes each at the rate 1 - exp(-λ·g).

    Here and below, a row whose gain is NaN is left out.
    """
    strata, sizes, means = _fine_levels(gains)
    caps = sizes * (means > 0)
    total = _length(settings, int(sizes.sum()), int(caps.sum()))
    low, high = -64.0, 64.0 + OCTAVES
    quotas: Reals
    for _ in range(64):
        middle = (low + high) / 2
        quotas = -np.expm1(-(2**middle) * means) * sizes
        low, high = (middle, high) if quotas.sum() < total else (low, middle)
    return Levels(strata, sizes, in_units(quotas, caps, total, np.argsort(quotas, kind="stable")))


def two_phase(gains: Gains, settings: PlanSettings) -> Levels:
    """Even epochs draw by G = min(1, g / its 99th percentile), odd ones by max(0.1, 1 - G)."""
    strata, sizes, means = _fine_levels(gains)
    known = gathered(
        (gains[s][strata[s] >= 0] for s in blocks(len(gains))), sizes.sum(), gains.dtype
    )
    top = float(np.quantile(known, TOP_QUANTILE, overwrite_input=True) / known.max())
    first = np.minimum(means / top, 1) if top else 1.0 * (means > 0)
    phases = []
    for rates in first, np.maximum(1 - first, SECOND_PHASE_FLOOR):
        caps = sizes * (rates > 0)
        if settings.uneven:
            total = max(1, round(float(rates @ sizes)))
        else:
            total = _length(settings, int(sizes.sum()), int(caps.sum()))
        quotas = share_out(rates * sizes, caps, np.array(total))
        phases.append(in_units(quotas, caps, total, np.argsort(quotas, kind="stable")))
    return Levels(strata, sizes, np.stack(phases))


def combined(
    clusters: NDArray[np.integer], count: int, gains: Gains, settings: PlanSettings
) -> Levels:
    """DynamiCS's quota for each cluster, shared among its rows in proportion to gain.

    A cluster's levels are a third of an octave wide, around its own mean. Rows with no gain are
    drawn only where the others cannot fill the quota.
    """
    highest = float(np.fmax.reduce(gains)) or 1.0
    _, sizes, sums = _tally(gains, count, lambda span: clusters[span].astype(np.int64), highest)
    means = sums / np.maximum(sizes, 1) * highest

    def stratum(span: slice) -> NDArray[np.integer]:
        own, some = clusters[span].astype(np.int64).clip(-1), gains[span]
        steps = _octaves(some, means[own]) * CLUSTER_LEVELS_PER_OCTAVE + CLUSTER_MEAN_LEVEL
        levels = np.where(some > 0, steps.clip(1, CLUSTER_LEVELS - 1), 0).astype(np.int64)
        return np.where(own < 0, -1, own * CLUSTER_LEVELS + levels)

    total = settings.epoch_length(int(sizes.sum()))
    wanted = expected_quotas(sizes, settings.alpha, total, settings.max_repeat) / ONE
    strata, sizes, sums = _tally(gains, count * CLUSTER_LEVELS, stratum, highest)
    caps = np.minimum(sizes * float(settings.max_repeat or total), total)
    weights = np.where(sizes > 0, np.maximum(sums, 1e-9 * sizes), 0)
    shape = (count, CLUSTER_LEVELS)
    quotas = share_out(weights.reshape(shape), caps.reshape(shape), wanted).ravel()
    return Levels(strata, sizes, in_units(quotas, caps, total, np.argsort(quotas, kind="stable")))


def _fine_levels(gains: Gains) -> tuple[NDArray[np.int32], Ints, Reals]:
    """Levels 2% wide, from the highest gain down; their sizes; and their means over the highest."""
    highest = float(np.fmax.reduce(gains))
    require(highest > 0, "No sample has a gain above 0, so there is nothing to draw.")
    zero = LEVELS_PER_OCTAVE * OCTAVES

    def level(span: slice) -> NDArray[np.integer]:
        steps = -_octaves(gains[span], highest) * LEVELS_PER_OCTAVE
        return np.where(gains[span] > 0, steps.clip(0, zero - 1), zero).astype(np.int64)

    strata, sizes, sums = _tally(gains, zero + 1, level, highest)
    used = sizes > 0
    numbers = np.append(np.cumsum(used) - 1, -1).astype(np.int32)
    for span in blocks(len(gains)):
        strata[span] = numbers[strata[span]]
    means = sums[used] / sizes[used]
    return strata, sizes[used], np.where(np.flatnonzero(used) < zero, means.clip(2.0**-OCTAVES), 0)


def _octaves(gains: Gains, reference: Reals | float) -> Reals:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.log2(gains.astype(np.float64) / reference))


def _tally(
    gains: Gains, count: int, stratum: Callable[[slice], NDArray[np.integer]], unit: float
) -> tuple[NDArray[np.int32], Ints, Reals]:
    """Each row's stratum, and each stratum's size and sum of gains, in that `unit`."""
    strata, sizes, sums = scratch(len(gains), np.int32), np.zeros(count, np.int64), np.zeros(count)
    for span in blocks(len(gains)):
        strata[span] = np.where(np.isnan(gains[span]), -1, stratum(span))
        drawn = strata[span] >= 0
        sizes += np.bincount(strata[span][drawn], minlength=count)
        sums += np.bincount(strata[span][drawn], gains[span][drawn] / np.float64(unit), count)
    return strata, sizes, sums


def _length(settings: PlanSettings, rows: int, drawable: int) -> int:
    total = settings.wanted_length(rows)
    require(
        total <= drawable,
        f"An epoch of {total:,} samples cannot be drawn from the {drawable:,} with a gain above "
        f"0, since {settings.method} takes none twice. Ask for fewer samples.",
    )
    return total
