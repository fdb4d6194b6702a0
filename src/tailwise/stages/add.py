"""Add: index sources, and give each new sample a row."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tailwise.progress import progress
from tailwise.sources.discovery import READERS, Found
from tailwise.sources.sample import Reading, to_table
from tailwise.stages.ledger import Indexed, Ledger
from tailwise.store.writer import Writer
from tailwise.tasks import Map, local_map

COMMIT_ROWS = 2**18
QUICK_LOOK_SOURCES = 64


@dataclass(frozen=True)
class Job:
    """`fingerprint` is the source's when it was last read whole."""

    found: Found
    fingerprint: str | None


def index(job: Job) -> Indexed | None:
    """The task: read one source, unless it is as it was."""
    reader = READERS[job.found.kind]
    try:
        size, fingerprint = reader.survey(job.found.path)
        if fingerprint == job.fingerprint:
            return None
        reading = reader.read(job.found.path)
    except OSError as error:
        problem = f"cannot be read ({error}). Mend that and rerun the same command"
        return Indexed(job.found, Reading(to_table([]), problem), readable=False)
    contents = hashlib.sha256()
    for batch in reading.samples.to_batches():
        contents.update(batch.serialize())
    return Indexed(job.found, reading, size, fingerprint, contents.hexdigest()[:32])


def add(writer: Writer, found: list[Found], limit: int | None, run: Map = local_map) -> None:
    """With `limit`, only that many samples are added, spread evenly over the sources."""
    ledger = Ledger(writer)
    jobs = [Job(source, ledger.fingerprint(source)) for source in ledger.resolve(found)]
    with progress("Indexing", len(jobs), "sources") as advance:

        def read(jobs: list[Job]) -> Iterator[Indexed]:
            for indexed in run(index, jobs):
                if indexed is not None:
                    yield indexed
                advance(1)

        if limit is None:
            results: Iterable[Indexed] = read(jobs)
        else:
            results = _even_sample(read([jobs[i] for i in _spread(len(jobs))]), limit)
        for indexed in results:
            ledger.enter(indexed)
            if ledger.waiting_rows >= COMMIT_ROWS:
                ledger.commit()
        ledger.commit()


def _spread(count: int) -> NDArray[np.int64]:
    """0..count-1 in an order whose every beginning is spread evenly over the whole."""
    return np.argsort(np.arange(count) * (5**0.5 - 1) / 2 % 1, kind="stable")


def _even_sample(results: Iterator[Indexed], limit: int) -> Iterator[Indexed]:
    """Read sources until there are enough of them and of samples, then thin them all alike."""
    sources, samples = [], 0
    for indexed in results:
        sources.append(indexed)
        samples += len(indexed.reading.samples)
        if len(sources) >= QUICK_LOOK_SOURCES and samples >= limit:
            break
    sources.sort(key=lambda indexed: indexed.found.path)
    counts = [len(indexed.reading.samples) for indexed in sources]
    chosen = np.zeros(sum(counts), bool)
    chosen[_spread(len(chosen))[:limit]] = True
    for indexed, mask in zip(sources, np.split(chosen, np.cumsum(counts)[:-1]), strict=False):
        yield replace(indexed, chosen=mask)
