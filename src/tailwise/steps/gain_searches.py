"""The neighbour searches of the gain step, over rows in the order that they were accepted."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.columns.gains import GainState
from tailwise.columns.schemas import table_of
from tailwise.columns.stored import mask
from tailwise.columns.vectors import FinalCaptionVectors
from tailwise.columns.view import View
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import StackedArray
from tailwise.vectors.gain import entropy_gains, find_originals, open_index
from tailwise.vectors.kernels import Ints
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import Compute, GainSettings


class Searches:
    """One index for pictures, and one for captions where the pool has their vectors.

    They know a row by its arrival: its place in the column `arrival_order`.
    """

    def __init__(self, pool: Snapshot, settings: GainSettings, compute: Compute) -> None:
        self._settings, self._indexes = settings, {}
        column, order = pool.column("arrivals"), _order(pool, np.empty(0, np.int64))
        saved = pool.state("gain", GainState).indexed if column.files else 0
        unsaved = np.arange(saved, len(order))
        for kind, vectors in _vectors(pool, order).items():
            files = {n: file for n, file in column.files.items() if n.startswith(f"{kind}.")}
            state = {name.partition(".")[2]: pool.file(file) for name, file in files.items()}
            self._indexes[kind] = open_index(settings.index, vectors, state, compute, pool.rows)
            self._indexes[kind].insert(unsaved[_having(View(pool, order[unsaved]), kind)])

    def state(self) -> dict[str, NDArray[Any]]:
        states = {kind: index.state() for kind, index in self._indexes.items()}
        return {f"{kind}.{name}": array for kind in states for name, array in states[kind].items()}

    def add(self, pool: Snapshot, rows: Ints) -> pa.Table:
        """The table of gains for these newly accepted rows."""
        view, order, k = View(pool, rows), _order(pool, rows), self._settings.neighbours
        arrivals = np.arange(len(order) - len(rows), len(order))
        vectors = _vectors(pool, order)
        for kind, index in self._indexes.items():
            index.follow(vectors[kind])

        found = self._indexes["image"].add(arrivals, k)
        text = np.full(len(rows), np.nan, np.float32)
        if "text" in vectors:
            having = _having(view, "text")
            text[having] = self._indexes["text"].add(arrivals[having], k).gains()

        def known(earlier: Ints) -> Ints:
            originals = np.asarray(view.field("gains", "original", earlier).fill_null(-1)).copy()
            originals[originals >= 0] = View(pool, originals[originals >= 0]).arrival
            return originals

        threshold = self._settings.duplicate_cosine
        originals = find_originals(vectors["image"], arrivals, found, threshold, known)
        held = found.ids >= 0
        neighbours, ends = order[found.ids[held]], np.append(0, np.cumsum(held.sum(1)))
        entropy = np.full(len(rows), np.nan, np.float32)
        if (labelled := np.asarray(view.label.is_valid())).any():
            votes = np.full(held.shape, -1)
            votes[held] = View(pool, neighbours).label.fill_null(-1)
            entropy[labelled] = entropy_gains(np.asarray(view.label.drop_null()), votes[labelled])
        fields = [
            *(pa.array(gains, from_pandas=True) for gains in (found.gains(), text, entropy)),
            pa.array(order[originals], mask=originals < 0),
            pa.ListArray.from_arrays(ends, neighbours),
            pa.ListArray.from_arrays(ends, found.cosines[held]),
        ]
        return table_of("gains", *fields)


def _order(pool: Snapshot, rows: Ints) -> StackedArray:
    return StackedArray([*pool.parts("arrival_order"), rows])


def _vectors(pool: Snapshot, order: StackedArray) -> dict[str, UnitRows]:
    vectors = {"image": UnitRows(pool.array("image_vectors"), order)}
    return vectors | (
        {"text": UnitRows(FinalCaptionVectors(pool), order)}
        if pool.column("caption_scores").rows
        else {}
    )


def _having(view: View, kind: str) -> NDArray[np.bool_]:
    return mask(view.score.is_valid()) | (kind == "image")
