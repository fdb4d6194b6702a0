"""Time tailwise.information_gain beside hnswlib, and measure each one's error against exact search.

python benchmarks/gain.py patches.npy --rows 200000 --width 256

The rows are shuffled. Each run is a fresh process, timed from before the library's import.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from kmeans import peak_gb

K = 4


def with_tailwise(vectors):
    import tailwise

    return tailwise.information_gain(vectors, K, device="cpu")


def graph_for(vectors):
    """With the settings of InfoGrowth's notebook."""
    import hnswlib

    graph = hnswlib.Index("cosine", vectors.shape[1])
    graph.init_index(len(vectors), M=48, ef_construction=100)
    graph.set_ef(32)
    return graph


def one_at_a_time(vectors):
    graph, gains = graph_for(vectors), np.ones(len(vectors))
    for row, vector in enumerate(vectors):
        if row:
            gains[row] = graph.knn_query(vector, min(row, K))[1].mean()
        graph.add_items(vector, row)
    return gains


def in_batches(vectors, size=256):
    """On all cores. A batch searches the graph and, exactly, itself."""
    graph, gains = graph_for(vectors), np.ones(len(vectors))
    for start in range(0, len(vectors), size):
        batch = vectors[start : start + size]
        own = np.where(np.tri(len(batch), k=-1), 1 - batch @ batch.T, 1)
        near = np.hstack([own, graph.knn_query(batch, K)[1]]) if start else own
        gains[start : start + size] = np.partition(near, K - 1)[:, :K].mean(1)
        graph.add_items(batch)
    return gains


CONTENDERS = {
    "tailwise": with_tailwise,
    "hnswlib": one_at_a_time,
    "batched": in_batches,
}


def prepared(path, rows, width):
    """Shuffled unit rows, cut to their leading principal directions."""
    stored = np.load(path, "r")
    order = np.random.default_rng(0).permutation(len(stored))[:rows]
    parts = np.array_split(order, 1 + len(order) // 10**5)
    axes = np.eye(stored.shape[1], dtype=np.float32)
    if width:
        sample = stored[parts[0]].astype(np.float32)
        axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :width]
    blocks = (stored[part].astype(np.float32) @ axes for part in parts)
    return np.concatenate([(b / np.linalg.norm(b, axis=1)[:, None]).astype("f2") for b in blocks])


def exact_gains(vectors, rows):
    vectors = vectors.astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    gains = []
    for some in np.array_split(rows, 1 + len(rows) * len(vectors) // 10**8):
        for row, cosines in zip(some, vectors[some] @ vectors[: some[-1]].T, strict=True):
            gains.append(1 - np.partition(cosines[:row], -K)[-K:].mean())
    return np.array(gains)


def environment(name):
    """NumPy's idle threads would spin on the cores that hnswlib's need."""
    return os.environ | ({"OPENBLAS_NUM_THREADS": "1"} if name == "batched" else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--width", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=[*CONTENDERS][1:], choices=CONTENDERS)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        vectors, started = np.load(args.vectors).astype(np.float32), time.perf_counter()
        gains = CONTENDERS[args.one](vectors)
        print(json.dumps([time.perf_counter() - started, peak_gb(), gains.tolist()]))
        return

    from machine import distance  # not in the timed processes

    vectors = prepared(args.vectors, args.rows, args.width)
    some = np.arange(K, len(vectors), 1 + len(vectors) // 5000)
    expected, runs = exact_gains(vectors, some), {name: [] for name in ["tailwise", *args.peers]}
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, vectors)
        for _ in range(args.repeats):
            for name, results in runs.items():
                command = [sys.executable, __file__, file.name, "--one", name]
                *costs, gains = json.loads(subprocess.check_output(command, env=environment(name)))
                results.append([*costs, np.abs(np.array(gains)[some] - expected).mean()])
    print(f"{vectors.shape}, medians:")
    for name, results in runs.items():
        seconds, peak, error = np.median(results, 0)
        ratio = np.median(np.array(results)[:, 0] / np.array(runs["tailwise"])[:, 0])
        print(f"{name:14} {seconds:6.1f} s  {ratio:5.1f}×  error {error:.5f}  peak {peak:.1f} GB")
    seconds = np.median(runs["tailwise"], 0)[0]
    print(distance("an exact search's products", vectors.size * len(vectors), seconds))


if __name__ == "__main__":
    main()
