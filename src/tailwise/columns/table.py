"""The table that users see."""

import difflib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns import metadata, user
from tailwise.columns.gains import gain
from tailwise.columns.inputs import KEPT
from tailwise.columns.stored import Stored, Values, first
from tailwise.columns.view import View, scan
from tailwise.errors import TailwiseError, require
from tailwise.remote import is_within, place
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import Selection

METADATA_PREFIX = "json."
RESERVED = ("row", "rate", "draws")  # an export adds these
PINNED = ("caption", "captions", "label", "label_name")  # a plan keeps these as it saw them


class TableColumn(NamedTuple):
    """How a column is read, and the `inputs` that its values follow from.

    One that `drifts` changes its values for old rows as the pool grows.
    """

    read: Callable[[View], Values]
    inputs: tuple[str, ...] = ()
    drifts: bool = False


def _gain(kind: str, *, raw: bool = True) -> TableColumn:
    def read(view: View) -> Values:
        return pa.array(gain(view, kind, raw=raw), from_pandas=True)

    return TableColumn(read, ("gains",), drifts=not raw)


def _of_new_caption(column: str, field: str) -> TableColumn:
    def read(view: View) -> Values:
        return view.field(column, field, view.recaption_place)

    return TableColumn(read, ("cleaning", "recaption_places", column))


COLUMNS = {
    "key": TableColumn(lambda view: view.samples["key"]),
    "source": TableColumn(lambda view: view.source),
    "occurrence": TableColumn(lambda view: view.samples["occurrence"]),
    "caption": TableColumn(lambda view: view.caption, ("captions", "cleaning")),
    "captions": TableColumn(lambda view: view.captions, ("captions", "cleaning")),
    "original_caption": TableColumn(lambda view: first(view.samples["captions"]), ("captions",)),
    "original_captions": TableColumn(lambda view: view.samples["captions"], ("captions",)),
    "label": TableColumn(lambda view: view.label, ("labels", "cleaning")),
    "label_name": TableColumn(lambda view: view.name_of(view.label), ("labels", "cleaning")),
    "original_label": TableColumn(lambda view: view.samples["label"], ("labels",)),
    "status": TableColumn(lambda view: view.status, KEPT, drifts=True),
    "reason": TableColumn(lambda view: view.reason, KEPT, drifts=True),
    "cluster": TableColumn(lambda view: view.cluster, ("clusters",)),
    "score": TableColumn(lambda view: view.score, ("caption_scores", "cleaning")),
    "original_score": TableColumn(
        lambda view: view.field("caption_scores", "score"), ("caption_scores",)
    ),
    "new_caption": _of_new_caption("recaptions", "caption"),
    "new_score": _of_new_caption("recaption_scores", "score"),
    "gain": _gain("distance"),
    "corrected_gain": _gain("distance", raw=False),
    "image_gain": _gain("image"),
    "text_gain": _gain("text"),
    "entropy_gain": _gain("entropy"),
    "duplicate_of": TableColumn(lambda view: view.duplicate_of, ("gains",)),
}


class Columns:
    """The pool's own columns, its users', and its samples' metadata, found in any letter case.

    A metadata field whose name is taken is `json.NAME`.
    """

    def __init__(self, pool: Snapshot) -> None:
        self._pool, self.user_names = pool, user.names(pool)

    @cached_property
    def metadata_types(self) -> dict[str, pa.DataType]:
        return metadata.types(self._pool)

    @property
    def names(self) -> list[str]:
        own = [*COLUMNS, *self.user_names]
        taken = {*own, *RESERVED}
        return own + [METADATA_PREFIX + n if n in taken else n for n in self.metadata_types]

    def read(self, view: View, name: str) -> Values:
        return self.find(name).read(view)

    def require_usable(self, name: str) -> None:
        """For work that would be wrong, and say nothing, if the column had no values."""
        self.find(name)
        if name.lower() in self.user_names:
            user.require_up_to_date(self._pool, name.lower())

    def find(self, name: str) -> TableColumn:
        pool, lower = self._pool, str(name).lower()
        if lower == "row":
            return TableColumn(lambda view: pa.array(view.rows))
        if lower in COLUMNS:
            return COLUMNS[lower]
        if lower in self.user_names:
            return TableColumn(
                lambda view: user.read(Stored(pool, view.selection), lower), (user.PREFIX + lower,)
            )
        field = lower if lower in self.metadata_types else lower.removeprefix(METADATA_PREFIX)
        if type_ := self.metadata_types.get(field):
            return TableColumn(
                lambda view: metadata.read(pool, field, type_, view.rows), (f"metadata.{field}",)
            )
        close = difflib.get_close_matches(lower, self.names, 1, 0.7)
        raise TailwiseError(
            f"There is no column {name!r}. "
            + (f"Did you mean {close[0]}? " if close else "")
            + f"Choose from: {', '.join(self.names)}."
        )


def table(pool: Snapshot, columns: Sequence[str] | None, rows: Selection | None) -> pa.Table:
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
