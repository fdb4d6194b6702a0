"""New captions for the rows whose own do not fit. One that is generated is never lost."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise import graph
from tailwise.columns.schemas import stored_table, table_of
from tailwise.columns.view import View, scan
from tailwise.errors import TailwiseError, counted, notice
from tailwise.graph import KEEP, Erasure, Ints, Step
from tailwise.images.framing import within
from tailwise.models.captions import BATCH, PICTURE_SIDE, Failed
from tailwise.models.loaded import Models
from tailwise.models.settings import NO_CAPTIONER, CleanSettings, is_server
from tailwise.progress import WORTH_A_LINE, duration, progress
from tailwise.sources.picture_bytes import fetch, read_pictures
from tailwise.steps.caption_scores import pair_encoder, score_captions
from tailwise.steps.resources import Resources
from tailwise.steps.row_parts import append_parts
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import overlaid
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map

if TYPE_CHECKING:
    from PIL import Image

BATCHES_IN_PART = 4
SCORED_AT_ONCE = 2**11


@dataclass(frozen=True)
class CaptionTask:
    pool: Snapshot
    settings: CleanSettings
    revision: str | None
    models: Models

    def __call__(self, rows: Ints) -> tuple[Ints, list[str | Failed], bool]:
        """The rows, their captions, and whether the captioner has given up."""
        captioner = self.models.captioner(self.settings, self.revision)
        readers = fetch(read_pictures(View(self.pool, rows)))

        def picture(i: int) -> "Image.Image":
            return within(readers[i](), PICTURE_SIDE)

        captions = captioner([partial(picture, i) for i in range(len(rows))])
        return rows, captions, captioner.has_given_up


@dataclass(frozen=True, kw_only=True)
class CaptionerState:
    revision: str | None = None


def _entries_of(pool: Snapshot, rows: Ints) -> Ints:
    return np.flatnonzero(np.isin(stored_table(pool, "recaptions")["row"], rows))


def _without_captions(part: pa.Table, entries: Ints) -> pa.Table:
    records = [record | {"caption": ""} for record in part.take(entries).to_pylist()]
    return overlaid(part, entries, pa.Table.from_pylist(records, part.schema))


class Recaption(Step):
    """Asks for captions for the rows from `start` on that wait for one.

    Another captioner's captions stay in use, unless `rebuild`; then, until they are replaced.
    """

    name = "recaption"
    writes = {
        "recaptions": Erasure(part=_without_captions, entries=_entries_of),
        "recaption_places": Erasure(part=lambda part, rows: graph.blanked(part + 1, rows) - 1),
    }
    always_runs = True

    def __init__(
        self, cleaning: CleanSettings, resources: Resources, start: int, rebuild: bool
    ) -> None:
        self.settings = {"captioner": cleaning.captioner, "model": cleaning.captioner_model}
        self._cleaning, self._resources = cleaning, resources
        self._start, self._rebuild = start, rebuild

    def can_continue(self, pool: Snapshot) -> bool:
        self._is_new_captioner = pool.step(self.name).settings != self.settings
        return True

    def update(self, writer: Writer) -> None:
        if self._is_new_captioner:
            graph.record_state(writer, self.name, CaptionerState())
            if (count := writer.now.column("recaptions").rows) and not self._rebuild:
                notice(
                    f"The {count:,} captions from earlier captioners stay. To replace them, run "
                    "again with --captioner and --rebuild."
                )
        pool = writer.now
        if self._cleaning.captioner != NO_CAPTIONER:
            waiting = [view.rows[view.awaits_caption] for view in scan(pool, self._start)]
            if any(map(len, waiting)) or self._rebuild:
                self._ask(writer, waiting)
        elif self._rebuild and len(rows := _by_others(pool, NO_CAPTIONER)):
            _link(writer, rows, np.full(len(rows), -1), pool.column("recaptions"))

    def _ask(self, writer: Writer, waiting: list[Ints]) -> None:
        pool, settings, models = writer.now, self._cleaning, self._resources.models
        try:
            captioner = models.captioner(settings, pool.state(self.name, CaptionerState).revision)
        except TailwiseError as error:
            raise TailwiseError(
                f"{error} The pool keeps this --captioner until you name another."
            ) from error
        graph.record_state(writer, self.name, CaptionerState(revision=captioner.revision))
        captioner.forget_failures()
        if isinstance(author := captioner.author(), Failed):
            _tell_failure(sum(map(len, waiting)), settings, author.cause)
            return
        if self._rebuild:
            outdated = View(pool, _by_others(pool, author))
            waiting.append(outdated.rows[outdated.mismatched & outdated.usable])
        task = CaptionTask(pool, settings, captioner.revision, models)
        run, at_once = self._resources.run_models, captioner.at_once
        if is_server(settings.captioner_name):  # its key and its limit stay in this process
            run = local_map
        elif models.gpu_workers:
            at_once = BATCH["cuda"]
        with writer.lending():
            _caption(writer, task, np.sort(np.concatenate(waiting)), at_once, author, run)


class ScoreNewCaptions(Step):
    name = "score_new_captions"
    reads = ("recaptions", "pair_image_vectors")
    writes = {"recaption_scores": KEEP, "recaption_vectors": Erasure(entries=_entries_of)}

    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def update(self, writer: Writer) -> None:
        pool, run = writer.now, self._resources.run_models
        task = partial(_scored, pool, self._resources.models)
        start, stop = pool.column("recaption_scores").rows, pool.column("recaptions").rows
        append_parts(writer, "Scoring new captions", task, start, stop, SCORED_AT_ONCE, run)


def _caption(
    writer: Writer, task: CaptionTask, wanted: Ints, at_once: int, author: str, run: Map
) -> None:
    parts, total = _newest_first(wanted, at_once), len(wanted)
    causes: Counter[str] = Counter()
    done, started = 0, time.monotonic()
    with progress("Recaptioning", total, "samples") as advance:
        for number, (rows, captions, gave_up) in enumerate(run(task, parts)):
            causes.update(c.cause for c in captions if isinstance(c, Failed) and c.cause)
            answered = np.array([isinstance(caption, str) for caption in captions])
            if answered.any():
                _keep(writer, rows[answered], [c for c in captions if isinstance(c, str)], author)
            done += int(answered.sum())
            if gave_up:
                break
            left = (time.monotonic() - started) / len(rows) * (total - len(rows))
            if run is local_map and number == 0 and done and left > WORTH_A_LINE:
                print(
                    f"{total:,} samples need a new caption. By a trial of {len(rows)}, {author} "
                    f"will take about {duration(left)}. --captioner none drops them instead.",
                    file=sys.stderr,
                    flush=True,
                )
            advance(len(rows))
    if done < total:
        _tell_failure(total - done, task.settings, causes.most_common(1)[0][0])


def _tell_failure(count: int, settings: CleanSettings, cause: str) -> None:
    notice(
        f"{counted(count, 'samples are')} still waiting for a new caption: {settings.captioner} "
        f"gave {cause}. The same command tries again; with --captioner none they are dropped."
    )


def _scored(pool: Snapshot, models: Models, span: slice) -> dict[str, Any]:
    rows, captions, _ = stored_table(pool, "recaptions")[span].to_pydict().values()
    pictures = pool.array("pair_image_vectors")[rows]
    vectors, scores = score_captions(pair_encoder(pool, models), pictures, captions)
    scores[[not caption for caption in captions]] = -2  # below any δ
    return {"recaption_vectors": vectors, "recaption_scores": table_of("recaption_scores", scores)}


def _newest_first(rows: Ints, at_once: int) -> Iterator[Ints]:
    """A small trial, then whole parts. Pictures that are always refused hold up no new ones."""
    size = at_once
    while len(rows):
        yield rows[-size:]
        rows, size = rows[:-size], BATCHES_IN_PART * at_once


def _keep(writer: Writer, rows: Ints, captions: list[str], author: str) -> None:
    places = writer.now.column("recaptions").rows + np.arange(len(rows))
    table = table_of("recaptions", rows, captions, [author] * len(rows))
    _link(writer, rows, places, writer.appended("recaptions", table))


def _link(writer: Writer, rows: Ints, places: Ints, recaptions: Column) -> None:
    """Point the rows to these captions. If some had others, what was made from those is stale."""
    column = writer.filled("recaption_places", rows, places)
    if (View(writer.now, rows).recaption_place >= 0).any():
        graph.mark_rewritten(writer, ["recaption_places"])
    writer.commit({"recaptions": recaptions, "recaption_places": column})


def _by_others(pool: Snapshot, author: str) -> Ints:
    """The rows whose generated captions are not this author's."""
    table = stored_table(pool, "recaptions")
    places = np.flatnonzero(pc.not_equal(table["author"], author))
    view = View(pool, np.asarray(table["row"])[places])
    return np.sort(view.rows[view.recaption_place == places])
