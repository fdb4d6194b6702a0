"""The pool's record of its sources: which are known, what in them is new, and what is gone."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, notice, require
from tailwise.sources.discovery import Found
from tailwise.sources.sample import Reading
from tailwise.stages.classes import Classes
from tailwise.store.files import write_table
from tailwise.store.manifest import Part
from tailwise.store.schemas import SCHEMAS
from tailwise.store.stacked import take
from tailwise.store.writer import Writer


@dataclass(frozen=True)
class Indexed:
    """A source as just read. `contents` is a digest of its samples; `chosen` thins them."""

    found: Found
    reading: Reading
    size: int = 0
    fingerprint: str = ""
    contents: str = ""
    readable: bool = True
    chosen: NDArray[np.bool_] | None = None


@dataclass(kw_only=True)
class Source:
    """A row of the pool's `sources` table."""

    path: str
    kind: str
    size: int = 0
    fingerprint: str = ""
    contents: str = ""
    sampled: bool = False
    problem: str | None = None
    ranges: list[list[int]] = field(default_factory=list)


class Ledger:
    """Collects new rows, and commits them together with the sources that they came from."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._sources = [Source(**record) for record in writer.now.lookup("sources").to_pylist()]
        self._by_path = {source.path: i for i, source in enumerate(self._sources)}
        self._by_contents = {source.contents: i for i, source in enumerate(self._sources)}
        self._classes = Classes(writer.now.lookup("classes"))
        self._samples: list[pa.Table] = []
        self._retired: list[int] = []
        self._entered = self._changed = False
        self.waiting_rows = 0

    def resolve(self, found: list[Found]) -> list[Found]:
        """The sources to read. A folder inside another source stands for that source."""
        folders = {Path(source.path) for source in self._sources if source.kind == "folder"}
        new = {source.path for source in found if source.kind == "folder"} - folders
        for known in folders:
            for outer in new.intersection(known.parents):
                raise TailwiseError(
                    f"{outer} holds {known}, which is already in the pool. Add its other "
                    f"subfolders one by one, or curate {outer} into a new pool."
                )
        folders |= new

        def outermost(source: Found) -> Found:
            around = (parent for parent in reversed(source.path.parents) if parent in folders)
            return replace(source, path=next(around, source.path))

        return list(dict.fromkeys(outermost(s) if s.kind == "folder" else s for s in found))

    def fingerprint(self, found: Found) -> str | None:
        """The source's fingerprint, if all of it is in the pool."""
        if (number := self._by_path.get(str(found.path))) is None:
            return None
        source = self._sources[number]
        return None if source.sampled or source.problem else source.fingerprint

    def enter(self, indexed: Indexed) -> None:
        path, reading = str(indexed.found.path), indexed.reading
        if reading.problem:
            # Where the first source has no pictures, the rest will be like it.
            require(self._entered or not reading.pictureless, f"{path} {reading.problem}.")
            notice(f"{path} {reading.problem}.")
        self._entered = True
        if (number := self._number(indexed)) is None:
            return
        for message in reading.notices:
            notice(message)
        source = self._sources[number]
        source.problem, self._changed = reading.problem, True
        if not indexed.readable:  # perhaps only for now, so its rows stay
            return
        source.size, source.fingerprint = indexed.size, indexed.fingerprint
        source.contents = indexed.contents
        self._by_contents[source.contents] = number

        samples = reading.samples
        labels = self._classes.number(samples["label"], numbered=indexed.found.kind == "tar")
        samples = samples.set_column(samples.schema.get_field_index("label"), "label", labels)
        samples = samples.add_column(
            0, "source", pa.repeat(pa.scalar(number, pa.int32()), len(labels))
        )
        new = self._compare(source, samples) if source.ranges else np.ones(len(samples), bool)
        chosen = new if indexed.chosen is None else new & indexed.chosen
        source.sampled = bool((new & ~chosen).any())
        if count := int(chosen.sum()):
            start = self._writer.now.rows + self.waiting_rows
            source.ranges.append([start, start + count])
            self._samples.append(samples.filter(chosen))
            self.waiting_rows += count

    def _number(self, indexed: Indexed) -> int | None:
        """The source's number: its old one, or the next. None for a copy of another source."""
        path = str(indexed.found.path)
        if path not in self._by_path:
            twin = self._by_contents.get(indexed.contents) if len(indexed.reading.samples) else None
            if twin is None or self._sources[twin].contents != indexed.contents:
                self._sources.append(Source(path=path, kind=indexed.found.kind))
                twin = len(self._sources) - 1
            elif Path(old := self._sources[twin].path).exists():
                notice(f"{path} holds the same samples as {old}, so it is not added again.")
                return None
            else:
                notice(f"{old} has moved to {path}.")
                self._sources[twin].path = path
                del self._by_path[old]
            self._by_path[path] = twin
        return self._by_path[path]

    def _compare(self, source: Source, samples: pa.Table) -> NDArray[np.bool_]:
        """Retire the source's rows that it no longer holds. Return which samples are new."""
        pool = self._writer.now
        rows = np.concatenate([np.arange(*span) for span in source.ranges])
        rows = np.setdiff1d(rows, pool.table("retired")["row"].to_numpy())
        known = dict(zip(_records(take(pool.table("samples"), rows)), rows.tolist(), strict=True))
        new = np.fromiter((known.pop(record, None) is None for record in _records(samples)), bool)
        if known:
            notice(
                f"{source.path} has changed: {len(known):,} of its rows are dropped, and "
                f"{new.sum():,} samples are new or read anew."
            )
        self._retired += known.values()
        return new

    def commit(self) -> None:
        if not self._changed:
            return
        writer, columns = self._writer, {}
        additions = {
            "samples": pa.concat_tables([SCHEMAS["samples"].empty_table(), *self._samples]),
            "retired": pa.table([self._retired], schema=SCHEMAS["retired"]),
        }
        for name, rows in additions.items():
            columns[name] = writer.now.column(name)
            if len(rows):
                part = Part(write_table(writer.root, name, rows), len(rows))
                columns[name] = writer.extended(name, part)
        sources = pa.Table.from_pylist([vars(s) for s in self._sources], SCHEMAS["sources"])
        lookups = {"sources": sources, "classes": self._classes.table()}
        files = {name: write_table(writer.root, name, table) for name, table in lookups.items()}
        writer.commit(columns | {"samples": replace(columns["samples"], files=files)})
        self._samples, self._retired, self.waiting_rows, self._changed = [], [], 0, False


def _records(samples: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Each sample's fields, in a form that can be hashed."""
    for batch in samples.to_batches(2**16):
        fields = batch.to_pydict()
        fields["captions"] = map(tuple, fields["captions"])
        yield from zip(*fields.values(), strict=True)
