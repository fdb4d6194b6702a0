"""How well each order mixes a pool that is sorted by class, and how often copies share a batch.

python benchmarks/mixing.py --samples 1e7

A class is a shard of 10,000 samples. The peer is a model of webdataset's usual settings: each of
64 workers reads shuffled shards through a buffer of 5,000, and makes 256 samples of a batch.
"""

import argparse

import numpy as np
from epoch_order import made_up

SHARD, WORKERS, BUFFER, LOCAL_BATCH = 10_000, 64, 5000, 256


def streamed(rows, random):
    """The same draws, with a sample's copies side by side in its shard."""
    rows = np.sort(rows)
    turns = random.permutation(rows[-1] // SHARD + 1)[rows // SHARD]
    line = rows[np.argsort(turns, kind="stable")]
    length = len(line) // WORKERS // LOCAL_BATCH * LOCAL_BATCH
    streams = line[: length * WORKERS].reshape(WORKERS, length)
    leaving = np.arange(length) + random.exponential(BUFFER, streams.shape)
    streams = np.take_along_axis(streams, np.argsort(leaving), 1)
    return streams.reshape(WORKERS, -1, LOCAL_BATCH).transpose(1, 0, 2).ravel()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=float, default=1e7)
    samples = int(parser.parse_args().samples)
    orders = {name: np.asarray(made_up(samples, name).epoch(0)) for name in ("shuffle", "shards")}
    orders["webdataset"] = streamed(orders["shuffle"], np.random.default_rng(0))
    counts = np.bincount(orders["shuffle"])
    print(f"{counts[counts > 1].sum() / counts.sum():.0%} of the draws are of repeated samples")
    for size in 256, 4096, 32_768:
        for name, rows in orders.items():
            batches = np.sort(rows[: len(rows) // size * size].reshape(-1, size))
            shards = 1 + np.count_nonzero(np.diff(batches // SHARD), 1).mean()
            copies = np.mean(np.diff(batches) == 0)
            print(f"batch {size:,}, {name}: {shards:,.0f} shards, {copies:.4%} further copies")


if __name__ == "__main__":
    main()
