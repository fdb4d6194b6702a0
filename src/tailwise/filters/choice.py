"""A plan's filters together: the subset, then the condition, then the top share of what is left."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.columns import uids
from tailwise.columns.stored import Mask
from tailwise.columns.table import Columns
from tailwise.columns.view import View, scan
from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.filters import subset
from tailwise.filters.expression import Expression, as_numbers
from tailwise.mapped import scratch
from tailwise.plans.settings import FilterSettings
from tailwise.store.snapshot import Snapshot
from tailwise.vectors.ranking import highest


def check(settings: FilterSettings, pool: Snapshot | None = None) -> None:
    """Refuse a wrong filter before the work that comes ahead of the plan."""
    if settings.subset:
        subset.digest(str(settings.subset))
    for expression in expressions(settings).values():
        if pool:
            _evaluated(expression, Columns(pool), View(pool, slice(0, 1)))


def inputs(settings: FilterSettings, pool: Snapshot) -> list[str]:
    """What the columns that the filters name follow from."""
    names = [name for expression in expressions(settings).values() for name in expression.columns]
    if settings.subset and uids.has_field(pool):
        names.append("uid")
    return [own for name in names for own in Columns(pool).find(name).inputs]


def passing(pool: Snapshot, settings: FilterSettings, left: Mask) -> Mask:
    """Narrow down the mask of the rows that are `left`."""
    where, top = map(expressions(settings).get, ("where", "top"))
    if settings.subset:
        left &= subset.members(pool, str(settings.subset))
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


def expressions(settings: FilterSettings) -> dict[str, Expression]:
    """Those of `where` and `top` that are set."""
    texts = {"where": settings.where, "top": (settings.top or "").rpartition(":")[0]}
    return {name: Expression(text, f"--{name}") for name, text in texts.items() if text}


def _evaluated(expression: Expression, columns: Columns, view: View) -> Any:
    def column(name: str) -> pa.ChunkedArray:
        columns.require_usable(name)
        return pa.chunked_array(columns.read(view, name))

    values = expression(column)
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
