"""The table that users see."""

import difflib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.errors import TailwiseError, require
from tailwise.remote import is_within, place
from tailwise.store import fields
from tailwise.store.gains import gain
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import Rows
from tailwise.store.stored import Values, first
from tailwise.store.view import View, scan

FIELD = "json."
RESERVED = ("row", "rate", "draws")  # an export adds these


def _gain(kind: str, *, raw: bool = True) -> Callable[[View], Values]:
    return lambda view: pa.array(gain(view, kind, raw=raw), from_pandas=True)


COLUMNS: dict[str, Callable[[View], Values]] = {
    "key": lambda view: view.samples["key"],
    "source": lambda view: view.source,
    "occurrence": lambda view: view.samples["occurrence"],
    "caption": lambda view: view.caption,
    "captions": lambda view: view.captions,
    "original_caption": lambda view: first(view.samples["captions"]),
    "original_captions": lambda view: view.samples["captions"],
    "label": lambda view: view.label,
    "label_name": lambda view: view.name_of(view.label),
    "original_label": lambda view: view.samples["label"],
    "status": lambda view: view.status,
    "reason": lambda view: view.reason,
    "cluster": lambda view: view.cluster,
    "score": lambda view: view.score,
    "original_score": lambda view: view.field("fits", "score"),
    "new_caption": lambda view: view.field("recaptions", "caption", view.recaption_place),
    "new_score": lambda view: view.field("refits", "score", view.recaption_place),
    "gain": _gain("distance"),
    "corrected_gain": _gain("distance", raw=False),
    "image_gain": _gain("image"),
    "text_gain": _gain("text"),
    "entropy_gain": _gain("entropy"),
    "duplicate_of": lambda view: view.duplicate_of,
}


class Columns:
    """The pool's own columns, then its samples' further fields, found in any letter case.

    A field that has the name of one of the pool's columns is `json.NAME`.
    """

    def __init__(self, pool: Snapshot) -> None:
        self._pool = pool

    @cached_property
    def further(self) -> dict[str, pa.DataType]:
        return fields.types(self._pool)

    @property
    def names(self) -> list[str]:
        taken = {*COLUMNS, *RESERVED}
        return [*COLUMNS, *(FIELD + name if name in taken else name for name in self.further)]

    def read(self, view: View, name: str) -> Values:
        lower = str(name).lower()
        if lower == "row":
            return pa.array(view.rows)
        if lower in COLUMNS:
            return COLUMNS[lower](view)
        for field in lower, lower.removeprefix(FIELD):
            if field in self.further:
                return fields.read(self._pool, field, self.further[field], view.rows)
        close = difflib.get_close_matches(lower, self.names, 1, 0.7)
        raise TailwiseError(
            f"There is no column {name!r}. "
            + (f"Did you mean {close[0]}? " if close else "")
            + f"Choose from: {', '.join(self.names)}."
        )


def table(pool: Snapshot, columns: Sequence[str] | None, rows: Rows | None) -> pa.Table:
    known = Columns(pool)
    names = [columns] if isinstance(columns, str) else list(columns or known.names)
    views = [View(pool, rows)] if rows is not None else list(scan(pool)) or [View(pool)]
    parts = [pa.table({name: known.read(view, name) for name in names}) for view in views]
    if rows is None:  # checking the files takes less time than this pass over them did
        pool.checker.finish()
    return pa.concat_tables(parts)


def sources_named(pool: Snapshot, name: str) -> list[int]:
    """The source with this path, or whose path ends so, or else those in this folder."""
    paths = pool.lookup("sources")["path"].to_pylist()
    real, end = place(name).resolve(), f"/{name.strip('/')}"
    inside = [i for i, path in enumerate(paths) if is_within(path, real)]
    ending = [i for i, path in enumerate(paths) if f"/{path}".endswith(end)]
    require(inside or ending, f"The pool has no source {name}. Its first is {''.join(paths[:1])}.")
    require(
        inside or len(ending) == 1,
        f"{len(ending):,} sources end in {name}. Give more of the path.",
    )
    return inside or ending


def tally(values: Values) -> Counter[Any]:
    """How often each value occurs, nulls aside."""
    counts = pc.value_counts(values).to_pylist()
    return Counter(
        {count["values"]: count["counts"] for count in counts if count["values"] is not None}
    )
