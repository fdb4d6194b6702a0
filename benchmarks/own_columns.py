"""Time `attach` beside a merge in pandas, and what `compute` adds to a step that does nothing.

python benchmarks/own_columns.py --rows 500000 5000000
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import tailwise


class Doubling:
    reads, writes = ("aesthetic",), {"doubled": float}

    def compute(self, rows):
        return {"doubled": 2 * np.asarray(rows["aesthetic"])}


def merge_in_pandas(folder):
    samples, scores = (pd.read_parquet(folder / f"{name}.parquet") for name in ("v", "scores"))
    merged = samples.merge(scores, on="key", how="left", validate="one_to_one")
    merged[["aesthetic"]].to_parquet(folder / "merged.parquet")


def seconds(job, *arguments, **options):
    """The median of three runs."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        job(*arguments, **options)
        times.append(time.perf_counter() - started)
    return sorted(times)[1]


def measure(folder, rows):
    random = np.random.default_rng(0)
    keys = pa.array(np.char.zfill(np.arange(rows).astype(str), 9))
    np.save(folder / "v.npy", np.ones((rows, 2), np.float16))
    pq.write_table(pa.table({"key": keys}), folder / "v.parquet")
    scores = {"key": keys.take(random.permutation(rows)), "aesthetic": random.random(rows)}
    pq.write_table(pa.table(scores), folder / "scores.parquet")
    pool = tailwise.add(pool=folder / "pool", embeddings=folder / "v.npy")
    times = {
        "attach by key": seconds(tailwise.attach, pool, folder / "scores.parquet"),
        "pandas": seconds(merge_in_pandas, folder),
        "attach an array": seconds(tailwise.attach, pool, {"aesthetic": scores["aesthetic"]}),
        "compute": seconds(tailwise.compute, pool, Doubling(), rebuild=True),
    }
    print(f"{rows:,} rows: " + ", ".join(f"{name} {own:.2f} s" for name, own in times.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), rows)


if __name__ == "__main__":
    main()
