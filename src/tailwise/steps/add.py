"""Add: index sources, and give each new sample a row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise import graph
from tailwise.errors import TailwiseError
from tailwise.models.settings import EmbedSettings
from tailwise.progress import progress
from tailwise.sources.discovery import Found
from tailwise.sources.indexing import Indexed, Job, index
from tailwise.steps.held_out import DropHeldOutCopies
from tailwise.steps.ledger import Ledger
from tailwise.store.writer import Writer
from tailwise.tasks import Map, process_map

COMMIT_ROWS = 2**18
QUICK_LOOK_SOURCES = 64


def add(
    writer: Writer,
    found: list[Found],
    limit: int | None,
    run: Map = process_map,
    *,
    typed: dict[str, Any] | None = None,
    vectors: EmbedSettings | None = None,
    drop_missing: bool = True,
) -> None:
    """With `limit`, only that many samples are added, spread evenly over the sources.

    `typed` are the ReadSettings that the user gave. With given `vectors`, samples need no pictures.
    """
    ledger = Ledger(writer)
    jobs = ledger.jobs(found, typed or {}, vectors or EmbedSettings())
    with progress("Indexing", len(jobs), "sources") as advance:

        def read(some: list[Job]) -> Iterator[Indexed]:
            for job, indexed in zip(some, run(index, some), strict=True):
                advance(1)
                if indexed is None:
                    continue
                if indexed.reading.mistaken and job is jobs[0]:  # the rest will be like it
                    raise TailwiseError(f"{job.found.path} {indexed.reading.problem}.")
                yield indexed

        if limit is None:
            for indexed in read(jobs):
                ledger.enter(indexed)
                if ledger.waiting_rows >= COMMIT_ROWS and not ledger.is_renumbering:
                    ledger.commit()
        else:
            wanted = [job for job in jobs if job.found.wanted]
            _enter_sample(ledger, read([wanted[i] for i in _spread(len(wanted))]), limit)
            for indexed in read(jobs[len(wanted) :]):
                ledger.enter(indexed)
    if drop_missing:
        ledger.note_missing()
    ledger.commit()
    graph.run(writer, DropHeldOutCopies())


def _spread(count: int) -> NDArray[np.int64]:
    """0..count-1 in an order whose every beginning is spread evenly over the whole."""
    return np.argsort(np.arange(count) * (5**0.5 - 1) / 2 % 1, kind="stable")


def _enter_sample(ledger: Ledger, results: Iterator[Indexed], limit: int) -> None:
    """Read sources until they are enough and hold over `limit` samples, then thin them alike."""
    sources, count = [], 0
    for indexed in results:
        sources.append(indexed)
        count += indexed.reading.samples["problem"].null_count
        if len(sources) >= QUICK_LOOK_SOURCES and count > limit:
            break
    chosen = np.zeros(count, bool)
    chosen[_spread(count)[:limit]] = True
    for indexed in sorted(sources, key=lambda indexed: str(indexed.job.found.path).split("/")):
        mask = np.array(indexed.reading.samples["problem"].is_null(), bool)
        usable = np.flatnonzero(mask)
        mask[usable], chosen = chosen[: len(usable)], chosen[len(usable) :]
        ledger.enter(indexed, mask if count > limit else None)
