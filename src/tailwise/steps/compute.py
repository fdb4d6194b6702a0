"""Compute: run a user's own step on the rows that lack its values."""

import inspect
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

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
from tailwise.graph import BLANK, Ints
from tailwise.models.loaded import Models
from tailwise.progress import progress
from tailwise.steps import user_columns
from tailwise.steps.resources import Resources
from tailwise.steps.user_columns import PICTURE, VECTORS
from tailwise.steps.whole_pictures import whole_pictures
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.tasks import spans

PICTURE_BATCH, OTHER_BATCH, BATCHES_IN_PART = 64, 8192, 4
SECONDS_BETWEEN_COMMITS = 5.0
TYPES = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.large_string()}


class Rows:
    """A batch for a step. `rows[name]` gives what the step reads, with one value for each row.

    That is a list of PIL images for "picture", a float32 array for vectors, and a pyarrow array
    for any other column. `numbers` are the pool rows, and `device` is where a model should run.
    """

    def __init__(self, numbers: Ints, values: dict[str, Any], device: str | None) -> None:
        self.numbers, self._values, self._device = numbers, values, device

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, name: str) -> Any:
        require(name in self._values, f"The step asks for rows[{name!r}]. Add that to its `reads`.")
        return self._values[name]

    @property
    def device(self) -> str:
        from tailwise.devices import pick_device  # torch takes over a second

        return str(pick_device(self._device))


class Step(Protocol):
    """A user's own columns. `writes` has each one's type: float, int, bool, str, or pyarrow's.

    It may also have `settings`, a `batch_size`, and a `picture_size`, as an `Encoder` may.
    """

    @property
    def reads(self) -> Sequence[str]: ...

    @property
    def writes(self) -> Mapping[str, Any]: ...

    def compute(self, rows: Rows, /) -> Mapping[str, Any]:
        """For each column that it writes, one value for each row."""


class Computed(NamedTuple):
    """`rows` have got values. Among them, `unreadable` have none, for want of their pictures."""

    rows: Ints
    values: dict[str, pa.Array]
    unreadable: int


@dataclass(frozen=True)
class ComputeTask:
    pool: Snapshot
    step: Step
    types: dict[str, pa.DataType]  # by the names that the step uses
    models: Models

    @cached_property
    def batch_size(self) -> int:
        usual = PICTURE_BATCH if PICTURE in self.step.reads else OTHER_BATCH
        return int(getattr(self.step, "batch_size", usual))

    def __call__(self, rows: Ints) -> Computed:
        places, results = list(range(len(rows))), []
        batches: Any = (dict.fromkeys(places[s]) for s in spans(0, len(rows), self.batch_size))
        if PICTURE in self.step.reads:
            size = getattr(self.step, "picture_size", None)
            decoded = whole_pictures(View(self.pool, rows), places, self.batch_size, size)
            batches = (pictures for pictures, _ in decoded)
        order = np.full(len(rows), -1)
        for batch in filter(None, batches):
            order[list(batch)] = np.count_nonzero(order >= 0) + np.arange(len(batch))
            results.append(self._computed(rows[list(batch)], list(batch.values())))
        picks = pa.array(order, mask=order < 0)
        values = {
            name: pa.chunked_array([own[name] for own in results], type_).take(picks)
            for name, type_ in self.types.items()
        }
        return Computed(rows, values, picks.null_count)

    def _computed(self, rows: Ints, pictures: list[Any]) -> dict[str, pa.Array]:
        view, columns, given = View(self.pool, rows), Columns(self.pool), dict[str, Any]()
        for name in self.step.reads:
            if name == PICTURE:
                given[name] = pictures
            elif name in VECTORS:
                given[name] = vectors(self.pool, VECTORS[name])[rows].astype(np.float32)
            else:
                given[name] = pa.chunked_array(columns.read(view, name)).combine_chunks()
        result = self.step.compute(Rows(rows, given, self.models.device))
        about = f"{type(self.step).__name__}.compute"
        require(
            isinstance(result, Mapping) and result.keys() == self.types.keys(),
            f"{about} must return a dictionary with the keys of its `writes`: {[*self.types]}.",
        )
        arrays = {n: user_columns.as_arrow(n, result[n], own) for n, own in self.types.items()}
        for name, array in arrays.items():
            require(
                len(array) == len(rows),
                f"{about} gave {len(array):,} values of {name} for {len(rows):,} rows. Give one "
                "for each, with None where there is none.",
            )
        return arrays


class ComputedColumn(graph.Step):
    """The record of one column of a user's step. Its first column does the work of all."""

    always_runs = True  # rows that were dropped or pending may have come back

    def __init__(self, name: str, computation: "Computation", rebuild: bool) -> None:
        self.name, self.writes = user.PREFIX + name, {user.PREFIX + name: BLANK}
        self.reads, self.settings = computation.inputs, computation.settings
        self._computation, self._rebuild = computation, rebuild

    def can_continue(self, pool: Snapshot) -> bool:
        before = pool.step(self.name).settings
        if pool.column(self.name).rows and before != self.settings and not self._rebuild:
            differing = [n for n in before | self.settings if before.get(n) != self.settings.get(n)]
            notice(
                f"The column {self.name.removeprefix(user.PREFIX)} is computed anew, since these "
                f"have changed: {', '.join(differing)}."
            )
        return before == self.settings and not self._rebuild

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
        self.settings = {"class": type(step).__qualname__, "reads": sorted(step.reads)}
        self.settings |= {"writes": str(self._types), **_settings_of(step)}
        self.counts = {"computed": 0, "unreadable": 0, "waiting": 0}

    def run(self, writer: Writer, rebuild: bool) -> None:
        graph.run(writer, *(ComputedColumn(name, self, rebuild) for name in self.names))
        if unreadable := self.counts["unreadable"]:
            notice(f"{counted(unreadable, 'samples have')} no readable picture, and so no value.")
        if waiting := self.counts["waiting"]:
            notice(
                f"{counted(waiting, 'samples are')} pending, or without a value of what the step "
                "reads. Run `tailwise curate`, and then this step again."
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
                self._commit(writer, finished)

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
        return pa.large_string() if type_ == pa.string() else type_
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


def _settings_of(step: Any) -> dict[str, Any]:
    """Its `settings`, or else those of its attributes that are plain values."""
    if (settings := getattr(step, "settings", None)) is not None:
        named = asdict(settings) if is_dataclass(settings) else dict(settings)  # type: ignore[arg-type]
        return {str(name): repr(value) for name, value in named.items()}
    ignored = ("reads", "writes", "batch_size")
    return {
        name: repr(value)
        for name in dir(step)
        if not (name.startswith("_") or name in ignored)
        and _is_plain(value := inspect.getattr_static(step, name))
    }


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | os.PathLike)
