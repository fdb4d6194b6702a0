"""Time indexing, joining vectors, filters and exports, on sources made from a folder of JPEGs.

python benchmarks/sources.py PHOTOS
"""

import argparse
import io
import statistics
import tarfile
import tempfile
import time
import warnings
from itertools import count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
from PIL import Image, ImageOps

import tailwise

SHARD_SAMPLES, REPEATS = 10_000, 3


def write_shards(photos, folder, shards):
    """As img2dataset writes them: 256 px JPEGs, each with a caption and metadata."""
    jpegs = []
    for path in photos:
        ImageOps.fit(Image.open(path).convert("RGB"), (256, 256)).save(file := io.BytesIO(), "JPEG")
        jpegs.append(file.getvalue())
    size = SHARD_SAMPLES
    with webdataset.ShardWriter(f"{folder}/%05d.tar", maxcount=size, verbose=0) as writer:
        for n in range(shards * size):
            record = {"uid": f"{n * 7919:032x}", "width": 256, "clip_score": n * 0.618 % 1}
            sample = {"jpg": jpegs[n % len(jpegs)], "txt": f"photo {n}", "json": record}
            writer.write({"__key__": f"{n:09}", **sample})
    return sorted(folder.glob("*.tar"))


def compare(job, amount, **contenders):
    """Run the contenders in turn, and print the median time and rate of each. Gives ours."""
    times = {name: [] for name in contenders}
    for _ in range(REPEATS):
        for name, work in contenders.items():
            started = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(runs) for name, runs in times.items()}
    ours = next(iter(medians.values()))
    for name, seconds in medians.items():
        figures = f"{seconds:8.2f} s{amount / seconds:12,.1f}/s{seconds / ours:7.1f}×"
        print(f"{job:24}{name:14}{figures}", flush=True)
    return ours


def list_members(shards):
    for shard in shards:
        with tarfile.open(shard) as tar:
            tar.getmembers()


def rewrite_half(shards, folder):
    """What resharding a subset takes with webdataset. It does not shuffle."""
    folder.mkdir()
    with webdataset.ShardWriter(f"{folder}/%05d.tar", maxcount=SHARD_SAMPLES, verbose=0) as writer:
        for sample in islice(
            webdataset.WebDataset(list(map(str, shards)), shardshuffle=False), 0, None, 2
        ):
            writer.write(sample)


def time_exports(pool, shards, places):
    half = tailwise.make_plan(pool, method="random")
    compare(
        f"export {half.epoch_length:,}",
        half.epoch_length,
        tailwise=lambda: tailwise.export(half, "webdataset", next(places)),
        webdataset=lambda: rewrite_half(shards, next(places)),
        datacomp=lambda: tailwise.export(half, "datacomp", next(places)),
        parquet=lambda: tailwise.export(half, "parquet", next(places)),
    )


def time_given_vectors(folder, rows, pools):
    """DataComp's metadata without pictures, and its vectors in another order."""
    folder.mkdir()
    random = np.random.default_rng(0)
    uids = pa.array([f"{n * 7919:032x}" for n in range(rows)])
    table = pa.table({"uid": uids, "text": uids, "clip_score": random.random(rows)})
    pq.write_table(table, folder / "samples.parquet")
    pq.write_table(pa.table({"uid": uids.take(random.permutation(rows))}), folder / "v.parquet")
    np.save(folder / "v.npy", random.standard_normal((rows, 256), np.float32).astype(np.float16))

    def join():
        pool = tailwise.add(
            folder / "samples.parquet", pool=next(pools), embeddings=folder / "v.npy"
        )
        return tailwise.embed(pool)

    compare(f"add and join {rows:,}", rows, tailwise=join)
    pool = join()
    compare(
        f"plan {rows:,}",
        rows,
        filtered=lambda: tailwise.make_plan(
            pool,
            next(pools).name,
            method="random",
            where="words(caption) > 0",
            top="clip_score:0.3",
        ),
    )
    taken = iter(uids)
    compare(
        f"withdraw 1 of {rows:,}", 1, tailwise=lambda: tailwise.withdraw(pool, uid=str(next(taken)))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    photos = sorted(parser.parse_args().photos.rglob("*.[jJ][pP]*[gG]"))[:1000]
    warnings.simplefilter("ignore", tailwise.TailwiseWarning)
    with tempfile.TemporaryDirectory() as scratch:
        pools = (Path(scratch, f"pool{n}") for n in count())
        shards = write_shards(photos, Path(scratch), 20)
        for some in shards[:2], shards:
            compare(
                f"index {len(some) * SHARD_SAMPLES:,}",
                len(some) * SHARD_SAMPLES,
                tailwise=lambda some=some: tailwise.add(some, pool=next(pools)),
                tarfile=lambda some=some: list_members(some),
            )
        time_exports(tailwise.add(shards[:2], pool=next(pools)), shards[:2], pools)
        for rows in 100_000, 1_000_000:
            time_given_vectors(next(pools), rows, pools)


if __name__ == "__main__":
    main()
