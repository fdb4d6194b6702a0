"""Knowing the pictures of a validation or test split again, by their bytes."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailwise.images.decode import UnreadablePicture
from tailwise.sources.picture_bytes import SourceError, pictures_of, read_ahead
from tailwise.sources.sample import Sample, locate_bytes
from tailwise.store.checksums import picture_checksum


class HeldOut(NamedTuple):
    """Every row has a stamp, so only a row with an equal one is read for its `checksum`."""

    stamp: int
    checksum: int

    @staticmethod
    def of(data: bytes) -> "HeldOut":
        located = locate_bytes(data, Sample(""))
        return HeldOut(long_stamp(located.length, located.stamp), picture_checksum(data))


def long_stamp(length: Any, stamp: Any) -> Any:
    """A picture's length and stamp as one number. It also takes arrays."""
    return length << 32 | stamp


def of_samples(samples: pa.Table, root: str) -> list[HeldOut]:
    """Of those of a reader's samples that have a picture, whatever their problems."""
    samples = samples.drop_columns("problem").append_column("problem", pa.nulls(len(samples)))
    samples = samples.append_column("source", pa.array(np.zeros(len(samples), np.int32)))
    found = []
    for picture in read_ahead(pictures_of(samples, [root])):
        with suppress(SourceError, UnreadablePicture):
            found.append(HeldOut.of(picture()))
    return found
