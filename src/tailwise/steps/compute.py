"""Compute: run a user's own step on the rows that lack its values."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise import graph
from tailwise.columns import user
from tailwise.columns.selecting import rows_where
from tailwise.columns.stored import Mask
from tailwise.columns.table import Columns
from tailwise.columns.vectors import stored_column, vectors
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.graph import BLANK
from tailwise.progress import progress
from tailwise.steps import user_columns
from tailwise.steps.resources import Resources
from tailwise.steps.step_settings import settings_of
from tailwise.steps.user_columns import PICTURE, VECTORS
from tailwise.steps.user_step import Computed, ComputeTask, Step
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import spans

BATCHES_IN_PART = 4
SECONDS_BETWEEN_COMMITS = 5.0
TYPES = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.large_string()}


@dataclass(frozen=True, kw_only=True)
class ComputedState:
    """The attributes that the step changes as it runs, such as counters, are no settings."""

    changes_itself: Sequence[str] = ()


class ComputedColumn(graph.Step):
    """The record of one column of a user's step. Its first column does the work of all."""

    always_runs = True  # rows that were dropped or pending may have come back

    def __init__(self, name: str, computation: "Computation", rebuild: bool) -> None:
        self.name, self.writes = user.PREFIX + name, {user.PREFIX + name: BLANK}
        self.reads, self.settings = computation.inputs, computation.settings
        self._computation, self._rebuild = computation, rebuild

    def can_continue(self, pool: Snapshot) -> bool:
        before, name = pool.step(self.name).settings, self.name.removeprefix(user.PREFIX)
        has_values = bool(pool.column(self.name).rows) and not self._rebuild
        require(
            before or not has_values,
            f"The column {name} was attached, and computing it would lose those values. Write "
            "another name, or give rebuild=True.",
        )
        ignored = pool.state(self.name, ComputedState).changes_itself
        differing = [n for n in before | self.settings if before.get(n) != self.settings.get(n)]
        if has_values and (differing := [n for n in differing if n not in ignored]):
            notice(
                f"The column {name} is computed anew, since these have changed: "
                f"{', '.join(differing)}."
            )
        return has_values and not differing

    def update(self, writer: Writer) -> None:
        if self.name == user.PREFIX + self._computation.names[0]:
            self._computation.fill(writer)


