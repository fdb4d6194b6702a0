"""Embed without a model: give each row its vector from the user's files."""

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.models.settings import EmbedSettings
from tailwise.progress import progress
from tailwise.sources import vector_files
from tailwise.sources.vector_set import Given
from tailwise.stages import embed
from tailwise.stages.join import in_sources_order, match
from tailwise.store.files import UNPACKED
from tailwise.store.manifest import Column
from tailwise.store.schemas import SCHEMAS
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import overlaid
from tailwise.store.table import tally
from tailwise.store.view import View
from tailwise.store.writer import Writer
from tailwise.tasks import spans

PART_ROWS = 2**16

Ints = NDArray[np.int64]


def join(writer: Writer, settings: EmbedSettings, *, rebuild: bool, same_model: bool) -> None:
    """Rows that found no vector before are tried again whenever the files have changed."""
    pool, column = writer.now, writer.now.column("image")
    require(pool.rows, f"{pool.root} has no samples. Add some with `tailwise add SOURCE`.")
    assert settings.embeddings
    try:
        files = vector_files.find(settings.embeddings, settings.embeddings_array)
    except TailwiseError:
        if column.rows == pool.rows and settings == embed.recorded(pool) and not rebuild:
            return  # the pool has its own copy
        raise
    prints = {str(file.image): file.fingerprint for file in files}
    used = {} if rebuild else column.made_by.get("used", {})
    served = {} if rebuild else column.made_by.get("served", {})
    if (
        column.rows == pool.rows
        and settings == embed.recorded(pool)
        and prints.items() <= used.items()
    ):
        return
    given = Given.of(in_sources_order(pool, files), pool.root / UNPACKED)  # which the writer clears
    given.scratch.mkdir(exist_ok=True)
    identity = {"given": files[0].image.member, "width": given.width}
    made_by = {
        "settings": asdict(settings),
        "identity": identity,
        "revision": None,
        "used": used,
        "served": served,
    }
    columns = embed.adopt(pool, "image", made_by, rebuild, anew=rebuild)
    if "pictures" in columns and (embed.has_given_texts(pool) or not pool.column("fits").made_by):
        texts = {"settings": {}, "identity": identity, "given": True} if given.has_texts else {}
        columns |= dict.fromkeys(embed.FOLLOWERS["fits"], Column()) | {
            "fits": Column(made_by=texts)
        }
    rows, entries = match(pool.with_columns(columns), given, same_model)
    writer.commit(columns)
    _store(writer, given, rows, entries)
    sources = pc.unique(View(pool, rows[entries >= 0]).samples["source"]).to_pylist()
    sources = sorted({*sources, *served.get(settings.embeddings, ())})
    made_by |= {"used": used | prints, "served": served | {settings.embeddings: sources}}
    writer.commit({"image": replace(writer.now.column("image"), made_by=made_by)})


def _store(writer: Writer, given: Given, rows: Ints, entries: Ints) -> None:
    done, faults = writer.now.column("image").rows, Counter[str]()
    late = (rows < done) & (entries >= 0)
    if late.any():
        values = _values(writer.now, given, rows[late], entries[late])

        def changed(name: str) -> Column:
            if isinstance(new := values[name], pa.Table):
                return writer.changed(
                    name, rows[late], lambda old, at, i: overlaid(old, at, new.take(i))
                )
            return writer.filled(name, rows[late], new)

        stale = {name: writer.now.column(name).emptied() for name in embed.FOLLOWERS["image"]}
        writer.commit(stale | {name: changed(name) for name in values})
    by_row = np.full(writer.now.rows - done, -1)
    by_row[rows[rows >= done] - done] = entries[rows >= done]
    example: dict[str, int] = {}
    with progress("Joining", writer.now.rows, "samples", done) as advance:
        for span in spans(done, writer.now.rows, PART_ROWS):
            own = np.arange(span.start, span.stop)
            values = _values(writer.now, given, own, by_row[own - done])
            writer.commit({name: writer.appended(name, new) for name, new in values.items()})
            problems = values["pictures"]["problem"]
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
        "image": images.astype("e"),
        "pictures": pa.table([problems], schema=SCHEMAS["pictures"]),
    }
    if not embed.has_given_texts(pool):
        return values
    texts = given.unit(entries, "text")[0] if given.has_texts else np.zeros_like(images)
    captions = view.samples["captions"].combine_chunks()
    scored = texts.any(1) & images.any(1)
    scores = pa.array(np.einsum("ij,ij->i", images, texts), mask=~scored)
    ends = np.asarray(captions.offsets)
    each = pa.ListArray.from_arrays(ends - ends[0], scores.take(pc.list_parent_indices(captions)))
    fits = pa.table([scores, each, pa.nulls(len(rows))], schema=SCHEMAS["fits"])
    return values | {"pair_text": texts.astype("e"), "fits": fits}
