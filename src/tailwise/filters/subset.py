"""A file that lists samples: by uid, by key or by row."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise import mapped
from tailwise.columns import uids
from tailwise.columns.table import table
from tailwise.errors import TailwiseError, notice, require
from tailwise.filters.naming import NAMING_COLUMNS, Naming
from tailwise.sources import delimited, parquet
from tailwise.sources.settings import Mistaken
from tailwise.store.snapshot import Snapshot


@dataclass(frozen=True)
class Listed:
    """`name` is the column that the entries belong to, if the file says so."""

    name: str | None
    entries: pa.Array | pa.ChunkedArray
    sources: pa.ChunkedArray | None = None


def digest(path: str) -> str:
    require(
        Path(path).is_file(),
        f"The subset {path} is not there. Name its file with --subset, or give --subset none.",
    )
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def members(pool: Snapshot, path: str) -> NDArray[np.bool_]:
    """For each row, whether the file lists it."""
    try:
        listed = READERS.get(Path(path).suffix.lower(), _text)(Path(path))
        require(len(listed.entries), "it is empty")
        listed = _unmasked(listed, pool.rows)
        options = [_matched(pool, listed, name) for name in _names(pool, listed)]
    except (ValueError, EOFError, OSError, Mistaken, RecursionError, pa.ArrowException) as error:
        cause = f"it {error}" if isinstance(error, Mistaken) else str(error).rstrip(".")
        raise TailwiseError(
            f"The subset {path} cannot be used: {cause}. Give DataComp's .npy, "
            "UTF-8 text with one key or uid a line, or a table with a column uid, key or row."
        ) from None
    rows, known = max(options, key=lambda option: option[0].sum())
    unknown = listed.entries.filter(~known)
    example = unknown[0].as_py() if len(unknown) else ""
    require(
        rows.any(),
        f"No entry of the subset {path} is in the pool, such as {example!r}. The pool's first key "
        f"is {table(pool, 'key', [0])['key'][0].as_py()!r}; keys keep their leading zeros.",
    )
    if len(unknown):
        notice(f"{len(unknown):,} entries of {path} are not in the pool, such as {example!r}.")
    if (distinct := pc.count_distinct(listed.entries.filter(known)).as_py()) < rows.sum() and (
        listed.sources is None
    ):
        notice(
            f"{distinct:,} entries of {path} match {rows.sum():,} rows, because some repeat in the "
            "pool. To tell them apart, give a table with the columns key and source."
        )
    return rows


def _unmasked(listed: Listed, rows: int) -> Listed:
    """True and False, or more than two of 0 and 1, are a mask over the rows."""
    if listed.name != "row":
        return listed
    numbers = np.asarray(listed.entries.cast(pa.int64()))
    if listed.entries.type != pa.bool_() and (
        len(numbers) < 3 or not np.isin(numbers, [0, 1]).all()
    ):
        return listed
    require(
        len(numbers) == rows, f"it is a mask of {len(numbers):,}, and the pool has {rows:,} rows"
    )
    return Listed("row", pa.array(np.flatnonzero(numbers)))


def _names(pool: Snapshot, listed: Listed) -> list[str]:
    if listed.name:
        return [listed.name]
    return ["key", "uid"] if uids.has_field(pool) else ["key"]


def _matched(
    pool: Snapshot, listed: Listed, name: str
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which rows are listed, and which entries are in the pool."""
    naming = Naming(pool, name, listed.entries, listed.sources)
    rows, known = mapped.scratch(pool.rows, bool), np.zeros(len(listed.entries), bool)
    for span, own in naming.ours():
        rows[span] = pc.is_in(own, naming.theirs, skip_nulls=True)
        known |= np.asarray(pc.is_in(naming.theirs, own.filter(rows[span]), skip_nulls=True))
    return rows, known


def _array(path: Path) -> Listed:
    array = np.load(path, allow_pickle=False).ravel()
    if array.dtype == uids.HALVES:
        return Listed("uid", uids.from_halves(array))
    if array.dtype.kind in "biu":
        return Listed("row", pa.array(array))
    require(array.dtype.kind in "US", f"it holds values of type {array.dtype}")
    return Listed(None, pa.array(array.astype(str)))


def _json(path: Path) -> Listed:
    entries = json.loads(path.read_bytes())
    if isinstance(entries, dict):  # DynamiCS's probabilities
        entries = [key for key, probability in entries.items() if probability]
    require(isinstance(entries, list), "it holds no list")
    values = pa.array(entries)
    numbers = pa.types.is_integer(values.type) or values.type == pa.bool_()
    return Listed("row", values) if numbers else Listed(None, values.cast(pa.string()))


def _parquet(path: Path) -> Listed:
    columns = parquet.read(path)
    if b"tailwise_plan" in (columns.schema.metadata or {}):  # an export lists undrawn rows too
        columns = columns.filter(pc.greater(columns["rate"], 0))
    return _table(columns)


def _table(columns: pa.Table) -> Listed:
    names = [name for name in NAMING_COLUMNS if name in columns.column_names]
    require(names, "none of its columns is named uid, key or row")
    entries = columns[names[0]].cast(pa.string())
    if names[0] == "key" and "source" in columns.column_names:
        return Listed("key", entries, columns["source"])
    return Listed(names[0], entries)


def _text(path: Path) -> Listed:
    if (
        columns := delimited.read(path, lambda cells: bool({*cells} & {*NAMING_COLUMNS}))
    ) is not None:
        return _table(columns)
    entries = (
        line.strip().removeprefix('"').removesuffix('"') for line in delimited.lines_of(path)
    )
    return Listed(None, pa.array([entry for entry in entries if entry], pa.string()))


READERS = {".npy": _array, ".json": _json, ".parquet": _parquet}
