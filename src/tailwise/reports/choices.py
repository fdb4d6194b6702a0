"""What an epoch looks like under the plan, and under each choice that the sliders offer."""

import shlex
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.plans.quotas import ONE, expected_quotas
from tailwise.reports.groups import Groups, slider_method
from tailwise.store.files import nearby
from tailwise.versions.saved_plan import SavedPlan

ALPHAS, FRACTIONS = (0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1), (0.1, 0.25, 0.5, 0.75, 1)
CAPS, EPOCHS, POINTS = (1, 2, 4, 8), (1, 2, 3, 6), 150


def choices(plan: SavedPlan, groups: Groups) -> dict[str, Any]:
    """`grid` has an entry for each α, fraction and cap, in that order, or None if it cannot be."""
    settings, total = plan.settings, int(groups.sizes.sum())
    fraction = round(plan.epoch_length / total, 4) if settings.samples else settings.fraction
    steps: dict[str, list[Any]] = {
        "alpha": sorted({*ALPHAS, settings.alpha}),
        "fraction": sorted({*FRACTIONS, fraction}),
        "max_repeat": [*sorted({*CAPS, settings.max_repeat or 1}), None],
    }
    own = {"alpha": settings.alpha, "fraction": fraction, "max_repeat": settings.max_repeat}
    method = slider_method(plan, groups.kind).name
    pool, name = shlex.quote(nearby(plan.pinned.root)), plan.version.partition("@")[0]
    start = f"tailwise plan --pool {pool}"
    if name != "default":
        start += f" --name {name}"
    if method != settings.method:
        start += f" --method {method}"

    def choice(alpha: float, share: float, cap: int | None) -> dict[str, Any] | None:
        if (length := max(1, round(share * total))) > (cap or length) * total:
            return None
        draws = expected_quotas(groups.sizes, alpha, length, cap, groups.traits) / ONE
        flags = f"--alpha {alpha:g} --fraction {share:g} --max-repeat {cap or 'none'}"
        return _figures(groups, draws, groups.sizes, draws, settings.draw) | {
            "command": f"{start} {flags}"
        }

    return {
        "ranks": (_edges(len(groups.sizes))[:-1] + 1).tolist(),
        "sizes": binned(groups.sizes),
        "before": _shares(groups.sizes),
        "epochs": EPOCHS,
        "plan": _figures(groups, groups.draws, plan.sizes, plan.strata.phases / ONE, settings.draw),
        "is_on_grid": method == settings.method,
        "steps": steps,
        "own": {name: steps[name].index(value) for name, value in own.items()},
        "grid": [choice(*values) for values in product(*steps.values())],
    }


def _figures(
    groups: Groups, draws: NDArray[Any], sizes: NDArray[Any], quotas: NDArray[Any], draw: str
) -> dict[str, Any]:
    """`draws` are the groups'. `sizes` and `quotas` are the strata's, for each phase."""
    phases = np.minimum(np.atleast_2d(quotas) / np.maximum(sizes, 1), 1)
    rates = phases[np.arange(EPOCHS[-1]) % len(phases)]
    rates[len(phases) :] *= draw != "static"
    seen = (
        1 - np.cumprod(1 - rates, 0) if draw == "independent" else np.cumsum(rates, 0).clip(max=1)
    )
    seen = seen[np.subtract(EPOCHS, 1)]
    return {
        "length": round(draws.sum()),
        "draws": binned(draws),
        "shares": _shares(draws),
        "coverage": (seen @ sizes / sizes.sum()).round(4).tolist(),
    }


def _shares(values: NDArray[Any]) -> list[float]:
    """Those of the largest tenth of the groups, and of the smaller half."""
    count = len(values)
    parts = values[: -(-count // 10)], values[(count + 1) // 2 :]
    return [round(float(part.sum() / values.sum()), 4) for part in parts]


def _edges(count: int) -> NDArray[np.int64]:
    """Finer at the start, where sizes fall fastest."""
    return np.unique(np.rint(np.linspace(0, 1, POINTS + 1) ** 2 * count)).astype(np.int64)


def binned(values: NDArray[Any]) -> list[float]:
    edges = _edges(len(values))
    return [float(f"{mean:.3g}") for mean in np.add.reduceat(values, edges[:-1]) / np.diff(edges)]
