"""Time the Sampler on a large plan, beside torch's WeightedRandomSampler where that runs (Linux).

python benchmarks/epoch_order.py --samples 1e9 [--cold] [--order shards]

The clusters are made up. Each start is a fresh process, which maps the plan's arrays from disk.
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
from tailwise.mapped import blocks, gathered, map_array, scratch
from tailwise.plans.epoch import Strata

CLUSTERS, BATCH, TIMED_ROWS = 50_000, 256, 100_000_000
PIECE_ROWS = 80  # 2 MiB of pictures of 25 kB


def private_megabytes():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1000


def report(name, make):
    before, started = private_megabytes(), time.perf_counter()
    rows = iter(sampler := make())
    list(islice(rows, BATCH))
    first, count = time.perf_counter() - started, min(TIMED_ROWS, len(sampler) // 2 - BATCH)
    deque(islice(rows, count - 1), maxlen=0)
    seconds = time.perf_counter() - started
    memory = private_megabytes() - before
    print(
        f"{name}: first batch {first:.2f} s, then {count / (seconds - first) / 1e6:.1f}M rows/s "
        f"over {count:,}, +{memory:.0f} MB",
        flush=True,
    )


def as_a_rank(folder, settings, rows, state):
    def sampler():
        strata = Strata(**{path.stem: map_array(path) for path in Path(folder).glob("*.npy")})
        plan = Plan(replace(strata, sizes=strata.sizes.copy()), settings, rows)
        plan.fingerprint = state["fingerprint"]  # a saved plan has it on record
        made = Sampler(plan)
        made.load_state_dict(state)
        return made

    report(f"epoch {state['epoch']} from {state['consumed']:,}", sampler)
    if rows <= 2**24 and not state["consumed"]:
        plan = sampler().plan
        rates = plan.rates()
        report("WeightedRandomSampler", lambda: WeightedRandomSampler(rates, plan.epoch_length))


def made_up(samples, order, **options):
    zipf = 1 / np.arange(1, CLUSTERS + 1)
    block = np.random.default_rng(0).choice(CLUSTERS, 2**24, p=zipf / zipf.sum()).astype("u2")
    parts = (block[: samples - start] for start in range(0, samples, len(block)))
    plan = Plan.from_clusters(gathered(parts, samples, "u2"), **options)
    if order == "shards":
        places = scratch(samples, np.uint32)
        for span in blocks(samples):
            places[plan.strata.members[span]] = np.arange(span.start, span.stop) + 1
        pieces = np.stack([np.arange(0, samples, PIECE_ROWS)] * 3)
        plan.strata = replace(plan.strata, places=places, pieces=pieces)
        plan.settings = replace(plan.settings, order=order)
    return plan


def main():
    from feeding import forget  # not in the timed processes

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=float, default=2**24)
    parser.add_argument("--order", default="shuffle")
    parser.add_argument("--cold", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        plan = made_up(int(args.samples), args.order)
        print(f"{plan}, made in {time.perf_counter() - started:.1f} s", flush=True)
        for name, array in vars(plan.strata).items():
            np.save(Path(folder, name), array)
        start = Sampler(plan).state_dict()
        middle = start | {"epoch": 3, "consumed": plan.epoch_length // 2}
        settings, rows = plan.settings, plan.pool_rows
        del plan, array
        for state in start, middle:
            if args.cold:
                forget(Path(folder).glob("*.npy"))
            context = multiprocessing.get_context("spawn")
            rank = context.Process(target=as_a_rank, args=(folder, settings, rows, state))
            rank.start()
            rank.join()


if __name__ == "__main__":
    main()
