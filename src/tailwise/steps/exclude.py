"""Exclude: find each row's nearest picture in the evaluation sets.

Those sets form a small pool of their own inside the pool, so they are read, embedded and resumed
like any source, and later data is checked against them even if they are gone.
"""

import shutil
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise import graph
from tailwise.columns.rules import EncoderState, Rules
from tailwise.columns.schemas import table_of
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, notice, require
from tailwise.graph import KEEP, Step
from tailwise.remote import place
from tailwise.sources.discovery import Found
from tailwise.sources.splits import HELD_OUT
from tailwise.steps import embed
from tailwise.steps.add import add
from tailwise.steps.resources import Resources
from tailwise.steps.row_parts import append_parts
from tailwise.store.files import EXCLUDED_FOLDER
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer, writing

if TYPE_CHECKING:
    from tailwise.vectors.rows import UnitRows

PART_ROWS = 2**15


@dataclass(frozen=True, kw_only=True)
class ExcludeSettings:
    """`samples` are the files of the evaluation sets' rows, which change when a set is added."""

    samples: list[str]
    cosine: float


class Exclude(Step):
    name = "exclude"
    reads = ("image_vectors",)
    writes = {"matches": KEEP}
    settings: ExcludeSettings

    def __init__(self, pool: Snapshot, cosine: float, resources: Resources) -> None:
        self.settings = replace(pool.settings(self.name, ExcludeSettings), cosine=cosine)
        self._resources = resources

    def update(self, writer: Writer) -> None:
        pool, start = writer.now, writer.now.column("matches").rows
        if embed.has_given_vectors(pool):
            forget_sets(writer)
            raise TailwiseError(
                "--exclude needs an encoder for the evaluation pictures, and this pool's vectors "
                "come from --embeddings. Nothing is excluded; filter the plan with --subset or "
                "--where."
            )
        if start == pool.column("image_vectors").rows:
            return

        from tailwise.vectors.rows import UnitRows  # torch takes over a second

        sets = self._embedded_sets(pool)
        if not len(among := np.flatnonzero(View(sets).readable)):
            forget_sets(writer)
            raise TailwiseError(
                "None of the pictures to exclude is readable. Check the set's files."
            )
        if not start and (unread := int(View(sets).source_problem.null_count) - len(among)):
            notice(
                f"{unread:,} of the pictures to exclude are unreadable, so nothing matches them."
            )
        ours, theirs = UnitRows(pool.array("image_vectors")), UnitRows(sets.array("image_vectors"))
        task = partial(_matches, ours, theirs, among, self.settings.cosine)
        run = self._resources.compute.run
        append_parts(writer, "Matching", task, start, len(ours), PART_ROWS, run)

    def _embedded_sets(self, pool: Snapshot) -> Snapshot:
        with writing(pool.root / EXCLUDED_FOLDER) as sets:
            ours, theirs = (own.state("embed", EncoderState) for own in (pool, sets.now))
            if ours.identity != theirs.identity:
                require_sets(pool)
            embed.embed_like(pool, sets, self._resources)
            return sets.now


def add_sets(writer: Writer, found: list[Found], cosine: float, images: str | None) -> None:
    """Add evaluation sets to those that the pool excludes."""
    if not Rules.of(writer.now).excluding:
        forget_sets(writer)  # any that a failed run left
    with writing(writer.root / EXCLUDED_FOLDER, create=True) as sets:
        typed = {"split": HELD_OUT} | ({"images": images} if images else {})
        add(sets, found, None, typed=typed, drop_missing=False)
        usable = View(sets.now).source_problem.null_count
        require(usable, f"No picture to exclude could be read from {found[0].path}.")
    files = [part.file for part in sets.now.column("samples").parts]
    if writer.now.step(Exclude.name).settings.get("samples") != files:
        graph.remove(writer, Exclude.name)
        graph.record_settings(writer, Exclude.name, ExcludeSettings(samples=files, cosine=cosine))
        writer.commit({})


def forget_sets(writer: Writer) -> None:
    graph.remove(writer, Exclude.name)
    writer.commit({})
    shutil.rmtree(writer.root / EXCLUDED_FOLDER, ignore_errors=True)


def require_sets(pool: Snapshot) -> None:
    """Another encoder must be able to see the evaluation sets, or their matches would be kept."""
    if Rules.of(pool).excluding:
        for path in Snapshot.open(pool.root / EXCLUDED_FOLDER).roots:
            require(
                place(path).exists(),
                f"The evaluation set {path} must be embedded again, and is missing. Put it back, "
                "name its new place with --exclude, or forget all sets with --exclude none.",
            )


def _matches(
    ours: "UnitRows", theirs: "UnitRows", among: NDArray[np.int64], cosine: float, span: slice
) -> dict[str, pa.Table]:
    from tailwise.vectors.matching import match

    found, matched = match(ours.read(span), theirs, among, cosine)
    return {"matches": table_of("matches", found.ids[:, 0], found.cosines[:, 0], matched)}
