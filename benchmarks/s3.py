"""Time indexing and the Loader from S3, beside webdataset streaming the same shards through curl.

python benchmarks/s3.py PHOTOS [--latency 0.03] [--break-every 50]

The server is the tests' SeaweedFS, on loopback, behind a link that delays each request.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
import warnings
from itertools import islice
from pathlib import Path

import s3fs
from feeding import BATCH, REPEATS, WORKERS, peer, write_shards
from machine import jpegs

import tailwise
from tailwise.remote import Remote

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import buckets

SHARD_SAMPLES, SIZE = 5120, 112


def timed(make, link):
    link.requests = link.received = 0
    started = time.perf_counter()
    counts, times = zip(*((len(b[0]), time.perf_counter() - started) for b in make()), strict=True)
    return sum(counts) / times[-1], times[0], link.requests, link.received / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--samples", type=int, default=16 * SHARD_SAMPLES)
    parser.add_argument("--quality", type=int, default=95)
    parser.add_argument("--latency", type=float, default=0.03)
    parser.add_argument("--break-every", type=int, default=50)
    args = parser.parse_args()
    warnings.simplefilter("ignore", tailwise.TailwiseWarning)
    pictures = list(jpegs(sorted(args.photos.rglob("*.[jJ][pP]*[gG]"))[:1000], 256, args.quality))
    with (
        tempfile.TemporaryDirectory() as scratch,
        buckets.seaweed(scratch) as port,
        buckets.Link(port) as link,
    ):
        os.environ.update(buckets.environment(link.port))
        shards = write_shards(pictures, Path(scratch), args.samples, SHARD_SAMPLES)
        for shard in shards:
            Remote(f"s3://data/{shard.name}").upload(shard)
            shard.unlink()
        link.latency, started = args.latency, time.perf_counter()
        pool = tailwise.add("s3://data", pool=Path(scratch, "pool"))
        print(f"indexing: {args.samples / (time.perf_counter() - started):,.0f}/s", flush=True)
        store = s3fs.S3FileSystem()
        urls = [
            f"pipe:curl -sf --noproxy '*' '{store.sign(f'data/{s.name}', 3600)}'" for s in shards
        ]

        def loader(order, break_every=0):
            link.break_every = break_every
            plan = tailwise.make_plan(pool, order, method="random", order=order)
            yield from tailwise.Loader(plan, BATCH, SIZE, workers=WORKERS)
            link.break_every = 0

        contenders = {
            "order shards": lambda: loader("shards"),
            "webdataset": lambda: peer(urls, SIZE),
            "order shards, with broken connections": lambda: loader("shards", args.break_every),
            "order shuffle, 12 batches": lambda: islice(loader("shuffle"), 12),
        }
        runs = [[timed(make, link) for make in contenders.values()] for _ in range(REPEATS)]
        for name, own in zip(contenders, zip(*runs, strict=True), strict=True):
            rate, first, requests, megabytes = map(statistics.median, zip(*own, strict=True))
            print(
                f"{name}: {rate:,.0f}/s, first batch {first:.1f} s, {requests:,} requests, "
                f"{megabytes:,.0f} MB"
            )


if __name__ == "__main__":
    main()
