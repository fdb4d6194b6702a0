"""What a user's own step is, and calling it on some rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from tailwise.columns.table import Columns
from tailwise.columns.vectors import vectors
from tailwise.columns.view import View
from tailwise.errors import require
from tailwise.graph import Ints
from tailwise.models.loaded import Models
from tailwise.models.settings import batch_size_of
from tailwise.steps import user_columns
from tailwise.steps.user_columns import PICTURE, VECTORS
from tailwise.steps.whole_pictures import whole_pictures
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import spans

PICTURE_BATCH, OTHER_BATCH = 64, 8192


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
        return batch_size_of(self.step, usual)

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
        # The step may fill the same memory again for its next batch.
        return {name: pa.concat_arrays([array]) for name, array in arrays.items()}
