"""Time adding 10,000 vectors to pools of two sizes, and compare adding in parts and at once.

python benchmarks/growth.py patches.npy --width 256 --sizes 200000 2000000

The pools hold vectors and no pictures. Each timing opens the pool and its saved index, scores the
new rows, and saves the index again.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from gain import exact_gains, prepared

import tailwise
from tailwise import graph
from tailwise.columns.rules import EncoderState
from tailwise.sources.sample import Reading, Sample, to_table
from tailwise.steps.ledger import STREAM, Ledger
from tailwise.store.writer import writing

ADDED, PART_ROWS = 10_000, 2**18


def append(pool, vectors):
    with writing(pool, create=True) as writer:
        (pool / STREAM).mkdir(exist_ok=True)
        graph.record_state(writer, "embed", EncoderState(identity={"size": 0}))
        for part in np.split(vectors, range(PART_ROWS, len(vectors), PART_ROWS)):
            ledger = Ledger(writer)
            ledger.enter_pushed(Reading(to_table([Sample("")] * len(part))))
            ledger.commit()
            values = {
                "image_vectors": part,
                "picture_problems": pa.table({"problem": pa.nulls(len(part), "string")}),
            }
            writer.commit({name: writer.appended(name, value) for name, value in values.items()})


def gains(pool):
    return np.asarray(tailwise.Pool(pool).table(["gain"])["gain"])


def command(*words):
    return lambda pool: subprocess.run(
        [sys.executable, "-m", "tailwise", *words, "--pool", pool], check=True, capture_output=True
    )


def seconds(job, pool):
    started = time.perf_counter()
    job(pool)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--width", type=int)
    parser.add_argument("--sizes", type=int, nargs="+", default=[200_000, 2_000_000])
    args = parser.parse_args()
    jobs = {"Python": tailwise.score, "command": command("score")}
    vectors = prepared(args.vectors, max(args.sizes) + 3 * len(jobs) * ADDED, args.width)

    with tempfile.TemporaryDirectory() as folder:
        pool, smallest = Path(folder, "pool"), vectors[: min(args.sizes)]
        for part in np.array_split(smallest, 10):
            append(pool, part)
            tailwise.score(pool)
        at_once = tailwise.information_gain(smallest)
        print(
            f"in ten parts and at once: mean difference {np.abs(gains(pool) - at_once).mean():.5f}"
        )

        for size in args.sizes:
            shutil.rmtree(pool)
            append(pool, vectors[:size])
            print(f"{size:,} rows: scored in {seconds(tailwise.score, pool):.1f} s")
            times, stop = {name: [] for name in jobs}, size
            for name in [*jobs] * 3:
                append(pool, vectors[stop : (stop := stop + ADDED)])
                times[name].append(seconds(jobs[name], pool))
            some = np.arange(size, stop, 30)
            error = np.abs(gains(pool)[some] - exact_gains(vectors[:stop], some)).mean()
            medians = ", ".join(f"{name} {np.median(each):.2f} s" for name, each in times.items())
            print(f"  adding {ADDED:,}: {medians}; mean error {error:.5f}", flush=True)


if __name__ == "__main__":
    main()
