"""Decoding whole pictures for a user's own code."""

from collections.abc import Iterator, Sequence

from PIL import Image

from tailwise.columns.view import View
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.sources.picture_bytes import fetch, read_pictures
from tailwise.tasks import core_count, prefetch, spans


def whole_pictures(
    view: View, places: Sequence[int], batch_size: int, at_least: int | None
) -> Iterator[tuple[dict[int, Image.Image], dict[int, str]]]:
    """For each batch of these places in the view: its pictures, and why the others are unreadable.

    A large JPEG may be decoded smaller, with a shorter side of `at_least`. Threads decode the next
    batch while the caller works on this one.
    """
    readers = read_pictures(view)
    fetch([readers[place] for place in places])

    def decoded(place: int) -> Image.Image | str:
        try:
            return decode(readers[place](), at_least)
        except UnreadablePicture as error:
            return str(error)

    results = prefetch(decoded, places, core_count(), ahead=batch_size)
    for span in spans(0, len(places), batch_size):
        batch = dict(zip(places[span], results, strict=False))
        pictures = {place: own for place, own in batch.items() if isinstance(own, Image.Image)}
        yield pictures, {place: own for place, own in batch.items() if isinstance(own, str)}
