"""Webdataset tars, a folder for each epoch, as open_clip reads them."""

import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tailwise.columns import metadata, user
from tailwise.columns.stored import Stored
from tailwise.columns.view import View
from tailwise.errors import TailwiseError, notice
from tailwise.exports.destination import RECORD, arriving
from tailwise.exports.request import Output, Request, captioned, mean_bytes
from tailwise.feed.failures import described
from tailwise.images.decode import UnreadablePicture
from tailwise.plans.epoch import Draws
from tailwise.remote import Place, is_remote
from tailwise.sources.picture_bytes import read_ahead, read_pictures
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan, with_pictures

BLOCK = 512
SUFFIXES = {b"\xff\xd8": "jpg", b"\x89P": "png", b"RI": "webp"}
# A ustar header, with no owner and no time, so that equal exports are equal bytes.
HEADER = b"%b0000644\0" + b"0000000\0" * 2 + b"%011o\0" + b"0" * 11 + b"\0"
HEADER_END = (b"0" + bytes(100) + b"ustar\x0000").ljust(BLOCK - 156, b"\0")
FIXED_SUM = sum(b" " * 8 + HEADER_END)


def webdataset(request: Request) -> Output:
    with_pictures(request.plan, "A webdataset export")

    def write(folder: Place, advance: Callable[[int], None]) -> None:
        plan, size, misnamed = request.plan, request.shard_size, 0
        task = ShardWriter(plan, request.pool, metadata.types(request.pool), folder, size)
        for epoch in request.epochs:
            parts = ((epoch, *part) for part in enumerate(request.drawn(epoch, size)))
            sizes = {}
            for name, count, odd in request.run(task, parts, threads=1 + 3 * is_remote(folder)):
                sizes[name], misnamed = count, misnamed + odd
                advance(count)
            with arriving(folder, f"epoch-{epoch}/sizes.json") as path:
                path.write_text(json.dumps(sizes))
        record = {"plan": plan.version, "fingerprint": plan.fingerprint, "epochs": request.epochs}
        with arriving(folder, RECORD) as path:
            path.write_text(json.dumps(record))
        if misnamed:
            notice(
                f"{misnamed:,} pictures are not JPEG, PNG or WebP. They are copied under "
                "the suffix .jpg, because open_clip skips others; Pillow opens them by content."
            )

    probe = request.probe
    each = np.mean(probe.samples["length"]) + mean_bytes(probe.caption) + 7 * BLOCK
    return Output(request.draws, request.draws * each, write)


@dataclass(frozen=True)
class ShardWriter:
    """The task for one tar. It returns its name, its samples, and how many have a wrong suffix."""

    plan: SavedPlan
    pool: Snapshot
    metadata_types: dict[str, pa.DataType]
    folder: Place
    shard_size: int

    def __call__(self, part: tuple[int, int, Draws]) -> tuple[str, int, int]:
        epoch, number, draws = part
        name, misnamed = f"{number:05}.tar", list[bool]()
        with (
            arriving(self.folder, f"epoch-{epoch}/{name}") as path,
            path.open("wb", buffering=2**20) as file,
        ):
            file.writelines(self._blocks(draws, number * self.shard_size, misnamed))
        return name, len(draws.rows), sum(misnamed)

    def _blocks(self, draws: Draws, first: int, misnamed: list[bool]) -> Iterator[bytes]:
        """Each sample's key is its position in the epoch."""
        plan = self.plan
        view, captions = captioned(plan, draws)
        columns = captions.to_pylist(), view.label.to_pylist(), self._records(view)
        samples = zip(read_ahead(read_pictures(view, plan.roots)), *columns, strict=True)
        for i, (read, caption, label, record) in enumerate(samples):
            try:
                picture, key = read(), f"{first + i:012}"
            except UnreadablePicture as error:
                raise TailwiseError(described(plan, view.rows[i], error)) from None
            misnamed.append(picture[:2] not in SUFFIXES)
            yield from _member(f"{key}.{SUFFIXES.get(picture[:2], 'jpg')}", picture)
            yield from _member(f"{key}.txt", caption.encode())
            if label is not None:
                yield from _member(f"{key}.cls", b"%d" % label)
            if "caption" in record:
                record["caption"] = caption
            yield from _member(f"{key}.json", json.dumps(record).encode())
        yield bytes(2 * BLOCK)

    def _records(self, view: View) -> Iterator[dict[str, Any]]:
        """Each sample's metadata and users' columns, and where in the pool it came from."""
        pool = self.pool
        columns = {
            n: metadata.read(pool, n, type_, view.rows) for n, type_ in self.metadata_types.items()
        }
        columns |= {name: user.read(Stored(pool, view.rows), name) for name in user.names(pool)}
        origins = view.rows.tolist(), view.samples["key"].to_pylist()
        for row, key, *values in zip(
            *origins, *(c.to_pylist() for c in columns.values()), strict=True
        ):
            yield metadata.nested(zip(columns, values, strict=True)) | {"row": row, "key": key}


def _member(name: str, content: bytes) -> tuple[bytes, ...]:
    """tarfile would take several times as long as copying the picture does."""
    start = HEADER % (name.encode().ljust(100, b"\0"), len(content))
    checksum = (zlib.adler32(start) & 0xFFFF) - 1 + FIXED_SUM  # its low half is 1 + the sum
    return start + b"%06o\0 " % checksum + HEADER_END, content, bytes(-len(content) % BLOCK)
