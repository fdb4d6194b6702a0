"""Time the Sampler on a large plan, beside torch's WeightedRandomSampler where that runs (Linux).

python benchmarks/epoch_order.py --samples 1e9
"""

import argparse
import multiprocessing
import tempfile
import time
from collections import deque
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from torch.utils.data import WeightedRandomSampler

from tailwise import Plan, Sampler

CLUSTERS, BATCH, TIMED_ROWS = 50_000, 256, 100_000_000


def private_megabytes():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1000


def report(name, sampler):
    before, started = private_megabytes(), time.perf_counter()
    rows = iter(sampler)
    list(islice(rows, BATCH))
    first, count = time.perf_counter() - started, min(TIMED_ROWS, len(sampler) - BATCH)
    deque(islice(rows, count - 1), maxlen=0)
    seconds = time.perf_counter() - started
    memory = private_megabytes() - before
    print(
        f"{name}: first batch {first:.2f} s, {count:,} rows in {seconds:.2f} s "
        f"({count / (seconds - first) / 1e6:.1f}M/s after the first batch), +{memory:.0f} MB"
    )


def as_a_rank(plan, members):
    """In a fresh process, with the members mapped from disk, as a pool's plan has them."""
    plan.strata = replace(plan.strata, members=np.load(members, mmap_mode="r"))
    report("tailwise.Sampler", Sampler(plan))
    if plan.pool_rows <= 2**24:
        report("WeightedRandomSampler", WeightedRandomSampler(plan.rates(), plan.epoch_length))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=float, default=2**24)
    samples = int(parser.parse_args().samples)

    zipf = 1 / np.arange(1, CLUSTERS + 1)
    block = np.random.default_rng(0).choice(CLUSTERS, 2**24, p=zipf / zipf.sum())
    clusters = np.resize(block.astype(np.uint16), samples)
    started = time.perf_counter()
    plan = Plan.from_clusters(clusters)
    print(f"{plan}, made in {time.perf_counter() - started:.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        np.save(members := Path(folder, "members.npy"), plan.strata.members)
        plan.strata = replace(plan.strata, members=None)
        rank = multiprocessing.get_context("spawn").Process(target=as_a_rank, args=(plan, members))
        rank.start()
        rank.join()


if __name__ == "__main__":
    main()
