"""The pool's record of its sources: which are known, what in them is new, and what is gone."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailwise import graph
from tailwise.columns import metadata
from tailwise.columns.stored import Mask
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, counted, notice
from tailwise.models.settings import EmbedSettings
from tailwise.remote import is_within, place
from tailwise.sources import splits
from tailwise.sources.discovery import Found, outermost
from tailwise.sources.indexing import Indexed, Job, index
from tailwise.sources.roles import COLUMN, NO_COLUMN
from tailwise.sources.sample import Reading, to_table
from tailwise.sources.settings import FIELDS, Context, ReadSettings
from tailwise.steps.blocklist import NAMING_FIELDS, POSITIONS, Blocklist
from tailwise.steps.classes import Classes
from tailwise.steps.picture_checksums import with_checksums
from tailwise.steps.revisions import Revisions, labelled_sources, metadata_names
from tailwise.store.files import STREAM, write_table
from tailwise.store.schemas import LOOKUPS, MISSING, SAMPLES
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer

SAME_SAMPLES = "holds the same samples as {}, so it is not added again"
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
    def read_with(self) -> ReadSettings:
        return ReadSettings(**json.loads(self.settings))

    @property
    def found(self) -> Found:
        return Found(place(self.path), self.kind)


@dataclass(frozen=True, kw_only=True)
class AddState:
    in_order: bool = True


def recorded(pool: Snapshot) -> ReadSettings:
    return pool.settings("add", ReadSettings)


def is_in_order(pool: Snapshot) -> bool:
    """Whether no quick look has put some of a source's samples before the others."""
    return pool.state("add", AddState).in_order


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


def _pictures(samples: pa.Table) -> list[tuple[Any, ...]]:
    return [tuple(row.values()) for row in samples.select(["key", "length", "stamp"]).to_pylist()]


def _roles_in(layout: str | None) -> dict[str, list[str]] | None:
    return json.loads(layout)["roles"] if layout else None


def _text_columns(roles: dict[str, list[str]] | None) -> tuple[str | None, ...]:
    """The fields to name, for a table to get its captions and labels from the same columns."""
    if roles is None:
        return None, None
    named = (roles.get(role) or [NO_COLUMN] for role in ("captions", "classes"))
    return tuple(own[0].removeprefix(COLUMN) if COLUMN in own[0] else NO_COLUMN for own in named)


