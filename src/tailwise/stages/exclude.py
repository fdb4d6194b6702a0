"""Exclude: find each row's nearest picture in the evaluation sets.

Those sets form a small pool of their own inside the pool, so they are read, embedded and resumed
like any source, and later data is checked against them even if they are gone.
"""

import shutil
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, notice, require
from tailwise.models.loaded import Models
from tailwise.progress import progress
from tailwise.remote import place
from tailwise.sources.discovery import Found
from tailwise.sources.splits import HELD_OUT
from tailwise.stages import embed
from tailwise.stages.add import add
from tailwise.store.manifest import Column
from tailwise.store.schemas import SCHEMAS
from tailwise.store.snapshot import EXCLUDED_FOLDER, Snapshot
from tailwise.store.view import View
from tailwise.store.writer import Writer, writing
from tailwise.tasks import Map, spans

if TYPE_CHECKING:
    from tailwise.vectors.rows import UnitRows

PART_ROWS = 2**15


def enlist(writer: Writer, found: list[Found], cosine: float, images: str | None = None) -> None:
    """Add evaluation sets to those that the pool excludes. With none, it excludes none."""
    folder = writer.root / EXCLUDED_FOLDER
    if not (found and writer.now.column("matches").made_by):
        writer.commit({"matches": Column()})
        shutil.rmtree(folder, ignore_errors=True)
    if found:
        with writing(folder, create=True) as inner:
            typed = {"split": HELD_OUT} | ({"images": images} if images else {})
            add(inner, found, None, typed=typed, drop_missing=False)
            usable = View(inner.now).source_problem.null_count
            require(usable, f"No picture to exclude could be read from {found[0].path}.")
        parts = [part.file for part in inner.now.column("samples").parts]
        if writer.now.column("matches").made_by.get("settings", {}).get("samples") != parts:
            made_by = {"settings": {"samples": parts, "cosine": cosine}}
            writer.commit({"matches": Column(made_by=made_by)})


def require_sets(pool: Snapshot) -> None:
    """Another encoder must be able to see the evaluation sets, or their matches would be kept."""
    if pool.column("matches").made_by:
        for path in Snapshot.open(pool.root / EXCLUDED_FOLDER).roots:
            require(
                place(path).exists(),
                f"The evaluation set {path} must be embedded again, and is missing. Put it back, "
                "name its new place with --exclude, or forget all sets with --exclude none.",
            )


def exclude(writer: Writer, cosine: float, models: Models, run: Map, search: Map) -> None:
    """`run` is for the encoder, and `search` for the matching."""
    pool, column = writer.now, writer.now.column("matches")
    if not column.made_by:
        return
    if embed.is_given(pool):
        enlist(writer, [], cosine)
        raise TailwiseError(
            "--exclude needs an encoder for the evaluation pictures, and this pool's vectors come "
            "from --embeddings. Nothing is excluded; filter the plan with --subset or --where."
        )
    if column.made_by["settings"]["cosine"] != cosine:
        column = Column(made_by={"settings": column.made_by["settings"] | {"cosine": cosine}})
        writer.commit({"matches": column})
    if column.rows == pool.column("image").rows:
        return

    from tailwise.vectors.rows import UnitRows  # torch takes over a second

    sets = _embedded(pool, models, run)
    among = np.flatnonzero(View(sets).readable)
    if not len(among):
        enlist(writer, [], cosine)
        raise TailwiseError("None of the pictures to exclude is readable. Check the set's files.")
    if not column.rows and (unread := int(View(sets).source_problem.null_count) - len(among)):
        notice(f"{unread:,} of the pictures to exclude are unreadable, so nothing matches them.")
    ours, theirs = UnitRows(pool.array("image")), UnitRows(sets.array("image"))
    with progress("Matching", len(ours), "samples", column.rows) as advance:
        task = partial(_matches, ours, theirs, among, cosine)
        for table in search(task, spans(column.rows, len(ours), PART_ROWS)):
            writer.commit({"matches": writer.appended("matches", table)})
            advance(len(table))


def _matches(
    ours: "UnitRows", theirs: "UnitRows", among: NDArray[np.int64], cosine: float, span: slice
) -> pa.Table:
    from tailwise.vectors.matching import match

    found, matched = match(ours.read(span), theirs, among, cosine)
    return pa.table([found.ids[:, 0], found.cosines[:, 0], matched], schema=SCHEMAS["matches"])


def _embedded(pool: Snapshot, models: Models, run: Map) -> Snapshot:
    """The evaluation sets, with vectors from the very encoder that made the pool's."""
    made_by = pool.column("image").made_by
    with writing(pool.root / EXCLUDED_FOLDER) as inner:
        if inner.now.column("image").made_by.get("identity") != made_by["identity"]:
            require_sets(pool)
            inner.commit({"image": Column(made_by=made_by), "pictures": Column()})
        inner.commit({"image": replace(inner.now.column("image"), made_by=made_by)})
        embed.embed(inner, embed.recorded(pool), models=models, run=run)
        return inner.now
