"""What img2dataset leaves beside each shard: its stats, and a table with the failed downloads."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow.compute as pc

from tailwise.remote import Place, Remote
from tailwise.sources import parquet
from tailwise.sources.sample import Sample

FAILED = "img2dataset could not download it"
STATS = "_stats.json"
UNFINISHED = (
    "is unfinished: img2dataset has not written its stats file. Let the download end, and rerun "
    "the same command"
)


def is_unfinished(shard: Path) -> bool:
    """The stats come last. People also delete them all, and then a whole table is the sign."""
    table = shard.with_suffix(".parquet")
    if not shard.stem.isdecimal() or shard.with_name(shard.stem + STATS).exists():
        return False
    if not table.exists():
        return False
    with suppress(OSError), parquet.opened(table):
        return any(shard.parent.glob(f"*{STATS}"))
    return True


def failed(shard: Place) -> list[Sample]:
    """A dropped sample for each row that the tar or the folder lacks."""
    if isinstance(shard, Remote):
        with tempfile.TemporaryDirectory() as folder, suppress(FileNotFoundError):
            (table := shard.with_suffix(".parquet")).download(Path(folder, table.name))
            return failed(Path(folder, table.name))
        return []
    with suppress(OSError, KeyError), parquet.opened(shard.with_suffix(".parquet")) as file:
        listed = file.read(["key", "status"])
        if shard.stem.isdecimal() and listed.num_columns == 2:
            keys = listed["key"].filter(pc.starts_with(listed["status"], "failed_to_"))
            return [Sample(str(key), problem=FAILED) for key in keys.to_pylist()]
    return []
