"""Not encoding the same bytes twice. A GPU is faster than the reading that this takes."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

from tailwise.sources.picture_bytes import Picture

REMEMBERED = 2**16


class VectorCache:
    """The vectors and problems of the pictures that one worker has seen most recently."""

    def __init__(self) -> None:
        self._seen: OrderedDict[Hashable, tuple[str | None, list[NDArray[Any]]]] = OrderedDict()

    def unseen(self, pictures: dict[int, Picture]) -> list[int]:
        """Of these places in a part, those that must be encoded."""
        self._names = {i: (picture.stamp, picture.digest()) for i, picture in pictures.items()}
        firsts = {name: i for i, name in reversed(self._names.items()) if name not in self._seen}
        return sorted(firsts.values())

    def fill_in_copies(self, vectors: list[NDArray[Any]], problems: list[str | None]) -> None:
        """Copy the encoded vectors to the byte-identical pictures."""
        for i, name in self._names.items():
            own = problems[i], [array[i].copy() for array in vectors]
            problems[i], rows = self._seen.setdefault(name, own)
            self._seen.move_to_end(name)
            for array, row in zip(vectors, rows, strict=True):
                array[i] = row
        while len(self._seen) > REMEMBERED:
            self._seen.popitem(last=False)
