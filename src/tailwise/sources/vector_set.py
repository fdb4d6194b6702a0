"""The vectors of several files, read as one set of unit vectors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailwise.columns.stored import Values
from tailwise.columns.view import NO_VECTOR
from tailwise.errors import require
from tailwise.sources.vector_files import Array, VectorFile
from tailwise.store.stacked import by_part

FAULTS = ("its vector holds a NaN", "its vector is infinite", "its vector is zero")

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Given:
    """The files' vectors, numbered through from 0."""

    files: list[VectorFile]
    starts: Ints
    width: int
    scratch: Path

    @staticmethod
    def of(files: list[VectorFile], scratch: Path) -> "Given":
        shapes = [file.image.shape() for file in files]
        for file, shape in zip(files, shapes, strict=True):
            require(
                shape[1] == shapes[0][1] and (not file.text or file.text.shape()[0] == shape[0]),
                f"{file.image} has shape {shape}, which does not go with {files[0].image} or with "
                "its text vectors. Give the vectors of one model.",
            )
        return Given(files, np.cumsum([0, *(shape[0] for shape in shapes)]), shapes[0][1], scratch)

    @property
    def has_texts(self) -> bool:
        return all(file.text and file.text.shape()[1] == self.width for file in self.files)

    def unit(self, entries: Ints, kind: str = "image") -> tuple[NDArray[np.float32], Values]:
        """Unit vectors, with zeros and a reason for entry -1 and for one with no direction."""
        vectors = np.zeros((len(entries), self.width), np.float32)
        for number, places, local in by_part(entries, self.starts):
            array: Array = getattr(self.files[number], kind)
            vectors[places] = array.mapped(self.scratch)[local]
        largest = np.maximum(vectors.max(1), -vectors.min(1))
        cases = [entries < 0, np.isnan(largest), np.isinf(largest), largest == 0]
        bad = np.any(cases, 0)
        vectors[bad], largest[bad] = 0, 1
        vectors /= largest[:, None]  # or squares could overflow
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1)[:, None]
        return vectors, pa.array([NO_VECTOR, *FAULTS]).take(
            pa.array(np.argmax(cases, 0), mask=~bad)
        )
