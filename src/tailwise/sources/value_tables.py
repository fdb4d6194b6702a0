"""Tables of values to attach to a pool, from files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tailwise.errors import TailwiseError, require
from tailwise.sources import delimited, parquet, roles, table_files
from tailwise.sources.patterns import expand
from tailwise.sources.settings import Mistaken

# How R, pandas and spreadsheets write a missing number.
MISSING = pa.array(["na", "n/a", "#n/a", "<na>", "null", "none"])


def read(patterns: list[str], naming_columns: tuple[str, ...]) -> pa.Table:
    """The files that paths, folders or patterns name, as one table with lower-case names."""
    paths, pattern = [], ", ".join(patterns)
    for path in (path for own in patterns for path in expand(own)):
        if not isinstance(path, Path):
            raise TailwiseError(f"{path} is not a local file. Download or mount it.")
        inside = (own for own in path.rglob("[!.]*") if table_files.ENDING.search(own.name))
        paths += sorted(inside) if path.is_dir() else [path]
    require(paths, f"{pattern} holds no tables. Give Parquet, CSV, TSV or JSON Lines files.")
    tables = []
    for path in paths:
        try:
            tables.append(_read_one(path, naming_columns))
        except (Mistaken, OSError, pa.ArrowException) as error:
            cause = error if isinstance(error, Mistaken) else f"cannot be read: {error}"
            raise TailwiseError(f"{path} {cause}.") from None
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise TailwiseError(
            f"The tables of {pattern} differ in a column's type: {error}."
        ) from None
    require(
        {*table.column_names} & {*naming_columns},
        f"{pattern} has no column {' or '.join(naming_columns)} to join by. It has: "
        f"{', '.join(table.column_names[:40])}.",
    )
    if b"spelt" not in (table.schema.metadata or {}):
        return table
    columns = {name: roles.blank_as_null(table[name]) for name in table.column_names}
    for name in columns.keys() - {*naming_columns, "source"}:
        known = pc.if_else(pc.is_in(pc.utf8_lower(table[name]), MISSING), "", table[name])
        (typed,) = roles.metadata_columns(pa.table({name: known}), spelt=True).values()
        if typed.type != pa.large_string():
            columns[name] = typed
    return pa.table(columns)


def _read_one(path: Path, naming_columns: tuple[str, ...]) -> pa.Table:
    if not (ending := table_files.ENDING.search(path.name.lower())):
        raise Mistaken("is not a table. Give Parquet, CSV, TSV or JSON Lines")
    if not ending[2]:
        with parquet.opened(path) as file:
            table = file.read()
    elif "json" in ending[2]:
        table = pyarrow.json.read_json(path)
    else:
        return _read_delimited(path, naming_columns)
    return table.rename_columns([name.strip().lower() for name in table.column_names])


def _read_delimited(path: Path, naming_columns: tuple[str, ...]) -> pa.Table:
    table = delimited.read(
        path, lambda cells: len(cells) > 1 and bool({*cells} & {*naming_columns})
    )
    if table is None:
        raise Mistaken(f"has no header with values and a column {' or '.join(naming_columns)}")
    return table.replace_schema_metadata({"spelt": ""})
