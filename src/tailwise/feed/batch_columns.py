"""The columns that a Loader gives beside each batch's pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from tailwise.columns.stored import Values
from tailwise.columns.table import PINNED, Columns
from tailwise.columns.view import View
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan


class BatchColumns:
    """Captions and labels are the plan's own. Other values are the pool's as the job starts."""

    def __init__(self, plan: SavedPlan, names: Sequence[str]) -> None:
        self._plan, self._names = plan, [names] if isinstance(names, str) else list(names)
        self._pool: Snapshot = plan.pool
        self._columns = Columns(self._pool)
        for name in self._names:
            self._columns.require_usable(name)
        self(np.zeros(1, np.int64))  # so that their files are checked before any worker is forked

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker maps the files of the newest commit, since older ones may be gone."""
        return BatchColumns, (self._plan, self._names)

    def __call__(self, rows: NDArray[np.int64]) -> dict[str, Any]:
        if not self._names:
            return {}
        then, now = View(self._plan.pinned, rows), View(self._pool, rows)
        return {
            name: _for_training(self._columns.read(then if name.lower() in PINNED else now, name))
            for name in self._names
        }


def _for_training(values: Values) -> Any:
    """Numbers and vectors become tensors, and anything else a list with None for no value."""
    type_ = values.type
    if pa.types.is_integer(type_):
        return torch.tensor(np.asarray(values.cast(pa.int64()).fill_null(-1)))
    if pa.types.is_floating(type_):
        return torch.tensor(np.asarray(values, np.float32))
    if pa.types.is_fixed_size_list(type_) and pa.types.is_floating(type_.value_type):
        vectors = np.full((len(values), type_.list_size), np.nan, np.float32)
        present = pa.chunked_array(values).combine_chunks().flatten()
        vectors[np.asarray(values.is_valid())] = np.asarray(present).reshape(-1, type_.list_size)
        return torch.from_numpy(vectors)
    return values.to_pylist()
