"""Following sources that have moved, and deleting plans."""

import json
import os
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from tailwise import graph
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, require
from tailwise.exports import log
from tailwise.options import POOL, Option, PathName, PoolFolder
from tailwise.remote import is_within, place
from tailwise.sources.picture_bytes import SourceError, read_pictures
from tailwise.steps.blocklist import Blocklist
from tailwise.store.files import size_of, write_table
from tailwise.store.plan_records import find_version, without_versions
from tailwise.store.schemas import LOOKUPS, MISSING
from tailwise.store.writer import writing

PROBES = 8


def relocate(
    old: Annotated[PathName, Option("A source's old path, or a folder above it.", positional=True)],
    new: Annotated[PathName, Option("Where that is now.", positional=True)],
    pool: PoolFolder = POOL,
) -> dict[str, Any]:
    """Look under `new` for all that lay under `old`. Some pictures of each source are checked."""
    start, target = place(old), place(new).resolve()
    places = [
        os.path.abspath(start) if isinstance(start, Path) else start.url,
        str(start.resolve()),
    ]

    def moved(path: str | None) -> str | None:
        rests = [path[len(p.rstrip("/")) :] for p in places if path and is_within(path, p)]
        return str(target).rstrip("/") + rests[0] if rests else path

    def settings(known: dict[str, Any]) -> dict[str, Any]:
        return known | {
            name: moved(known[name]) for name in known.keys() & {"images", "embeddings"}
        }

    with writing(Path(pool).expanduser()) as writer:
        now, count = writer.now, 0
        sources, blocklist = now.lookup("sources").to_pylist(), Blocklist(now)
        blocklist.follow_move([source["path"] for source in sources], moved)
        for number, source in enumerate(sources):
            paths = {name: moved(source[name]) for name in ("path", "root")}
            if paths.items() <= source.items():
                continue
            source |= paths | {"settings": json.dumps(settings(json.loads(source["settings"])))}
            source["problem"] = None if source["problem"] == MISSING else source["problem"]
            roots = {number: now.place(source["root"] or source["path"])}
            _check(View(now, _probes(source["ranges"])), roots)
            count += 1
        example = f", and its first source is {sources[0]['path']}" if sources else ""
        require(count, f"Nothing of the pool lay under {places[0]}{example}. Nothing was changed.")
        taken = [source["path"] for source in sources]
        require(
            len(set(taken)) == len(taken),
            f"Some sources under {target} are in the pool already. Nothing was changed.",
        )
        for step in now.manifest.steps.keys() & {"add", "embed"}:
            graph.record_settings(writer, step, settings(now.step(step).settings))
        held_out = [
            row | {"path": moved(row["path"])} for row in now.lookup("held_out").to_pylist()
        ]
        files = {
            name: write_table(now.root, name, pa.Table.from_pylist(rows, LOOKUPS[name]))
            for name, rows in {"sources": sources, "held_out": held_out}.items()
            if rows
        }
        samples = replace(now.column("samples"), files=now.column("samples").files | files)
        writer.commit({"samples": samples, "blocked": blocklist.column(writer)})
    return {"sources": count, "old": places[0], "new": str(target)}


def _probes(ranges: list[list[int]]) -> Any:
    spread = [
        np.linspace(start, stop - 1, PROBES * PROBES, dtype=np.int64) for start, stop in ranges[-4:]
    ]
    return np.unique(np.concatenate([np.empty(0, np.int64), *spread]))


def _check(view: View, roots: dict[int, str]) -> None:
    sound = ~view.retired & np.asarray(view.samples["problem"].is_null())
    rows = view.rows[sound & (np.asarray(view.samples["length"]) > 0)]
    for picture in read_pictures(View(view.pool, rows[:: 1 + len(rows) // PROBES]), roots):
        try:
            picture.check()
        except SourceError:
            raise TailwiseError(
                f"{picture.key} is not at {picture.path}, or is another picture there. Nothing was "
                "changed. Check the new place; for a changed source, run `tailwise curate`."
            ) from None


def prune(
    *plans: Annotated[
        str, Option("A name, or a version: default@3.", "PLAN", repeated=True, positional=True)
    ],
    pool: PoolFolder = POOL,
    keep: Annotated[int | None, Option("Keep this many of each name's newest.", "N")] = None,
) -> dict[str, Any]:
    """Delete these versions, or all versions of these names, and the files that nothing can use.

    With `keep`, that many of the newest stay, of each name given or else of every name.
    """
    require(
        keep is None or (isinstance(keep, Integral) and keep >= 1),
        f"keep is {keep}. Give 1 or more; to delete a plan whole, name it.",
    )
    root = Path(pool).expanduser()
    before = size_of(root) if root.is_dir() else 0
    with writing(root) as writer:
        manifest = writer.now.manifest
        versions: list[str] = []
        for plan in plans or (manifest.plans if keep else ()):
            version = find_version(writer.now, plan)[0]
            if "@" in plan:
                versions.append(version)
            else:
                numbers = sorted(manifest.plans[plan], key=int)[: -keep if keep else None]
                versions += [f"{plan}@{number}" for number in numbers]
        deleted = list(dict.fromkeys(versions))
        writer.commit({}, **without_versions(manifest, deleted))
        for damaged_note in log.read(writer.now)[1]:
            damaged_note.unlink()
    return {"deleted": deleted, "freed_bytes": max(before - size_of(root), 0)}
