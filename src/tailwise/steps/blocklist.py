"""What was withdrawn, kept as digests, so that it is known again and cannot be read."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns import metadata, uids
from tailwise.columns.schemas import stored_table, table_of
from tailwise.columns.stored import Mask, mask
from tailwise.columns.view import WITHDRAWN
from tailwise.images.decode import UnreadablePicture
from tailwise.remote import place
from tailwise.sources.picture_bytes import Picture, Roots, SourceError, pictures_of
from tailwise.store.files import STREAM, UNPACKED
from tailwise.store.manifest import Column
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import overlaid
from tailwise.store.writer import Writer

# Metadata fields that stand for a picture, also when it is downloaded again at another size.
NAMING_FIELDS = ("uid", "url", "image_url", "sha256", "md5")
BATCH = 2**16
POSITIONS = "keys_are_positions"  # in a source's layout


def digest(*words: object) -> bytes:
    return hashlib.blake2b(" ".join(map(str, words)).encode(), digest_size=16).digest()


class Blocklist:
    """Its tables are the pool's own fields of some samples, with their metadata beside."""

    def __init__(self, pool: Snapshot) -> None:
        self._own_folders = {str(pool.root / name) for name in (STREAM, UNPACKED)}
        self.digests: set[bytes] = set(stored_table(pool, "blocked")["digest"].to_pylist())
        layouts = pool.lookup("sources")["layout"].to_pylist()
        self.positional_sources = {
            number for number, text in enumerate(layouts) if text and json.loads(text)[POSITIONS]
        }

    def enlist(self, samples: pa.Table, pictures: list[Picture]) -> None:
        for names in self._identities(samples), *_names(samples):
            self.digests.update(filter(None, names))
        for picture in (picture for picture in pictures if picture.length):
            self.digests.add(digest("stamp", picture.length, picture.stamp))
            self.digests.add(_content(picture))

    def matches(self, samples: pa.Table, roots: Roots) -> Mask:
        """A picture is read only if its length and stamp are those of a withdrawn one.

        Where either of the two could not be read, as after its source has changed, those decide.
        """
        found = np.zeros(len(samples), bool)
        for start in range(0, len(samples) if self.digests else 0, BATCH):
            some, own = samples[start : start + BATCH], found[start : start + BATCH]
            marks = some.select(["length", "stamp"]).to_pydict().values()
            sources = pc.unique(some["source"]).to_pylist()
            blocked = [number for number in sources if digest("source", number) in self.digests]
            own |= np.isin(some["source"], blocked)
            for names in self._identities(some), _keys_without_pictures(some), *_names(some):
                own |= [name in self.digests for name in names]
            for i, mark in enumerate(zip(*marks, strict=True)):
                if mark[0] and not own[i] and digest("stamp", *mark) in self.digests:
                    (picture,) = pictures_of(some[i : i + 1], roots)
                    content, unread = _content(picture), digest("unread", *mark)
                    own[i] = content == unread or not self.digests.isdisjoint({content, unread})
        return found

    def _identities(self, samples: pa.Table) -> list[bytes | None]:
        """A key that is a position passes to another sample when rows are deleted from a table."""
        columns = samples.select(["source", "key", "occurrence", "length", "captions"])
        identities: list[bytes | None] = []
        for source, key, repeat, length, captions in zip(
            *columns.to_pydict().values(), strict=True
        ):
            if source not in self.positional_sources:
                identities.append(digest("key", source, key, repeat))
            else:  # a picture is known by its bytes
                identities.append(None if length else digest("row", source, key, captions))
        return identities

    def follow_move(self, sources: list[str], moved: Callable[[str], str | None]) -> None:
        """Block the new places of the withdrawn folders above these sources."""
        for source in sources:
            is_inside = False
            for folder in reversed(place(source).parents):
                is_inside |= digest("folder", folder) in self.digests
                if is_inside and (new := moved(str(folder))) != str(folder):
                    self.digests.add(digest("folder", new))
                    break

    def column(self, writer: Writer) -> Column:
        """The pool's column `blocked`, with the new digests."""
        if new := sorted(self.digests - Blocklist(writer.now).digests):
            return writer.appended("blocked", table_of("blocked", new))
        return writer.now.column("blocked")

    def applied(self, samples: pa.Table, path: str, root: str) -> pa.Table:
        """A source's samples as they may enter the pool."""
        roots = dict.fromkeys(samples["source"][:1].to_pylist(), root)
        inside = any(digest("folder", folder) in self.digests for folder in place(path).parents)
        if not len(rows := np.flatnonzero(self.matches(samples, roots) | inside)):
            return samples
        self.wipe(pictures_of(samples.take(rows), roots))
        return erased(samples, rows)

    def wipe(self, pictures: Iterable[Picture]) -> None:
        """Overwrite those of the pictures that lie in the pool's own files."""
        for picture in pictures:
            if picture.length and os.path.dirname(picture.path) in self._own_folders:
                with suppress(SourceError), open(picture.path, "r+b") as file:
                    picture.check()  # the file may have been unpacked anew, with another here
                    os.pwrite(file.fileno(), bytes(picture.length), picture.offset)
                    os.fsync(file.fileno())


def erased(samples: pa.Table, rows: NDArray[np.int64]) -> pa.Table:
    """These rows keep only who they were and where they lay."""
    some = samples.take(rows)
    blank = {name: None for name in some.column_names if ":" in name or name == "label"}
    for name, value in (blank | {"captions": [], "problem": WITHDRAWN}).items():
        column = pa.repeat(pa.scalar(value, some[name].type), len(rows))
        some = some.set_column(some.schema.get_field_index(name), name, column)
    return overlaid(samples, rows, some)


def _keys_without_pictures(samples: pa.Table) -> list[bytes | None]:
    """Format 1 knew a withdrawn row without a picture by its key alone, even by a position."""
    columns = samples.select(["length", "source", "key", "occurrence"]).to_pydict().values()
    return [None if length else digest("key", *key) for length, *key in zip(*columns, strict=True)]


def _names(samples: pa.Table) -> Iterator[list[bytes | None]]:
    """For each field that names a picture, a digest for each sample."""
    for name in metadata.types_in([samples]).keys() & NAMING_FIELDS:
        values = metadata.merged(samples, name, pa.large_string())
        # A uid such as 17 means nothing outside its own data set.
        values = values if "url" in name else uids.parsed(values)
        telling = mask(pc.match_substring_regex(values, "://|^[0-9a-f]{32,}$").fill_null(False))
        yield [
            digest("name", v) if t else None
            for v, t in zip(values.to_pylist(), telling, strict=True)
        ]


def _content(picture: Picture) -> bytes:
    with suppress(SourceError, UnreadablePicture):
        return digest("name", hashlib.sha256(replace(picture, problem=None)()).hexdigest())
    return digest("unread", picture.length, picture.stamp)
