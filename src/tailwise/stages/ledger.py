"""The pool's record of its sources: which are known, what in them is new, and what is gone."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.errors import TailwiseError, counted, notice
from tailwise.models.settings import EmbedSettings
from tailwise.remote import is_within, place
from tailwise.sources import splits
from tailwise.sources.discovery import Found, outermost
from tailwise.sources.indexing import Indexed, Job, index
from tailwise.sources.sample import Reading, to_table
from tailwise.sources.settings import FIELDS, Context, ReadSettings
from tailwise.stages.blocklist import NAMING_FIELDS, POSITIONS, Blocklist
from tailwise.stages.classes import Classes
from tailwise.stages.own_pictures import with_checksums
from tailwise.store import fields
from tailwise.store.files import STREAM, write_table
from tailwise.store.schemas import MISSING, SCHEMAS
from tailwise.store.snapshot import Snapshot
from tailwise.store.view import SOURCE_MISSING, View
from tailwise.store.writer import Writer

ROLES = ("pictures", "captions", "classes", "splits")


@dataclass(kw_only=True)
class Source:
    """A row of the pool's `sources` table."""

    path: str
    kind: str
    root: str | None = None
    settings: str = "{}"
    size: int = 0
    fingerprint: str = ""
    contents: str = ""
    sampled: bool = False
    problem: str | None = None
    ranges: list[list[int]] = field(default_factory=list)
    layout: str | None = None

    @property
    def place(self) -> str:
        """Where its pictures lie."""
        return self.root or self.path

    @property
    def found(self) -> Found:
        return Found(place(self.path), self.kind)


def recorded(pool: Snapshot) -> ReadSettings:
    return ReadSettings(**pool.column("samples").made_by.get("settings", {}))


def is_in_order(pool: Snapshot) -> bool:
    """Whether no quick look has put some of a source's samples before the others."""
    return bool(pool.column("samples").made_by.get("in order", True))


