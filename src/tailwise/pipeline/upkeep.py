"""Following sources that have moved, and deleting plans."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise.errors import TailwiseError, require
from tailwise.remote import is_within, place
from tailwise.sources.picture_bytes import SourceError, read_pictures
from tailwise.store.files import size_of, write_table
from tailwise.store.plans import find_version
from tailwise.store.schemas import MISSING, SCHEMAS
from tailwise.store.view import View
from tailwise.store.writer import writing

Folder = str | os.PathLike[str]
PROBES = 8


def relocate(old: Folder, new: Folder, pool: Folder = "pool") -> dict[str, Any]:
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
        sources = now.lookup("sources").to_pylist()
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
        columns = {
            name: replace(
                column, made_by=column.made_by | {"settings": settings(column.made_by["settings"])}
            )
            for name in ("samples", "image")
            if (column := now.column(name)).made_by
        }
        file = write_table(now.root, "sources", pa.Table.from_pylist(sources, SCHEMAS["sources"]))
        samples = columns.get("samples", now.column("samples"))
        writer.commit(
            columns | {"samples": replace(samples, files=samples.files | {"sources": file})}
        )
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


def prune(*plans: str, pool: Folder = "pool", keep: int | None = None) -> dict[str, Any]:
    """Delete these versions, or all versions of these names, and the files that nothing uses.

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
        left = {name: dict(versions) for name, versions in manifest.plans.items()}
        deleted, highest = [], dict(manifest.deleted)
        wanted: Iterable[str] = plans or (manifest.plans if keep else ())
        for plan in wanted:
            name, _, number = find_version(writer.now, plan)[0].partition("@")
            numbers = (
                [number] if "@" in plan else sorted(left[name], key=int)[: -keep if keep else None]
            )
            for number in numbers:
                if left[name].pop(number, None):
                    deleted.append(f"{name}@{number}")
                    highest[name] = max(highest.get(name, 0), int(number))
        writer.commit({}, plans={n: v for n, v in left.items() if v}, deleted=highest)
    return {"deleted": deleted, "freed_bytes": max(before - size_of(root), 0)}