class Ledger:
    """Collects new rows, and commits them together with the sources that they came from."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._sources = [Source(**record) for record in writer.now.lookup("sources").to_pylist()]
        self._by_path = {source.path: i for i, source in enumerate(self._sources)}
        self._by_contents = {source.contents: i for i, source in enumerate(self._sources)}
        self._classes = Classes(writer.now.lookup("classes"))
        self._samples: list[pa.Table] = []
        self._revisions = Revisions(writer)
        starts = [s.ranges[0][0] for s in self._sources if s.kind == "table" and s.ranges]
        self._tables_first_pictures = {*_pictures(View(writer.now, starts).samples)}
        self._in_order = is_in_order(writer.now)
        self._blocklist = Blocklist(writer.now)
        self._held_out = {row["path"]: row for row in writer.now.lookup("held_out").to_pylist()}
        self._held_out_changed, self._is_one_source = False, False
        self._field_names = set(metadata.types(writer.now))
        self._settings, self._vectors = recorded(writer.now), EmbedSettings()
        self._changed = self.is_renumbering = False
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
        relabelled = {
            number
            for job in jobs
            if (number := self._by_path.get(str(job.found.path))) is not None
            and job.context.settings.label_field != self._sources[number].read_with.label_field
        }
        self._renumber_if_all_labels_change(relabelled)
        # Only the first must have the fields that were named: sources differ, and typing errs.
        later = [name for name in typed if name not in FIELDS]
        return jobs[:1] + [replace(j, context=replace(j.context, typed=later)) for j in jobs[1:]]

    def _renumber_if_all_labels_change(self, relabelled: set[int]) -> None:
        """The classes are then numbered as in a new pool. That takes one commit for all sources."""
        if not relabelled or self.is_renumbering:
            return
        if relabelled >= labelled_sources(self._writer.now):
            self._classes, self.is_renumbering = Classes(LOOKUPS["classes"].empty_table()), True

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
        before = source.read_with if source.ranges else self._settings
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

    def enter(self, indexed: Indexed, chosen: Mask | None = None) -> None:
        """Take in what is new in a source: all of it, or what is `chosen`."""
        if indexed.readable:
            self._note_held_out(indexed)
        if not indexed.job.found.wanted:
            if str(indexed.job.found.path) not in self._by_path:
                return
            indexed = replace(indexed, fingerprint="")
        number, indexed = self._identify(indexed)
        source, reading = self._sources[number], indexed.reading
        if self.is_renumbering and source.ranges and not indexed.readable:
            raise TailwiseError(f"{source.path} {reading.problem}. No label was changed.")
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
            # Format 1 recorded no layout, and took other classes from the paths.
            is_read_another_way = source.read_with != before.read_with or before.layout is None
            was, now = _text_columns(_roles_in(before.layout)), _text_columns(reading.roles)
            if source.ranges and before.layout and was[1] != now[1] and not self.waiting_rows:
                self._renumber_if_all_labels_change({number})
            is_read_another_way |= was != now
            self._take(number, reading, chosen, is_read_another_way)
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
        own, as_before = self._sources[number], self._as_others_were_read(indexed, number)
        other = self._by_contents.get(as_before.contents, number) if as_before.contents else number
        twin = self._sources[other]
        if own.problem and not own.ranges and own.contents == indexed.contents != "":
            return number, replace(indexed, reading=Reading(to_table([]), own.problem))  # replaced
        if own is twin or twin.contents != as_before.contents:
            return number, indexed
        now = index(self._job(twin.found, {}))
        if now and now.contents != twin.contents:
            notice(f"{twin.path} has moved to {path}.")
            if now.contents == "" and self._held_out.pop(twin.path, None):
                self._held_out_changed = True
        else:
            theirs = metadata_names(self._writer.now, twin.ranges)
            ours = metadata.types_in([metadata.split(as_before.reading.samples)[1]]).keys()
            more = ", ".join(sorted(ours - theirs))
            if not (ours > theirs and twin.ranges and twin.ranges[-1][1] <= self._writer.now.rows):
                problem = SAME_SAMPLES.format(twin.path)
                if more:
                    problem += f". For its columns {more}, use `tailwise attach`"
                return number, replace(indexed, reading=Reading(to_table([]), problem), contents="")
            notice(f"{path} is {twin.path} with {more} added, and takes its place.")
            if indexed.contents != twin.contents:  # or the old file would pass for a new source
                own.contents, own.problem = twin.contents, SAME_SAMPLES.format(path)
        own.path, twin.path = twin.path, own.path
        self._by_path |= {own.path: number, twin.path: other}
        self._changed = True
        return other, indexed

    def _as_others_were_read(self, indexed: Indexed, number: int) -> Indexed:
        """A new table may be a known one with one more column, now taken as captions or labels."""
        job = indexed.job
        if job.found.kind != "table" or self._sources[number].ranges or not indexed.contents:
            return indexed
        if self._tables_first_pictures.isdisjoint(_pictures(indexed.reading.samples[:1])):
            return indexed
        layouts = {s.layout for s in self._sources if s.kind == "table" and s.ranges}
        known = {_text_columns(_roles_in(layout)) for layout in layouts}
        for fields in known - {_text_columns(indexed.reading.roles)}:
            settings = replace(job.context.settings, caption_field=fields[0], label_field=fields[1])
            again = index(Job(job.found, None, replace(job.context, settings=settings, typed=())))
            if again and again.contents and again.contents in self._by_contents:
                return again
        return indexed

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
        return metadata.bounded(samples, self._field_names, NAMING_FIELDS)

    def _take(
        self, number: int, reading: Reading, chosen: Mask | None, is_read_another_way: bool
    ) -> None:
        source, samples = self._sources[number], self._numbered(number, reading)
        new = np.ones(len(samples), bool)
        if source.ranges:
            new = self._revisions.compare(source.path, source.ranges, samples, is_read_another_way)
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
        if not (self._changed or self._revisions.retired or self._held_out_changed):
            return
        writer = self._writer
        with writer.undoing_on_error():
            self._revisions.stage()
            self._commit_rows(writer)
        self._samples, self._revisions, self.waiting_rows = [], Revisions(writer), 0
        self._changed = self._held_out_changed = False

    def _commit_rows(self, writer: Writer) -> None:
        parts = [metadata.split(samples) for samples in self._samples]
        columns = {"samples": writer.now.column("samples")}
        if self.waiting_rows:
            own, fields = zip(*parts, strict=True)
            columns["samples"] = writer.appended(
                "samples", pa.concat_tables([SAMPLES.empty_table(), *own])
            )
            columns["metadata"] = writer.appended("metadata", metadata.stack(fields))
        sources = pa.Table.from_pylist([vars(s) for s in self._sources], LOOKUPS["sources"])
        lookups = {"sources": sources}
        if (classes := self._classes.table()) != writer.now.lookup("classes"):
            lookups["classes"] = classes
        if self._held_out_changed:
            lookups["held_out"] = pa.Table.from_pylist(
                [*self._held_out.values()], LOOKUPS["held_out"]
            )
        files = {name: write_table(writer.root, name, table) for name, table in lookups.items()}
        columns["samples"] = replace(columns["samples"], files=columns["samples"].files | files)
        graph.record_settings(writer, "add", self._settings)
        graph.record_state(writer, "add", AddState(in_order=self._in_order))
        writer.commit(columns | with_checksums(writer, writer.now.with_columns(columns)))
