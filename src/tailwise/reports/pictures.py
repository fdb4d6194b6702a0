"""The samples that a page shows, each with one small picture however often it appears."""

import base64
import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tailwise.columns.view import View
from tailwise.errors import TailwiseError, notice
from tailwise.images.framing import within
from tailwise.progress import progress
from tailwise.remote import StorageError
from tailwise.sources.picture_bytes import Picture, read_ahead, read_pictures
from tailwise.tasks import prefetch

SIDE, QUALITY, THREADS = 104, 55, 4
MOST_BYTES = 9 * 10**6
LONGEST_TEXT = 200

Card = dict[str, Any]


def shortened(texts: Any, length: int = LONGEST_TEXT) -> list[str]:
    cut = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, length - 1), "…", "")
    return list(pc.if_else(pc.greater(pc.utf8_length(texts), length), cut, texts).to_pylist())


class Pictures:
    """Those that were asked for first are made first, until the page is full."""

    def __init__(self) -> None:
        self._wanted: dict[tuple[str, int], Picture] = {}
        self._numbers: dict[tuple[str, int], int] = {}

    def numbers(self, view: View) -> list[int]:
        """For each row, its place in `encoded()`."""
        places = []
        for picture in read_pictures(view):
            self._wanted.setdefault(name := (picture.path, picture.offset), picture)
            places.append(self._numbers.setdefault(name, len(self._numbers)))
        return places

    def cards(self, view: View, **more: Iterable[Any]) -> list[Card]:
        text = pc.coalesce(view.caption, view.name_of(view.label), "")
        columns = {"key": shortened(view.samples["key"]), "text": shortened(text), **more}
        rows = zip(self.numbers(view), *columns.values(), strict=True)
        return [dict(zip(["picture", *columns], row, strict=True)) for row in rows]

    def encoded(self) -> list[str]:
        """WebP in base64, or "" for a picture that cannot be had."""
        made, size = [], 0
        with progress("Drawing", len(self._wanted), "pictures") as advance:
            pictures = read_ahead(list(self._wanted.values()))
            try:
                for text in prefetch(_small, pictures, THREADS, 4 * THREADS):
                    if (size := size + len(text)) > MOST_BYTES:
                        break
                    made.append(text)
                    advance(1)
            except StorageError as error:
                notice(f"The report lacks pictures. {error}")
        return made


def _small(picture: Picture) -> str:
    try:
        image = within(picture(), SIDE)
    except TailwiseError:
        return ""
    image.save(file := io.BytesIO(), "WEBP", quality=QUALITY, method=2)
    return base64.b64encode(file.getvalue()).decode()


def spread(rows: np.ndarray[Any, Any], count: int) -> np.ndarray[Any, Any]:
    """At most `count` of them, evenly."""
    count = min(count, len(rows))
    return rows[np.arange(count) * len(rows) // max(count, 1)]
