"""A pool's vectors, by the names that users know."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.columns.rules import EncoderState
from tailwise.columns.view import View
from tailwise.errors import require
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import StackedArray

KINDS = ("image", "text", "pair_image")


def stored_column(pool: Snapshot, kind: str) -> str:
    """Given vectors of captions lie in one space with the given vectors of the pictures."""
    if kind == "pair_image" and pool.state("pair_encoder", EncoderState).is_given:
        return "image_vectors"
    return "caption_vectors" if kind == "text" else f"{kind}_vectors"


def vectors(pool: Snapshot, kind: str) -> StackedArray:
    """A vector for each pool row, with zeros where there is none."""
    require(kind in KINDS, f"There are no vectors named {kind!r}. Use {', '.join(KINDS)}.")
    column = stored_column(pool, kind)
    command = "embed" if kind == "image" else "embed --pair-encoder NAME"
    require(
        pool.column(column).rows,
        f"{pool.root} has no {kind} vectors. Run `tailwise {command}` first.",
    )
    return FinalCaptionVectors(pool) if kind == "text" else pool.array(column).padded(pool.rows)


class FinalCaptionVectors(StackedArray):
    """The vector of a row's own caption, or of its new one if it was recaptioned."""

    def __init__(self, pool: Snapshot) -> None:
        super().__init__(pool.array("caption_vectors").padded(pool.rows).parts)
        self._pool = pool

    def gather(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        vectors = super().gather(rows)
        if self._pool.column("recaption_vectors").rows:
            (maybe,) = np.nonzero(View(self._pool, rows).recaption_place >= 0)
            view = View(self._pool, rows[maybe])
            places = view.recaption_place[view.recaptioned]
            vectors[maybe[view.recaptioned]] = self._pool.array("recaption_vectors")[places]
        return vectors
