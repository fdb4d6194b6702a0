"""Time tailwise.kmeans beside SuperKMeans and faiss: fit, then assign every row.

python benchmarks/kmeans.py patches.npy --k 8192

Each run is a fresh process, timed from before the library's import. The contenders take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def with_tailwise(vectors, k, seed):
    import tailwise

    result = tailwise.kmeans(vectors, k, seed, device="cpu")
    return result.centroids, result.assignments


def with_superkmeans(vectors, k, seed):
    """Flat, on all rows up to its cap of 256 a centroid, with its fast assignment."""
    from superkmeans import SuperKMeans

    model = SuperKMeans(
        k, vectors.shape[1], hierarchical=False, sampling_fraction=1.0, angular=True, seed=seed
    )
    centroids = model.train(vectors)
    return centroids, model.assign_training_points(vectors, centroids)


def with_faiss(vectors, k, seed):
    """DynamiCS's settings. OPENBLAS_CORETYPE can change its speed severalfold: try it."""
    import faiss

    settings = {"niter": 10, "max_points_per_centroid": 1000, "min_points_per_centroid": 1}
    model = faiss.Kmeans(vectors.shape[1], k, spherical=True, seed=seed, **settings)
    model.train(vectors)
    return model.centroids, model.index.search(vectors, 1)[1].ravel()


CONTENDERS = {"tailwise": with_tailwise, "superkmeans": with_superkmeans, "faiss": with_faiss}


def peak_gb():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1e6


def measure(name, path, k, seed):
    vectors = np.load(path).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    started = time.perf_counter()
    centroids, assignments = CONTENDERS[name](vectors, k, seed)
    seconds, peak = time.perf_counter() - started, peak_gb()
    centroids = centroids / np.linalg.norm(centroids, axis=1, keepdims=True)
    sizes, some = np.bincount(assignments, minlength=k), slice(None, None, 50)
    return {
        "seconds": seconds,
        "peak GB": peak,
        "cosine": float(np.einsum("ij,ij->i", vectors, centroids[assignments]).mean()),
        "nearest": float(np.mean((vectors[some] @ centroids.T).argmax(1) == assignments[some])),
        **{f"size p{p}": np.percentile(sizes, p) for p in (10, 50, 90)},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--k", type=int, required=True)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["superkmeans", "faiss"], choices=CONTENDERS)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        print(json.dumps(measure(args.one[0], args.vectors, args.k, int(args.one[1]))))
        return

    from machine import distance  # not in the timed processes

    runs = {name: [] for name in ["tailwise", *args.peers]}
    for seed in range(args.repeats):
        for name, results in runs.items():
            command = [sys.executable, *sys.argv, "--one", name, str(seed)]
            results.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
    stored = np.load(args.vectors, "r")
    print(f"{stored.shape}, k = {args.k}, {os.cpu_count()} cores, medians:")
    for name, results in runs.items():
        figures = {key: np.median([result[key] for result in results]) for key in results[0]}
        pairs = zip(results, runs["tailwise"], strict=True)
        figures["ratio"] = np.median([peer["seconds"] / own["seconds"] for peer, own in pairs])
        print(f"{name:12}", *(f"{key} {value:.4g}" for key, value in figures.items()), sep="  ")
    seconds = np.median([run["seconds"] for run in runs["tailwise"]])
    print(distance("one exact assignment's products", 2 * stored.size * args.k, seconds))


if __name__ == "__main__":
    main()
