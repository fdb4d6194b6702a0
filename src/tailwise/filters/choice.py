"""A plan's filters together: the subset, then the condition, then the top share of what is left."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.filters import subset
from tailwise.filters.expression import Expression, as_numbers
from tailwise.mapped import scratch
from tailwise.plans.settings import PlanSettings
from tailwise.store.manifest import Column, Manifest
from tailwise.store.snapshot import Snapshot
from tailwise.store.stored import Mask
from tailwise.store.table import Columns
from tailwise.store.view import View, scan
from tailwise.vectors.ranking import highest


def check(settings: PlanSettings, pool: Snapshot | None = None) -> None:
    """Refuse a wrong filter before the work that comes ahead of the plan."""
    if settings.subset:
        subset.digest(settings.subset)
    for expression in filter(None, _expressions(settings)):
        if pool:
            _evaluated(expression, Columns(pool), View(pool, slice(0, 1)))


def columns_read(pool: Snapshot, settings: PlanSettings) -> list[str]:
    """The stored columns that the filters depend on, found by evaluating them on one row."""
    traced = _Traced(pool.root, pool.manifest)
    check(replace(settings, subset=None), traced)
    return sorted(traced.columns_read)


class _Traced(Snapshot):
    def __init__(self, root: Path, manifest: Manifest) -> None:
        super().__init__(root, manifest, checked=False)  # the values are thrown away
        self.columns_read: set[str] = set()

    def column(self, name: str) -> Column:
        self.columns_read.add(name)
        return super().column(name)


def passing(pool: Snapshot, settings: PlanSettings, left: Mask) -> Mask:
    """Narrow down the mask of the rows that are `left`."""
    where, top = _expressions(settings)
    if settings.subset:
        left &= subset.members(pool, settings.subset)
        require(left.any(), f"All samples of the subset {settings.subset} are dropped or pending.")
    if where:
        left &= _for_all(where, pool, left, _as_condition)
        require(left.any(), f"No sample passes {where.about}. Loosen it, or give --where none.")
    if top:
        scores = _for_all(top, pool, left, _as_scores)
        left = highest(scores, left, max(1, round(settings.top_share * np.count_nonzero(left))))
    return left


def _as_condition(where: Expression, verdicts: pa.ChunkedArray) -> pa.ChunkedArray:
    require(
        verdicts.type == pa.bool_(),
        f"{where.about} is no condition. Compare it with something, as in: width >= 256",
    )
    return verdicts


def _as_scores(top: Expression, scores: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return scores if pa.types.is_integer(scores.type) else as_numbers(scores)
    except pa.ArrowException:
        raise TailwiseError(f"{top.about} is not a number for each sample.") from None


def _expressions(settings: PlanSettings) -> tuple[Expression | None, Expression | None]:
    where = Expression(settings.where, "--where") if settings.where else None
    return where, Expression(settings.top.rpartition(":")[0], "--top") if settings.top else None


def _evaluated(expression: Expression, columns: Columns, view: View) -> Any:
    values = expression(lambda name: pa.table({name: columns.read(view, name)})[name])
    require(
        isinstance(values, pa.ChunkedArray),
        f"{expression.about} names no column. Write a column's name bare, or between `backticks`.",
    )
    return values


def _for_all(
    expression: Expression,
    pool: Snapshot,
    left: Mask,
    typed: Callable[[Expression, pa.ChunkedArray], pa.ChunkedArray],
) -> NDArray[Any]:
    """Its value for each row. The rows that have none are no longer `left`."""
    columns, before, values = Columns(pool), np.count_nonzero(left), np.empty(0)
    for view in scan(pool):
        some = typed(expression, _evaluated(expression, columns, view))
        block = np.asarray(some.fill_null(pa.scalar(0).cast(some.type)))
        values = values if len(values) else scratch(pool.rows, block.dtype)
        values[view.rows] = block
        left[view.rows] &= ~np.asarray(some.is_null(nan_is_null=True))
    require(
        left.any(),
        f"No sample has a value for {expression.about}. Scores come from `tailwise clean`, gains "
        "from `tailwise score` and clusters from `tailwise cluster`. A source's own field of such "
        "a name is json.NAME.",
    )
    if lacking := before - np.count_nonzero(left):
        some = counted(int(lacking), "samples that have")
        notice(f"{expression.about} leaves out {some} no value for it.")
    return values
