"""A column's memory-mapped parts, read as if they were one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray

Selection = slice | ArrayLike


def row_numbers(rows: Selection, length: int) -> NDArray[np.int64]:
    """The rows that a slice, a mask, a number or a list of numbers picks, as in NumPy."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(length))
    picked = np.asarray(rows)
    if picked.dtype == bool and picked.shape == (length,):
        return np.flatnonzero(picked)
    if picked.size and (
        picked.dtype.kind not in "iu" or picked.min() < -length or picked.max() >= length
    ):
        raise IndexError(f"Rows are whole numbers below {length:,}, a slice, or a mask that long.")
    return np.asarray(picked.astype(np.int64) % max(length, 1))


def by_part(
    rows: NDArray[np.int64], starts: NDArray[np.int64]
) -> Iterator[tuple[int, NDArray[np.int64], NDArray[np.int64]]]:
    """For each part that holds some of `rows`: its number, their places, and their rows in it."""
    order = np.argsort(rows, kind="stable")
    cuts = np.searchsorted(rows[order], starts)
    for part in np.flatnonzero(np.diff(cuts)):
        places = order[cuts[part] : cuts[part + 1]]
        yield int(part), places, rows[places] - starts[part]


def take(table: pa.Table, rows: Selection) -> pa.Table:
    """Pick rows part by part: pyarrow's own `take` first copies all the parts into one."""
    if isinstance(rows, slice) and rows.step in (None, 1):
        return table[rows]
    batches = table.to_batches()
    starts = np.cumsum([0, *map(len, batches)])
    found = list(by_part(row_numbers(rows, len(table)).ravel(), starts))
    picked = pa.Table.from_batches([batches[p].take(local) for p, _, local in found], table.schema)
    return picked.take(np.argsort(np.concatenate([f[1] for f in found]))) if found else picked


def overlaid(table: pa.Table, rows: NDArray[np.int64], others: pa.Table) -> pa.Table:
    """The table with `others` in place of these rows. It keeps none of their bytes."""
    picks = np.arange(len(table))
    picks[rows] = len(table) + np.arange(len(rows))
    return take(pa.concat_tables([table, others]), picks)


class StackedArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only array over several parts. Indexing reads just the rows that it asks for."""

    def __init__(self, parts: Sequence[NDArray[Any]]) -> None:
        self.parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        self.shape = (int(self._starts[-1]), *parts[0].shape[1:])
        self.dtype = parts[0].dtype
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, index: Selection | tuple[Any, ...]) -> NDArray[Any]:
        first, *rest = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis:
            return np.asarray(self)[..., *rest]
        rows = row_numbers(first, len(self))
        values = self.gather(rows.ravel())
        if isinstance(first, slice) or (rows.ndim == 1 and not rest):
            return values[:, *rest]
        return values[np.arange(rows.size).reshape(rows.shape), *rest]

    def gather(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for part, places, local in by_part(rows, self._starts):
            values[places] = self.parts[part][local]
        return values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(x) if isinstance(x, StackedArray) else x for x in inputs)
        if any(isinstance(x, StackedArray) for x in options.get("out", ())):
            raise ValueError("A pool's vectors are read-only. Copy them with np.asarray.")
        return getattr(ufunc, method)(*arrays, **options)

    def padded(self, rows: int) -> "StackedArray":
        """With zeros up to `rows` rows. They take no memory."""
        zeros = np.broadcast_to(self.dtype.type(0), (rows - len(self), *self.shape[1:]))
        return StackedArray([*self.parts, zeros])

    def astype(self, dtype: DTypeLike) -> NDArray[Any]:
        return np.asarray(self, dtype)

    def __repr__(self) -> str:
        return f"StackedArray(shape={self.shape}, dtype={self.dtype})"
