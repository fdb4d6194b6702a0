"""The scheduler: what is left for a step to do, what is stale, and what a withdrawal erases.

`columns/inputs.py` has the rule that it goes by. Resuming and growing are one thing here: a step
whose inputs have only grown is asked to go on.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.columns import inputs
from tailwise.store.manifest import Column, Manifest, StepRecord
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import overlaid
from tailwise.store.writer import Writer

Ints = NDArray[np.int64]


def blanked(part: Any, entries: Ints) -> Any:
    """With nulls at these entries of a table, or zeros at those of an array."""
    if isinstance(part, pa.Table):
        nulls = [pa.nulls(len(entries), field.type) for field in part.schema]
        return overlaid(part, entries, pa.table(nulls, schema=part.schema))
    array = part.copy()
    array[entries] = 0
    return array


@dataclass(frozen=True, kw_only=True)
class Erasure:
    """How a withdrawal erases rows from a column. By default it blanks them and drops the files.

    `part` gives a part without some of its entries, and is None where those say nothing about a
    sample. `entries` finds the rows' entries, for a column that has an order of its own.
    """

    part: Callable[[Any, Ints], Any] | None = blanked
    entries: Callable[[Snapshot, Ints], Ints] = lambda pool, rows: rows
    files: Callable[[Writer, Column, Ints], dict[str, str]] = lambda writer, column, rows: {}


BLANK, KEEP = Erasure(), Erasure(part=None)


class Step:
    """Work that fills the columns `writes` from those that it `reads`.

    `settings` is a dataclass, which the pool records. A step that `always_runs` has inputs outside
    the pool, such as a server or files, and finds out for itself whether there is work.
    """

    name: str
    reads: tuple[str, ...] = ()
    writes: Mapping[str, Erasure] = {}
    settings: Any = None
    always_runs: bool = False

    def can_continue(self, pool: Snapshot) -> bool:
        """Whether its stored values still hold, given that none of its inputs was rewritten."""
        return pool.step(self.name).settings == as_record(self.settings)

    def prepare(self, writer: Writer) -> None:
        """Record any state that other steps of the same run need for their `update`."""

    def update(self, writer: Writer) -> None:
        """Compute and commit the values that are missing."""


def run(writer: Writer, *steps: Step) -> None:
    """Bring these steps' columns up to date.

    The records are only staged. So a step that fails before its first commit changes nothing, and
    one that has little to do costs no commit of its own.
    """
    with writer.undoing_on_error():
        due = [step for step in steps if _has_work(writer.now, step)]
        for step in due:
            _begin(writer, step)
        for step in due:
            step.update(writer)
        for step in due:
            read = inputs.versions(writer.now, step.reads)
            _change_record(writer, step.name, inputs=read, finished=True)


def is_current(pool: Snapshot, step: str) -> bool:
    record = pool.step(step)
    return record.finished and not inputs.changed(pool, record.inputs)


def _has_work(pool: Snapshot, step: Step) -> bool:
    record = pool.step(step.name)
    is_same = record.settings == as_record(step.settings) and {*record.inputs} == {*step.reads}
    return step.always_runs or not (is_same and is_current(pool, step.name))


def _begin(writer: Writer, step: Step) -> None:
    pool, record = writer.now, writer.now.step(step.name)
    can_continue = step.can_continue(pool) and step.name in pool.manifest.steps
    if not can_continue or inputs.is_stale(pool, record.inputs):
        writer.stage(_cleared(pool.manifest, step.name, {*record.writes, *step.writes}))
    _change_record(
        writer,
        step.name,
        settings=as_record(step.settings),
        inputs=inputs.versions(writer.now, step.reads),
        writes=tuple(step.writes),
        finished=False,
    )
    step.prepare(writer)


def as_record(values: Any) -> dict[str, Any]:
    return values if isinstance(values, dict) else asdict(values) if values else {}


def record_state(writer: Writer, step: str, state: Any) -> None:
    """It is committed with the next columns."""
    _change_record(writer, step, state=as_record(state))


def record_settings(writer: Writer, step: str, settings: Any) -> None:
    _change_record(writer, step, settings=as_record(settings))


def _change_record(writer: Writer, step: str, **fields: Any) -> None:
    manifest, record = writer.now.manifest, replace(writer.now.step(step), **fields)
    writer.stage(replace(manifest, steps=manifest.steps | {step: record}))


def mark_rewritten(writer: Writer, columns: Iterable[str]) -> None:
    """Say that the next commit replaces values of these columns. What was made from them goes."""
    writer.stage(_rewritten(writer.now.manifest, set(columns)))


def remove(writer: Writer, step: str) -> None:
    """Delete a step's record and its columns, with the next commit."""
    if step in writer.now.manifest.steps:
        manifest = _cleared(writer.now.manifest, step, set(writer.now.step(step).writes))
        others = {name: record for name, record in manifest.steps.items() if name != step}
        writer.stage(replace(manifest, steps=others))


def _cleared(manifest: Manifest, step: str, columns: set[str]) -> Manifest:
    """The step keeps only its settings."""
    record = StepRecord(settings=manifest.steps.get(step, StepRecord()).settings)
    others = {name: column for name, column in manifest.columns.items() if name not in columns}
    manifest = replace(manifest, columns=others, steps=manifest.steps | {step: record})
    return _rewritten(manifest, columns)


def _rewritten(manifest: Manifest, columns: set[str]) -> Manifest:
    risen = {name: manifest.generations.get(name, 0) + 1 for name in sorted(columns)}
    manifest = replace(manifest, generations=manifest.generations | risen)
    for step in list(manifest.steps):
        if columns & (record := manifest.steps[step]).inputs.keys():
            manifest = _cleared(manifest, step, set(record.writes))
    return manifest


class Eraser:
    """Erases rows from columns. One that has no declared erasure is blanked, so none escapes.

    A part that the pool and its plans share is written again once, and they share the new one too.
    """

    def __init__(self, writer: Writer, rows: Ints, erasures: Mapping[str, Erasure]) -> None:
        self._writer, self._rows, self._erasures = writer, rows, erasures
        self._new_files: dict[tuple[str, str], str] = {}

    def erased(self, manifest: Manifest) -> Manifest:
        """The pool's own manifest, or the one that a plan pins."""
        if not len(self._rows):
            return manifest
        pool = self._writer.now.after(manifest)
        columns = {name: self._column(pool, name) for name in manifest.columns}
        return replace(manifest, columns=columns)

    def _column(self, pool: Snapshot, name: str) -> Column:
        column, erasure = pool.column(name), self._erasures.get(name, BLANK)
        if column.files:
            column = replace(column, files=erasure.files(self._writer, column, self._rows))
        if (erase := erasure.part) is None:
            return column
        entries, parts, start = erasure.entries(pool, self._rows), [], 0
        for part in column.parts:
            if (name, part.file) not in self._new_files:
                own = entries[slice(*np.searchsorted(entries, [start, start + part.rows]))] - start
                new = self._writer.changed(
                    name, own, lambda old, local, _: erase(old, local), Column(parts=(part,))
                )
                self._new_files[name, part.file] = new.parts[0].file
            parts.append(replace(part, file=self._new_files[name, part.file]))
            start += part.rows
        return replace(column, parts=tuple(parts))


def keeping_files(writer: Writer, column: Column, rows: Ints) -> dict[str, str]:
    return column.files
