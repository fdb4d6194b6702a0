"""Giving a pool columns of your own: from values that you have, or from a step that you wrote."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa

from tailwise import graph
from tailwise.api.run import running_on
from tailwise.columns import uids, user
from tailwise.engines.choice import EngineName, RayAddress
from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.filters.naming import NAMING_COLUMNS, Naming
from tailwise.options import Device, Option, PoolFolder
from tailwise.sources import value_tables
from tailwise.steps import attach as attaching
from tailwise.steps import user_columns
from tailwise.steps.compute import Computation
from tailwise.steps.user_step import Step
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import writing

IDENTIFYING = (*NAMING_COLUMNS, "source", "occurrence")


def attach(
    pool: PoolFolder,
    values: Annotated[
        Any,
        Option(
            "Parquet, CSV, TSV or JSON Lines, with a column uid, key or row. Globs work.",
            "TABLE",
            repeated=True,
            positional=True,
        ),
    ],
    *,
    columns: Annotated[
        Sequence[str] | None,
        Option("Take only this column. NEW=OLD renames it.", "NAME", "all", repeated=True),
    ] = None,
    on: Annotated[
        Literal["uid", "key", "row"] | None,
        Option("The column to join by.", default="the first of these that it has"),
    ] = None,
) -> dict[str, Any]:
    """Store values as columns of the pool. A column that was attached before is replaced.

    `values` is a dictionary of arrays that are as long as the pool, or a table with a column uid,
    key or row: a dictionary, a pyarrow table, a data frame, or files. The result counts the samples
    that got no value, and the table's lines that matched no sample.

        tailwise.attach(pool, {"aesthetic": scores})
        tailwise.attach(pool, "scores/*.parquet", columns=["aesthetic"])
    """
    table = _as_dictionary(values)
    with running_on(Path(pool).expanduser(), {}) as run:
        now = run.pool
        require(now.rows, f"{now.root} has no samples. Add some with `tailwise add SOURCE`.")
        naming = _naming(now, table, on)
        chosen = _chosen(now, table, columns, is_joined=bool(naming))
        wanted = len(naming.entries) if naming else now.rows
        for name, array in chosen.items():
            require(
                len(array) == wanted,
                f"The column {name} has {len(array):,} values for {wanted:,} rows. Give one for "
                "each row of the pool, dropped ones too, or add a column key, uid or row.",
            )
        lines, unmatched = _joined(naming, chosen) if naming else (np.arange(now.rows), 0)
        attaching.attach(run.writer, chosen, lines)
        matched = int(np.count_nonzero(lines >= 0))
    return {
        "columns": list(chosen),
        "joined_by": naming.name if naming else "position",
        "matched": matched,
        "samples_without": now.rows - matched,
        "lines_unmatched": unmatched,
    }


def _as_dictionary(values: Any) -> dict[str, Any]:
    paths = [values] if isinstance(values, str | os.PathLike) else values
    if isinstance(paths, list | tuple) and all(isinstance(p, str | os.PathLike) for p in paths):
        values = value_tables.read(list(map(os.fspath, paths)), NAMING_COLUMNS)
    if hasattr(values, "reset_index") and hasattr(values, "columns"):  # pandas' data frame
        is_named = {str(name).lower() for name in values.index.names} & {*NAMING_COLUMNS}
        is_named -= {str(name).lower() for name in values.columns}
        pairs = list((values.reset_index() if is_named else values).items())
    elif hasattr(values, "__arrow_c_stream__") and hasattr(values, "columns"):
        table = pa.table(values)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    else:
        require(
            isinstance(values, Mapping),
            f"A {type(values).__name__} cannot be attached. Give it a name, as in "
            '{"aesthetic": values}, or give a table or its file.',
        )
        pairs = list(values.items())
    lowered = {str(name).strip().lower(): column for name, column in pairs}
    names = ", ".join(str(name) for name, _ in pairs)
    require(len(lowered) == len(pairs), f"Some columns have the same name: {names}. Rename them.")
    return {name: own for name, own in lowered.items() if not name.startswith("__index_level")}


def _require_pools_order(table: dict[str, Any]) -> None:
    for name, column in table.items():
        require(
            not hasattr(column, "reset_index") or np.array_equal(column.index, range(len(column))),
            f"The values of {name} have an index that is not the pool's rows in order. Give a data "
            "frame whose index, or one of whose columns, is named key, uid or row.",
        )


def _naming(pool: Snapshot, table: dict[str, Any], on: str | None) -> Naming | None:
    names = [name for name in NAMING_COLUMNS if name in table]
    require(on in (None, *names), f"The table has no column {on!r}. It has: {', '.join(table)}.")
    if len(names) > 1 and not uids.has_field(pool):
        names = [name for name in names if name != "uid"]
    if not names:
        _require_pools_order(table)
        return None
    name = on or names[0]
    entries = user_columns.as_arrow(name, table[name])
    require(
        entries.type != pa.bool_(), f"The table's {name} holds truth values. Give names or rows."
    )
    sources = user_columns.as_arrow("source", table["source"]) if "source" in table else None
    return Naming(pool, name, entries, sources)


def _chosen(
    pool: Snapshot, table: dict[str, Any], wanted: Sequence[str] | None, *, is_joined: bool
) -> dict[str, pa.Array]:
    """The columns to attach, by their new names. A table often repeats some of the pool's own."""
    if wanted:
        pairs = [name.lower().rpartition("=") for name in _listed(wanted)]
        origins = {(new or old).strip(): old.strip() for new, _, old in pairs}
        for old in origins.values():
            require(old in table, f"The table has no column {old!r}. It has: {', '.join(table)}.")
    else:
        others = [name for name in table if name and not (is_joined and name in IDENTIFYING)]
        taken = [name for name in others if is_joined and user_columns.is_taken(pool, name)]
        origins = {name: name for name in others if name not in taken}
        rename = "To attach one under another name, give --columns NEW=OLD."
        require(origins, f"The table has no columns that the pool lacks. {rename}")
        if taken:
            notice(
                f"The pool has its own {', '.join(taken)}, so the table's are left out. {rename}"
            )
    names = user_columns.checked_names(pool, list(origins))
    return {name: user_columns.as_arrow(name, table[origins[name]]) for name in names}


