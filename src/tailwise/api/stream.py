"""Pushing samples to a pool as they come, and hearing what became of each."""

import io
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from tailwise.api.job import job_method
from tailwise.api.options import StreamJob
from tailwise.api.run import Run
from tailwise.columns.rules import Rules
from tailwise.columns.table import table
from tailwise.errors import TailwiseError, require
from tailwise.images.decode import as_shown
from tailwise.options import Given
from tailwise.sources.metadata import printable
from tailwise.sources.sample import (
    LONG_CAPTION,
    MAX_CAPTION,
    UNSET,
    Reading,
    Sample,
    locate,
    to_table,
)
from tailwise.steps import embed
from tailwise.steps.gain import Gain
from tailwise.steps.ledger import Ledger
from tailwise.store.files import STREAM, sync_folder
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import writing
from tailwise.tasks import Engine
from tailwise.vectors.settings import Compute, GainSettings

Picture = bytes | Image.Image | str | os.PathLike[str]

CAPTIONS_FOR_DELTA = 200
SAVE_ROWS = 4096
SAMPLE_FIELDS = ("image", "caption", "label", "key")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What became of a pushed sample. The fields are columns of `Pool.table`."""

    row: int
    key: str
    status: str
    reason: str | None
    caption: str | None
    label: int | None
    score: float | None
    gain: float | None
    corrected_gain: float | None
    entropy_gain: float | None
    duplicate_of: int | None


class Stream:
    """Holds the pool's lock, its models and its index until it is closed. Use it in a `with`.

    The pictures are stored in the pool, and each push is on disk when it returns. Afterwards,
    `tailwise.curate(pool=...)` gives the new rows clusters and refreshes the plan.
    """

    @job_method(StreamJob)
    def __init__(self, options: StreamJob, given: Given) -> None:
        with ExitStack() as stack:
            self._writer = stack.enter_context(writing(options.root, create=True))
            (folder := self._writer.root / STREAM).mkdir(exist_ok=True)
            self._path = folder / f"{uuid.uuid4().hex}.pictures"
            require(
                not embed.has_given_vectors(self._writer.now),
                f"{options.pool} has its vectors from --embeddings, and no encoder for a Stream.",
            )
            self._run = Run(self._writer, given, Engine(device=options.device))
            # A GPU's search reads the whole pool, which is too much for one sample.
            self._run.gain = Gain(GainSettings(), Compute(device="cpu"))
            self._ledger, self._unsaved = Ledger(self._writer), 0
            if self._writer.now.rows:  # options that do not suit the pool fail now, not in a push
                has_delta = Rules.of(self._writer.now).delta is not None
                self._decide(0, None if has_delta else CAPTIONS_FOR_DELTA)
            self._stack: ExitStack | None = stack.pop_all()

    def push(
        self,
        image: Picture,
        caption: str | Sequence[str] | None = None,
        *,
        label: int | str | None = None,
        key: str | None = None,
    ) -> Verdict:
        """`image` is a file's bytes, its path, or a PIL image. The key defaults to the row."""
        return self.push_many([{"image": image, "caption": caption, "label": label, "key": key}])[0]

    def push_many(self, samples: Iterable[Mapping[str, Any] | tuple[Any, ...]]) -> list[Verdict]:
        """Each sample is a dictionary of `push`'s arguments, or (image, caption, label, key)."""
        require(self._stack, "This stream is closed. Open another with tailwise.Stream.")
        first = self._writer.now.rows
        parsed = [_parsed(sample, row) for row, sample in enumerate(samples, first)]
        if not parsed:
            return []
        self._store(parsed)
        self._unsaved += len(parsed)
        try:
            self._decide(first, CAPTIONS_FOR_DELTA)
        except TailwiseError as error:
            raise TailwiseError(
                f"{error}\nThe batch is stored, from row {first:,} on; do not push it again."
            ) from error
        columns = [field.name for field in fields(Verdict)][1:]
        records = table(self._writer.now, columns, slice(first, None)).to_pylist()
        return [Verdict(row=row, **record) for row, record in enumerate(records, first)]

    def close(self) -> None:
        if stack := self._stack:
            self._stack = None
            with stack:
                self._run.gain.save_indexes(self._writer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decide(self, start: int, fewest: int | None) -> None:
        """Rows before `start` that wait for a caption are not tried again, to keep pushes quick."""
        self._run.embed()
        self._run.exclude()
        self._run.clean(start=start, fewest=fewest)
        self._run.score(save_indexes=self._unsaved >= SAVE_ROWS)
        self._unsaved %= SAVE_ROWS
        self._writer.commit({})

    def _store(self, parsed: list[tuple[bytes, Sample]]) -> None:
        seen = _occurrences(self._writer.now, [sample.key for _, sample in parsed])
        samples = []
        with self._path.open("a+b") as file:
            for data, sample in parsed:
                sample = sample._replace(file=self._path.name.encode(), occurrence=seen[sample.key])
                seen[sample.key] += 1
                offset = file.tell()
                file.write(data)
                file.flush()
                samples.append(locate(partial(os.pread, file.fileno()), offset, len(data), sample))
            os.fsync(file.fileno())
        sync_folder(self._path.parent)
        self._ledger.enter_pushed(Reading(to_table(samples)))
        self._ledger.commit()


def _parsed(sample: Mapping[str, Any] | tuple[Any, ...], row: int) -> tuple[bytes, Sample]:
    """The picture's bytes, and the rest of the sample."""
    if isinstance(sample, tuple | list) and len(sample) <= len(SAMPLE_FIELDS):
        sample = dict(zip(SAMPLE_FIELDS, sample, strict=False))
    if not (
        isinstance(sample, Mapping) and "image" in sample and sample.keys() <= {*SAMPLE_FIELDS}
    ):
        raise TailwiseError(
            "A sample is a tuple (image, caption), or a dictionary with an image and any of "
            "caption, label and key. Nothing of this batch was added."
        )
    image, caption, label, key = map(sample.get, SAMPLE_FIELDS)
    captions = (
        [] if caption is None else caption if isinstance(caption, list | tuple) else [caption]
    )
    require(
        all(isinstance(text, str) for text in captions)
        and isinstance(label, Integral | str | None),
        "A caption is a string or a list of strings, and a label is a whole number or a name. "
        "Nothing of this batch was added.",
    )
    described = Sample(
        printable(str(row if key is None else key)),
        captions=tuple(printable(text.strip()) for text in captions),
        label=None if label is None or label in UNSET else printable(str(label)),
    )
    if any(len(text) > MAX_CAPTION for text in described.captions):
        described = Sample(described.key, problem=LONG_CAPTION)
    return _bytes(image), described


def _bytes(image: object) -> bytes:
    if isinstance(image, Image.Image):
        as_shown(image).save(buffer := io.BytesIO(), "PNG", compress_level=1)
        return buffer.getvalue()
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser().read_bytes()
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    raise TailwiseError(
        f"An image of type {type(image).__name__} cannot be pushed. Give a file's bytes, its path, "
        "or a PIL image. Nothing of this batch was added."
    )


def _occurrences(pool: Snapshot, keys: list[str]) -> Counter[str]:
    """How often each of these keys has been pushed before."""
    sources, seen = pool.lookup("sources"), Counter[str]()
    for ranges in sources.filter(pc.equal(sources["kind"], STREAM))["ranges"].to_pylist():
        for start, stop in ranges:
            pushed = pool.samples["key"][start:stop]
            seen.update(pushed.filter(pc.is_in(pushed, pa.array(keys))).to_pylist())
    return seen