def roles(pool: Snapshot) -> dict[str, list[str]]:
    """What was taken as the pictures, captions, classes and splits, over all the sources."""
    found: dict[str, dict[str, None]] = {role: {} for role in ROLES}
    sources = pool.lookup("sources")
    for layout in pc.unique(sources["layout"].drop_null()).to_pylist():
        for role, names in json.loads(layout)["roles"].items():
            found[role] |= dict.fromkeys(names)
    if left_out := set(pool.lookup("held_out")["path"].to_pylist()) - set(
        sources["path"].filter(pc.not_equal(sources["contents"], "")).to_pylist()
    ):
        found["splits"][f"{counted(len(left_out), 'held-out sources')} (left out)"] = None
    return {role: list(names) for role, names in found.items()}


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
        self._read_again: list[tuple[NDArray[np.int64], pa.Table]] = []  # rows, and their fields
        self._in_order = is_in_order(writer.now)
        self._blocklist = Blocklist(writer.now)
        self._held_out = {row["path"]: row for row in writer.now.lookup("held_out").to_pylist()}
        self._held_out_changed, self._is_one_source = False, False
        self._field_names = set(fields.types(writer.now))
        self._settings, self._vectors = recorded(writer.now), EmbedSettings()
        self._changed = False
        self.waiting_rows = 0

    def jobs(self, found: list[Found], typed: dict[str, Any], vectors: EmbedSettings) -> list[Job]:
        """What to read: the sources named, and any that were missing and are back."""
        with_rows = {source.path for source in self._sources if source.ranges}
        # Rows of another split leave the pool only when the user has just chosen the split.
        left_out = [
            source
            for source in found
            if not source.wanted
            and ("split" in typed if str(source.path) in with_rows else source.guarded)
        ]
        self._is_one_source = len(found) == 1
        found = [source for source in found if source.wanted]
        folders = {place(s.path) for s in self._sources if s.kind == "folder" and s.ranges}
        lost = [s for s in self._sources if s.problem == MISSING and s.kind != STREAM]
        back = dict.fromkeys(source.found for source in lost if self._is_there(source))
        wanted = dict.fromkeys(
            [*outermost(found, {f for f in folders if f.exists()}), *back, *left_out]
        )
        self._settings, self._vectors = replace(self._settings, **typed), vectors
        unnamed = back.keys() - set(found)
        jobs = [self._job(source, {} if source in unnamed else typed) for source in wanted]
        # Only the first must have the fields that were named: sources differ, and typing errs.
        later = [name for name in typed if name not in FIELDS]
        return jobs[:1] + [replace(j, context=replace(j.context, typed=later)) for j in jobs[1:]]

    def _job(self, found: Found, typed: dict[str, Any]) -> Job:
        """A known source is read as before, and a new one as the pool's last were."""
        last_names = f"{found.path.parent.name}/{found.path.name}"
        context = Context(
            settings=self._settings,
            typed=list(typed),
            bare=bool(self._vectors.embeddings),
            array=self._vectors.embeddings_array,
            pool=self._writer.root,
            stands_alone=self._is_one_source or splits.is_held_out(splits.of_file(last_names)),
        )
        if (number := self._by_path.get(str(found.path))) is None:
            known = {} if found.wanted else self._held_out.get(str(found.path), {})
            return Job(found, known.get("fingerprint"), context)
        source = self._sources[number]
        before = ReadSettings(**json.loads(source.settings)) if source.ranges else self._settings
        context = replace(context, settings=replace(before, **typed), root=source.root)
        whole = (
            found.wanted and context.settings == before and not (source.sampled or source.problem)
        )
        # Format 1 recorded no layout, and may have missed splits. Its sources are read once more.
        whole &= source.layout is not None and self._is_there(source)
        return Job(found, source.fingerprint if whole else None, context)

    def _is_there(self, source: Source) -> bool:
        """Whether its pictures are. Rows that have none need nothing of their source."""
        bare = source.kind in ("table", "vectors") and not source.root
        return bare or place(self._writer.now.place(source.place)).exists()

    def enter(self, indexed: Indexed, chosen: NDArray[np.bool_] | None = None) -> None:
        """Take in what is new in a source: all of it, or what is `chosen`."""
        if indexed.readable:
            self._note_held_out(indexed)
        if not indexed.job.found.wanted:
            if str(indexed.job.found.path) not in self._by_path:
                return
            indexed = replace(indexed, fingerprint="")
        number, indexed = self._identify(indexed)
        source, reading = self._sources[number], indexed.reading
        for message in reading.notices:
            notice(message)
        if reading.problem:
            notice(f"{source.path} {reading.problem}.")
        before = replace(source)
        source.problem = reading.problem
        if indexed.readable:  # otherwise its rows stay, since that may pass
            source.size, source.fingerprint = indexed.size, indexed.fingerprint
            source.contents, source.root = indexed.contents, reading.root or source.root
            source.settings = json.dumps(asdict(indexed.job.context.settings))
            layout = {"roles": reading.roles, POSITIONS: reading.keys_are_positions}
            source.layout = json.dumps(layout)
            self._note_overlap(source, before)
            self._by_contents[source.contents] = number
            self._take(number, reading, chosen)
        self._changed |= source != before

    def _note_held_out(self, indexed: Indexed) -> None:
        path, pictures = str(indexed.job.found.path), sorted(indexed.reading.held_out)
        before = self._held_out.pop(path, None)
        if pictures:
            stamps, checksums = map(list, zip(*pictures, strict=True))
            record = {"path": path, "fingerprint": indexed.fingerprint}
            self._held_out[path] = record | {"stamps": stamps, "checksums": checksums}
        self._held_out_changed |= self._held_out.get(path) != before

    def _note_overlap(self, source: Source, before: Source) -> None:
        if source.root and source.root != before.root:
            for other in (s.path for s in self._sources if s.kind == "folder" and s.ranges):
                if is_within(source.root, other) or is_within(other, source.root):
                    notice(
                        f"{source.path} may name pictures that the pool has from {other}. Those "
                        "would be in it twice: use a new pool, or --duplicates drop."
                    )

    def enter_pushed(self, reading: Reading) -> None:
        """Take in samples whose pictures were written to the pool's own folder `STREAM`."""
        if self._by_path.setdefault(STREAM, len(self._sources)) == len(self._sources):
            self._sources.append(Source(path=STREAM, kind=STREAM))
        number = self._by_path[STREAM]
        self._append(self._sources[number], self._numbered(number, reading))
        self._changed = True

    def _identify(self, indexed: Indexed) -> tuple[int, Indexed]:
        """The number of the source that this is, and what it adds: nothing, if it is a copy."""
        path = str(indexed.job.found.path)
        number = self._by_path.setdefault(path, len(self._sources))
        if number == len(self._sources):
            self._sources.append(Source(path=path, kind=indexed.job.found.kind))
        other = self._by_contents.get(indexed.contents, number) if indexed.contents else number
        own, twin = self._sources[number], self._sources[other]
        if own is twin or twin.contents != indexed.contents:
            return number, indexed
        now = index(self._job(twin.found, {}))
        if now is None or now.contents == twin.contents:
            problem = f"holds the same samples as {twin.path}, so it is not added again"
            return number, replace(indexed, reading=Reading(to_table([]), problem), contents="")
        notice(f"{twin.path} has moved to {path}.")
        if now.contents == "" and self._held_out.pop(twin.path, None):
            self._held_out_changed = True
        own.path, twin.path = twin.path, own.path
        self._by_path |= {own.path: number, twin.path: other}
        self._changed = True
        return other, indexed

    def _numbered(self, number: int, reading: Reading) -> pa.Table:
        """The samples with their source's and classes' numbers, and withdrawn ones erased."""
        samples = reading.samples
        labels = self._classes.number(
            samples["label"], numbered=reading.numbered, listed=reading.classes
        )
        samples = samples.set_column(samples.schema.get_field_index("label"), "label", labels)
        samples = samples.add_column(0, "source", pa.array(np.full(len(samples), number, np.int32)))
        source = self._sources[number]
        if reading.keys_are_positions:
            self._blocklist.positional_sources.add(number)
        samples = self._blocklist.applied(
            samples, source.path, self._writer.now.place(source.place)
        )
        return fields.bounded(samples, self._field_names, NAMING_FIELDS)

    def _take(self, number: int, reading: Reading, chosen: NDArray[np.bool_] | None) -> None:
        source, samples = self._sources[number], self._numbered(number, reading)
        new = self._compare(source, samples) if source.ranges else np.ones(len(samples), bool)
        taken = new if chosen is None or not len(new) else new & chosen
        source.sampled = bool((new & ~taken).any())
        self._in_order &= not source.sampled
        if taken.any():
            self._append(source, samples.filter(taken))

    def _append(self, source: Source, samples: pa.Table) -> None:
        start = self._writer.now.rows + self.waiting_rows
        ranges, stop = list(source.ranges), start + len(samples)
        if ranges and ranges[-1][1] == start:
            start, _ = ranges.pop()
        source.ranges = [*ranges, [start, stop]]
        self._samples.append(samples)
        self.waiting_rows += len(samples)

    def _compare(self, source: Source, samples: pa.Table) -> NDArray[np.bool_]:
        """Retire the source's rows that it no longer holds. Return which samples are new."""
        view = View(self._writer.now, np.concatenate([np.arange(*span) for span in source.ranges]))
        # A row that the encoder passed over while its source was missing needs a new one.
        passed_over = np.asarray(pc.equal(view.picture_problem, SOURCE_MISSING).fill_null(False))
        live = View(view.pool, view.rows[~view.retired & ~passed_over])
        known = dict(zip(_records(live.samples), live.rows.tolist(), strict=True))
        own, further = fields.split(samples)
        rows = np.fromiter((known.pop(record, -1) for record in _records(own)), np.int64)
        new = rows < 0
        self._read_again.append((rows[~new], further.filter(~new)))
        if known:
            notice(
                f"{source.path} has changed: {len(known):,} of its rows are dropped, and "
                f"{counted(new.sum(), 'samples are')} new or read anew."
            )
        self._retired += [*known.values(), *view.rows[~view.retired & passed_over].tolist()]
        return new

    def note_missing(self) -> None:
        """Drop the rows of sources that are gone, until they are back or found elsewhere."""
        gone = [source for source in self._sources if not self._is_there(source)]
        if gone and len(gone) == len(self._sources):
            raise TailwiseError(
                f"None of the pool's sources is there, such as {gone[0].place}. "
                "Mount them, or say where they went with `tailwise relocate`."
            )
        if lost := [source for source in gone if source.ranges and source.problem != MISSING]:
            more = f", and so are {len(lost) - 1:,} other sources" if len(lost) > 1 else ""
            notice(
                f"{lost[0].place} is missing{more}. Their rows are dropped until they are back, "
                "or added at their new place."
            )
        for source in gone:
            self._changed |= source.problem != MISSING
            source.problem, source.sampled = MISSING, False

    def commit(self) -> None:
        if not (self._changed or self._retired or self._held_out_changed):
            return
        writer, columns = self._writer, {}
        self._refresh_fields()
        parts = [fields.split(samples) for samples in self._samples]
        additions = {
            "samples": pa.concat_tables([SCHEMAS["samples"].empty_table(), *(p[0] for p in parts)]),
            "fields": fields.stack(part[1] for part in parts),
            "retired": pa.table([self._retired], schema=SCHEMAS["retired"]),
        }
        for name, rows in additions.items():
            columns[name] = writer.now.column(name)
            if len(rows):
                columns[name] = writer.appended(name, rows)
        sources = pa.Table.from_pylist([vars(s) for s in self._sources], SCHEMAS["sources"])
        lookups = {"sources": sources, "classes": self._classes.table()}
        if self._held_out_changed:
            lookups["held_out"] = pa.Table.from_pylist(
                [*self._held_out.values()], SCHEMAS["held_out"]
            )
        files = {name: write_table(writer.root, name, table) for name, table in lookups.items()}
        made_by = {"settings": asdict(self._settings), "in order": self._in_order}
        samples = columns["samples"]
        columns["samples"] = replace(samples, files=samples.files | files, made_by=made_by)
        writer.commit(columns | with_checksums(writer, writer.now.with_columns(columns)))
        self._samples, self._retired, self.waiting_rows = [], [], 0
        self._changed = self._held_out_changed = False

    def _refresh_fields(self) -> None:
        """A sample whose JSON alone has changed keeps its row and its vectors."""
        writer = self._writer
        if lacking := writer.now.rows - writer.now.column("fields").rows:
            writer.commit({"fields": writer.appended("fields", fields.blank(lacking))})
        if self._read_again:
            rows, tables = zip(*self._read_again, strict=True)
            new = fields.stack(tables)
            column = writer.changed(
                "fields",
                np.concatenate(rows),
                lambda old, local, places: fields.replaced(old, local, new.take(places)),
            )
            writer.commit({"fields": column})
        self._read_again = []


def _records(samples: pa.Table) -> Iterator[tuple[Any, ...]]:
    """Each sample's fields, in a form that can be hashed."""
    for batch in samples.to_batches(2**16):
        columns = batch.to_pydict()
        columns["captions"] = map(tuple, columns["captions"])
        yield from zip(*columns.values(), strict=True)
