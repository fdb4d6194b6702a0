"""Bringing a pool of format 1 to format 2. The first command that writes to it does so."""

import json
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise.mapped import map_file
from tailwise.progress import progress
from tailwise.store.checksums import checksum
from tailwise.store.files import EXPORTS, PARTS, write_table
from tailwise.store.manifest import Column, Manifest
from tailwise.store.schemas import SCHEMAS
from tailwise.store.snapshot import Snapshot


def upgraded(pool: Snapshot) -> Manifest:
    """No file is renamed, so the checksums of the old ones go into the manifest."""
    paths = [*pool.root.glob(f"{PARTS}/*-*"), *pool.root.glob(f"{EXPORTS}/*.json")]
    checksums = {}
    with progress("Upgrading the pool", len(paths), "files") as advance:
        for path in paths:
            with suppress(OSError):  # `verify` will name it
                checksums[str(path.relative_to(pool.root))] = checksum(map_file(path))
            advance(1)
    columns = pool.manifest.columns | ({"samples": _samples(pool)} if pool.rows else {})
    return replace(pool.manifest, id=uuid.uuid4().hex, checksums=checksums, columns=columns)


def _samples(pool: Snapshot) -> Column:
    """Format 1 took no classes from the paths in a tar or a table. Those sources are still read
    so, or their rows would all change and be embedded again.
    """
    column, samples = pool.column("samples"), pool.table("samples")
    labelled = set(np.asarray(pc.unique(samples["source"].filter(samples["label"].is_valid()))))
    sources = pool.lookup("sources").to_pylist()
    for number, source in enumerate(sources):
        settings = _without_default_split(json.loads(source["settings"]))
        settings["folder_classes"] = source["kind"] == "folder" or number in labelled
        source["settings"] = json.dumps(settings)
    file = write_table(pool.root, "sources", pa.Table.from_pylist(sources, SCHEMAS["sources"]))
    made_by = column.made_by | {"settings": _without_default_split(column.made_by["settings"])}
    return replace(column, made_by=made_by, files=column.files | {"sources": file})


def _without_default_split(settings: dict[str, Any]) -> dict[str, Any]:
    """Format 1 recorded the split "train" whether or not the user had named it."""
    return settings | {"split": None} if settings.get("split") == "train" else settings