def _joined(naming: Naming, columns: dict[str, pa.Array]) -> tuple[graph.Ints, int]:
    try:
        lines, is_unmatched = attaching.join(naming, columns)
    except pa.ArrowException as error:
        raise TailwiseError(
            f"The table's column {naming.name} cannot be joined: {error}."
        ) from None
    unmatched = naming.entries.filter(is_unmatched)
    example = f", such as {unmatched[0].as_py()!r}" if len(unmatched) else ""
    require(
        len(unmatched) < len(naming.entries),
        f"No {naming.name} of the table is in the pool{example}. The pool's first key is "
        f"{naming.pool.samples['key'][0].as_py()!r}; keys keep their leading zeros.",
    )
    if len(unmatched):
        notice(f"{counted(len(unmatched), 'lines of the table have')} no sample{example}.")
    return lines, len(unmatched)


def compute(
    pool: PoolFolder,
    step: Step,
    *,
    rebuild: bool = False,
    device: Device = None,
    engine: EngineName = None,
    ray_address: RayAddress = None,
) -> dict[str, Any]:
    """Run your own step on the samples that lack its columns. Call it again to resume, or after
    the pool has grown.

    The columns are computed anew when the step's settings change, or something that it reads does.
    After a change to its code, give `rebuild=True`.

        class Width:
            reads = ("picture",)
            writes = {"pixels_wide": int}

            def compute(self, rows):
                return {"pixels_wide": [picture.width for picture in rows["picture"]]}

        tailwise.compute(pool, Width())
    """
    where = {"device": device, "engine": engine, "ray_address": ray_address}
    with running_on(Path(pool).expanduser(), where) as run:
        computation = Computation(run.pool, step, run.resources)
        computation.run(run.writer, rebuild)
    return {"columns": computation.names, **computation.counts}


def detach(
    pool: PoolFolder,
    columns: Annotated[
        str | Sequence[str],
        Option("Columns that were attached or computed.", "NAME", repeated=True, positional=True),
    ],
) -> dict[str, Any]:
    """Delete columns that were attached or computed. Plans that were made from them stay."""
    names = [name.lower() for name in _listed(columns)]
    with writing(Path(pool).expanduser()) as writer:
        own = user.names(writer.now)
        for name in names:
            require(
                name in own,
                f"The pool has no column {name!r} of yours. It has: {', '.join(own) or 'none'}.",
            )
        for name in names:
            graph.remove(writer, user.PREFIX + name)
    return {"deleted": names}


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
