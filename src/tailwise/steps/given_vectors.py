"""Embed without a model: give each row its vector from the user's files."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise import graph
from tailwise.columns.rules import EncoderState
from tailwise.columns.schemas import table_of
from tailwise.columns.table import tally
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, counted, notice
from tailwise.graph import BLANK, Step
from tailwise.models.settings import EmbedSettings
from tailwise.progress import progress
from tailwise.sources import vector_files
from tailwise.sources.vector_set import Given
from tailwise.steps.embed import Embed, EmbedForPairs, keeps_vectors
from tailwise.steps.vector_join import in_sources_order, match
from tailwise.store.files import UNPACKED
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import overlaid
from tailwise.store.writer import Writer
from tailwise.tasks import spans

PART_ROWS = 2**16

Ints = NDArray[np.int64]


class JoinVectors(Step):
    """Rows that found no vector before are tried again whenever the files have changed.

    With `rebuild`, all vectors are replaced. `same_model` vouches that they may be mixed.
    """

    name, reads, writes = Embed.name, Embed.reads, Embed.writes
    always_runs = True
    settings: EmbedSettings

    def __init__(self, settings: EmbedSettings, *, rebuild: bool, same_model: bool) -> None:
        self.settings, self._rebuild, self._same_model = settings, rebuild, same_model
        self._pattern = str(settings.embeddings)
        self._given: Given | None = None  # it stays so if there is nothing to join

    def can_continue(self, pool: Snapshot) -> bool:
        is_complete = pool.column("image_vectors").rows == pool.rows and not self._rebuild
        is_complete &= super().can_continue(pool)
        try:
            files = vector_files.find(self._pattern, self.settings.embeddings_array)
        except TailwiseError:
            if is_complete:
                return True  # the pool has its own copy
            raise
        self._fingerprints = {str(file.image): file.fingerprint for file in files}
        used = pool.state(self.name, EncoderState).used
        if is_complete and self._fingerprints.items() <= used.items():
            return True
        self._given = Given.of(in_sources_order(pool, files), pool.root / UNPACKED)
        self._given.scratch.mkdir(exist_ok=True)  # the writer clears it
        self._new = EncoderState(
            identity={"given": files[0].image.member, "width": self._given.width}
        )
        return not self._rebuild and keeps_vectors(pool, self.name, self._new, "", rebuild=False)

    def update(self, writer: Writer) -> None:
        if not (given := self._given):
            return
        if not writer.now.state(self.name, EncoderState).identity:
            self._start(writer, given)
        rows, entries = match(writer.now, given, self._same_model)
        _store(writer, given, rows, entries)
        state = writer.now.state(self.name, EncoderState)
        sources = pc.unique(View(writer.now, rows[entries >= 0]).samples["source"]).to_pylist()
        served = {self._pattern: sorted({*sources, *state.served.get(self._pattern, ())})}
        state = replace(state, used=state.used | self._fingerprints, served=state.served | served)
        graph.record_state(writer, self.name, state)

    def _start(self, writer: Writer, given: Given) -> None:
        """Captions' vectors that come with the pictures' take the place of a pair encoder."""
        graph.record_state(writer, self.name, self._new)
        if writer.now.state(GivenCaptionVectors.name, EncoderState).is_given:
            graph.remove(writer, GivenCaptionVectors.name)
        if given.has_texts and GivenCaptionVectors.name not in writer.now.manifest.steps:
            graph.run(writer, GivenCaptionVectors())
            graph.record_state(writer, GivenCaptionVectors.name, self._new)


class GivenCaptionVectors(Step):
    """It only owns the column, which `JoinVectors` fills."""

    name = EmbedForPairs.name
    writes = {"caption_vectors": BLANK}


def _store(writer: Writer, given: Given, rows: Ints, entries: Ints) -> None:
    done, faults = writer.now.column("image_vectors").rows, Counter[str]()
    late = (rows < done) & (entries >= 0)
    if late.any():
        values = _values(writer.now, given, rows[late], entries[late])

        def changed(name: str) -> Column:
            if isinstance(new := values[name], pa.Table):
                return writer.changed(
                    name, rows[late], lambda old, at, i: overlaid(old, at, new.take(i))
                )
            return writer.filled(name, rows[late], new)

        columns = {name: changed(name) for name in values}
        graph.mark_rewritten(writer, columns)
        writer.commit(columns)
    by_row = np.full(writer.now.rows - done, -1)
    by_row[rows[rows >= done] - done] = entries[rows >= done]
    example: dict[str, int] = {}
    with progress("Joining", writer.now.rows, "samples", done) as advance:
        for span in spans(done, writer.now.rows, PART_ROWS):
            own = np.arange(span.start, span.stop)
            values = _values(writer.now, given, own, by_row[own - done])
            writer.commit({name: writer.appended(name, new) for name, new in values.items()})
            problems = values["picture_problems"]["problem"]
            for place in np.flatnonzero(problems.is_valid())[:1000]:
                example.setdefault(problems[place].as_py(), own[place])
            faults.update(tally(problems))
            advance(len(own))
    for fault, row in example.items():
        key = View(writer.now, [row]).samples["key"][0]
        notice(f"{counted(faults[fault], 'samples are')} dropped, such as {key}: {fault}.")


def _values(pool: Snapshot, given: Given, rows: Ints, entries: Ints) -> dict[str, Any]:
    """The columns' values for these rows."""
    view, (images, problems) = View(pool, rows), given.unit(entries)
    problems = pc.if_else(view.samples["problem"].is_null(), problems, None)
    values = {
        "image_vectors": images.astype(np.float16),
        "picture_problems": table_of("picture_problems", problems),
    }
    if pool.state(GivenCaptionVectors.name, EncoderState).is_given:
        texts = given.unit(entries, "text")[0] if given.has_texts else np.zeros_like(images)
        values["caption_vectors"] = texts.astype(np.float16)
    return values