class Computation:
    """A user's step, checked against the pool. Afterwards, `counts` says what was done."""

    def __init__(self, pool: Snapshot, step: Step, resources: Resources) -> None:
        _require_step(step)
        self._step, self._resources = step, resources
        self.names = user_columns.checked_names(pool, list(step.writes))
        self._types = {name: _arrow_type(name, type_) for name, type_ in step.writes.items()}
        self.inputs = ("samples", *(own for name in step.reads for own in _inputs(pool, name)))
        require(
            not {user.PREFIX + name for name in self.names} & {*self.inputs},
            "A step cannot read a column that it writes. Give the new column another name.",
        )
        self._own = settings_of(step)
        self.settings = self._own | {
            "class": type(step).__qualname__,
            "reads": str(sorted(step.reads)),
            "writes": str(self._types),
        }
        self.counts = {"computed": 0, "unreadable": 0, "waiting": 0}

    def run(self, writer: Writer, rebuild: bool) -> None:
        graph.run(writer, *(ComputedColumn(name, self, rebuild) for name in self.names))
        if unreadable := self.counts["unreadable"]:
            notice(f"{counted(unreadable, 'samples have')} no readable picture, and so no value.")
        if waiting := self.counts["waiting"]:
            notice(
                f"{counted(waiting, 'samples are')} pending, or without a value of what the step "
                "reads. Curate, attach or compute that, and then run this step again."
            )

    def fill(self, writer: Writer) -> None:
        rows = rows_where(writer.now, self._is_due)
        task = ComputeTask(writer.now, self._step, self._types, self._resources.models)
        parts = [rows[span] for span in spans(0, len(rows), BATCHES_IN_PART * task.batch_size)]
        finished: list[Computed] = []
        last_commit = time.monotonic()
        with writer.lending(), progress("Computing", len(rows), "samples") as advance:
            try:
                for computed in self._resources.run_models(task, parts):
                    finished.append(computed)
                    advance(len(computed.rows))
                    if time.monotonic() > last_commit + SECONDS_BETWEEN_COMMITS:
                        self._commit(writer, finished)
                        last_commit = time.monotonic()
            finally:  # an error in the user's code loses none of the parts before it
                self._note_own_changes(writer)
                self._commit(writer, finished)

    def _note_own_changes(self, writer: Writer) -> None:
        now = settings_of(self._step)
        changed = {name for name in now | self._own if now.get(name) != self._own.get(name)}
        for step in (user.PREFIX + name for name in self.names):
            known = writer.now.state(step, ComputedState).changes_itself
            graph.record_state(
                writer, step, ComputedState(changes_itself=sorted({*changed, *known}))
            )

    def _is_due(self, view: View) -> Mask:
        lacking = ~view.dropped & ~np.all([user.is_done(view, name) for name in self.names], 0)
        ready = np.all([~view.held_back, *(_has(view, name) for name in self.inputs)], 0)
        self.counts["waiting"] += int(np.count_nonzero(lacking & ~ready))
        return np.asarray(lacking & ready)

    def _commit(self, writer: Writer, finished: list[Computed]) -> None:
        if not finished:
            return
        rows, columns = np.concatenate([computed.rows for computed in finished]), {}
        for name, own_name in zip(self.names, self._types, strict=True):
            values = pa.chunked_array([c for one in finished for c in one.values[own_name].chunks])
            columns[user.PREFIX + name] = user_columns.with_values(
                writer, user.PREFIX + name, rows, values
            )
        writer.commit(columns)
        self.counts["computed"] += len(rows)
        self.counts["unreadable"] += sum(computed.unreadable for computed in finished)
        finished.clear()


def _require_step(step: Any) -> None:
    reads, writes = getattr(step, "reads", None), getattr(step, "writes", None)
    require(
        not isinstance(step, type)
        and callable(getattr(step, "compute", None))
        and isinstance(reads, tuple | list)
        and isinstance(writes, Mapping)
        and writes,
        'A step is an object, not a class, with `reads`, as in ("picture", "caption"), `writes`, '
        'as in {"aesthetic": float}, and a method compute(rows).',
    )


def _arrow_type(name: str, type_: Any) -> pa.DataType:
    if isinstance(type_, pa.DataType):
        return user_columns.stored_type(type_)
    require(
        type_ in tuple(TYPES),
        f"The column {name} has the type {type_!r}. Use float, int, bool, str, or a pyarrow type.",
    )
    return TYPES[type_]


def _inputs(pool: Snapshot, name: str) -> tuple[str, ...]:
    if name == PICTURE:
        return ()
    if name in VECTORS:
        vectors(pool, VECTORS[name])
        return stored_column(pool, VECTORS[name]), *(["cleaning"] if name == "text_vector" else [])
    columns = Columns(pool)
    columns.require_usable(name)
    if (column := columns.find(name)).drifts:
        raise TailwiseError(
            f"A step cannot read {name}, whose values change as the pool grows. Use it in a "
            "plan's filter."
        )
    return column.inputs


# For the inputs that a kept row may have yet to get: whether it has them.
HAS_VALUE: dict[str, Callable[[View], Mask]] = {
    "clusters": lambda view: view.numbers("clusters") >= 0,
    "gains": lambda view: view.arrival >= 0,
}
FILLED_IN_ORDER = ("image_vectors", "pair_image_vectors", "caption_vectors", "caption_scores")


def _has(view: View, name: str) -> Mask:
    if name.startswith(user.PREFIX):
        return user.is_done(view, name.removeprefix(user.PREFIX))
    if name in HAS_VALUE:
        return HAS_VALUE[name](view)
    return view.reached(name if name in FILLED_IN_ORDER else "samples")
