"""New captions for the rows whose own do not fit. One that is generated is never lost."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, counted, notice
from tailwise.images.framing import within
from tailwise.models.captions import BATCH, PICTURE_SIDE, Failed
from tailwise.models.loaded import Models
from tailwise.models.settings import NO_CAPTIONER, CleanSettings, is_server
from tailwise.progress import WORTH_A_LINE, duration, progress
from tailwise.sources.picture_bytes import fetch, read_pictures
from tailwise.store.manifest import Column
from tailwise.store.schemas import SCHEMAS
from tailwise.store.snapshot import Snapshot
from tailwise.store.view import View, scan
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map, spans

if TYPE_CHECKING:
    from PIL import Image

BATCHES_IN_PART = 4
CHECK_ROWS = 2**11

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class CaptionTask:
    pool: Snapshot
    settings: CleanSettings
    revision: str | None
    models: Models

    def __call__(self, rows: Rows) -> tuple[Rows, list[str | Failed], bool]:
        """The rows, their captions, and whether the captioner has given up."""
        captioner = self.models.captioner(self.settings, self.revision)
        readers = fetch(read_pictures(View(self.pool, rows)))

        def picture(i: int) -> "Image.Image":
            return within(readers[i](), PICTURE_SIDE)

        captions = captioner([partial(picture, i) for i in range(len(rows))])
        return rows, captions, captioner.has_given_up


def recaption(
    writer: Writer, settings: CleanSettings, models: Models, *, start: int, rebuild: bool, run: Map
) -> None:
    """Another captioner's captions stay in use, unless `rebuild`; then, until they are replaced."""
    column, named = writer.now.column("recaptions"), [settings.captioner, settings.captioner_model]
    if column.made_by.get("captioner") != named:
        _record(writer, captioner=named, revision=None)
        if column.rows and not rebuild:
            notice(
                f"The {column.rows:,} captions from earlier captioners stay. To replace them, run "
                "again with --captioner and --rebuild."
            )
    pool = writer.now
    if settings.captioner == NO_CAPTIONER:
        if rebuild and len(rows := _by_others(pool, NO_CAPTIONER)):
            _link(writer, rows, np.full(len(rows), -1), pool.column("recaptions"))
        return
    waiting = [view.rows[view.awaits_caption] for view in scan(pool, start)]
    if not (total := sum(map(len, waiting))) and not rebuild:
        return
    try:
        captioner = models.captioner(settings, pool.column("recaptions").made_by["revision"])
    except TailwiseError as error:
        raise TailwiseError(
            f"{error} The pool keeps this --captioner until you name another."
        ) from error
    _record(writer, revision=captioner.revision)
    captioner.forget_failures()
    if isinstance(author := captioner.author(), Failed):
        _tell_failure(total, settings, author.cause)
        return
    if rebuild:
        outdated = View(pool, _by_others(pool, author))
        waiting.append(outdated.rows[outdated.misfit & outdated.usable])
    task = CaptionTask(pool, settings, captioner.revision, models)
    asking: Map
    if is_server(settings.captioner):  # its key and its limit stay in this process
        asking, at_once = local_map, captioner.at_once
    else:
        asking, at_once = run, BATCH["cuda"] if models.gpu_workers else captioner.at_once
    _caption(writer, task, np.sort(np.concatenate(waiting)), at_once, author, asking)
    check(writer, models, run)


def _caption(
    writer: Writer, task: CaptionTask, wanted: Rows, at_once: int, author: str, run: Map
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


def check(writer: Writer, models: Models, run: Map) -> None:
    """Score the new captions that the pair encoder has yet to see."""
    pool = writer.now
    if parts := spans(pool.column("refits").rows, pool.column("recaptions").rows, CHECK_ROWS):
        for values in run(partial(_checked, pool, models), parts):
            writer.commit({name: writer.appended(name, value) for name, value in values.items()})


def _checked(pool: Snapshot, models: Models, span: slice) -> dict[str, Any]:
    from tailwise.stages.embed_task import pair_encoder, score_captions  # imports torch

    rows, captions, _ = pool.table("recaptions")[span].to_pydict().values()
    pictures = pool.array("pair_image")[rows]
    vectors, scores = score_captions(pair_encoder(pool, models), pictures, captions)
    scores[[not caption for caption in captions]] = -2  # below any δ
    return {"new_text": vectors, "refits": pa.table([scores], schema=SCHEMAS["refits"])}


def _newest_first(rows: Rows, at_once: int) -> Iterator[Rows]:
    """A small trial, then whole parts. Pictures that are always refused hold up no new ones."""
    size = at_once
    while len(rows):
        yield rows[-size:]
        rows, size = rows[:-size], BATCHES_IN_PART * at_once


def _keep(writer: Writer, rows: Rows, captions: list[str], author: str) -> None:
    places = writer.now.column("recaptions").rows + np.arange(len(rows))
    table = pa.table([rows, captions, [author] * len(rows)], schema=SCHEMAS["recaptions"])
    _link(writer, rows, places, writer.appended("recaptions", table))


def _link(writer: Writer, rows: Rows, places: Rows, recaptions: Column) -> None:
    """Point the rows to these captions. If some had others, what was made from those is stale."""
    if (View(writer.now, rows).recaption_place >= 0).any():
        edition = recaptions.made_by.get("edition", 0) + 1
        recaptions = replace(recaptions, made_by=recaptions.made_by | {"edition": edition})
    writer.commit({"recaptions": recaptions, "clean": writer.filled("clean", rows, places)})


def _by_others(pool: Snapshot, author: str) -> Rows:
    """The rows whose generated captions are not this author's."""
    table = pool.table("recaptions")
    places = np.flatnonzero(pc.not_equal(table["author"], author))
    view = View(pool, np.asarray(table["row"])[places])
    return np.sort(view.rows[view.recaption_place == places])


def _record(writer: Writer, **facts: Any) -> None:
    column = writer.now.column("recaptions")
    writer.commit({"recaptions": replace(column, made_by=column.made_by | facts)})
