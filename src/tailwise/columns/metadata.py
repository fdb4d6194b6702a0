"""The metadata that sources give their samples, such as a uid or a score.

Sources differ in their fields, and in a field's type. So each part has columns of its own, named
"field:kind", and they are brought to one type only when they are read.
"""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.stored import Values
from tailwise.errors import notice
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import by_part, overlaid

# Each kind can hold the values of those before it.
KINDS = {"flag": pa.bool_(), "whole": pa.int64(), "real": pa.float64(), "text": pa.large_string()}
# Each column costs every row some bytes, so a pool whose samples have names of their own stops
# giving them columns. A field that most of a source's samples have gets one for longer.
MOST_RARE_COLUMNS, MOST_COLUMNS = 256, 1024
OTHERS = "other_fields"


def blank(rows: int) -> pa.Table:
    """A table needs one column to have a length."""
    return pa.table({"": pa.nulls(rows)})


def split(samples: pa.Table) -> tuple[pa.Table, pa.Table]:
    """A reader's table, as the pool's own fields and the metadata."""
    columns = [name for name in samples.column_names if ":" in name]
    fields = blank(len(samples))
    for name in columns:
        if samples[name].null_count < len(samples):
            fields = fields.append_column(name, samples[name])
    return samples.drop_columns(columns), fields


def bounded(samples: pa.Table, known: set[str], needed: Collection[str]) -> pa.Table:
    """The samples, with the fields that get no column of their own in one JSON object.

    The names that get a column join those that are `known`.
    """
    others = {}
    for column in (column for column in samples.column_names if ":" in column):
        name, is_rare = column.rpartition(":")[0], 2 * samples[column].null_count > len(samples)
        if (
            name in known
            or name in needed
            or len(known) < (MOST_RARE_COLUMNS if is_rare else MOST_COLUMNS)
        ):
            known.add(name)
        else:
            others[column] = name
    if not others:
        return samples
    records: list[dict[str, Any]] = [{} for _ in range(len(samples))]
    for column, name in others.items():
        rows, values = np.flatnonzero(samples[column].is_valid()), samples[column].drop_null()
        for row, value in zip(rows, values.to_pylist(), strict=True):
            records[row][name] = value
    notice(
        f"The pool has over {MOST_RARE_COLUMNS} metadata fields. Further ones are kept together, "
        f"as JSON, in the column {OTHERS}."
    )
    texts = [json.dumps(record, ensure_ascii=False) if record else None for record in records]
    return samples.drop_columns([*others]).append_column(
        f"{OTHERS}:text", pa.array(texts, KINDS["text"])
    )


def stack(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables([blank(0), *tables], promote_options="default")


def types(pool: Snapshot) -> dict[str, pa.DataType]:
    """Each field of the pool, with the type that holds all its values."""
    return types_in(pool.parts("metadata"))


def types_in(parts: list[pa.Table]) -> dict[str, pa.DataType]:
    stored = dict.fromkeys(name for part in parts for name in part.column_names if ":" in name)
    names = dict.fromkeys(name.rpartition(":")[0] for name in stored)
    return {n: [t for kind, t in KINDS.items() if f"{n}:{kind}" in stored][-1] for n in names}


def read(pool: Snapshot, name: str, type_: pa.DataType, rows: NDArray[np.int64]) -> Values:
    parts = [*pool.parts("metadata"), blank(pool.rows - pool.column("metadata").rows)]
    chunks: list[pa.Array] = []
    order = []
    for number, places, local in by_part(rows, np.cumsum([0, *map(len, parts)])):
        held = [n for kind in KINDS if (n := f"{name}:{kind}") in parts[number].column_names]
        chunks += merged(parts[number].select(["", *held]).take(local), name, type_).chunks
        order += [places]
    values = pa.chunked_array(chunks, type_)
    return values if np.all(np.diff(rows) > 0) else values.take(np.argsort(np.concatenate(order)))


def merged(part: pa.Table, name: str, type_: pa.DataType) -> pa.ChunkedArray:
    """A field's values of all kinds, in one type."""
    held = [part[n] for kind in KINDS if (n := f"{name}:{kind}") in part.column_names]
    return pc.coalesce(*(column.cast(type_, safe=False) for column in held or [part[""]]))


def as_given(value: Any) -> Any:
    """A list is stored as its JSON text."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def nested(values: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """One sample's fields as a JSON record again."""
    record: dict[str, Any] = {}
    flat = dict(values)
    with suppress(TypeError, ValueError):  # a source may have its own field of that name
        flat |= json.loads(flat.get(OTHERS) or "{}") | {OTHERS: None}
    for name, value in flat.items():
        if value is not None:
            own = record
            while "." in name and type(own.setdefault(head := name.partition(".")[0], {})) is dict:
                own, name = own[head], name[len(head) + 1 :]
            own[name] = as_given(value)
    return record


def replaced(part: pa.Table, rows: NDArray[np.int64], fields: pa.Table) -> pa.Table:
    """The part with these fields for these of its rows: itself, if they are the same."""
    if not changed_names(part, rows, fields):
        return part
    both = stack([part, fields])
    return split(overlaid(both[: len(part)], rows, both[len(part) :]))[1]


def changed_names(part: pa.Table, rows: NDArray[np.int64], fields: pa.Table) -> set[str]:
    """The fields that would get other values, if these rows of the part were `replaced`."""
    both = stack([part, fields])
    old, new = both.take(rows), both[len(part) :]
    return {name.rpartition(":")[0] for name in both.column_names if old[name] != new[name]}
