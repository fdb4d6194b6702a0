"""Time each stage on a large pool of vectors, as commands, with their private memory (Linux).

python benchmarks/scale.py patches.npy --rows 1000000 10000000 --width 256 [--engine ray]
"""

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import psutil
from gain import prepared

import tailwise
from tailwise.store.files import size_of

FILE_ROWS, CHECKED = 500_000, 500


def private_bytes(process):
    """Mapped files do not count: the system takes their pages back when it needs them."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return 1024 * int(status.split("RssAnon:")[1].split()[0])
    return 0


def measured(*words, program=("-m", "tailwise")):
    started, peak = time.perf_counter(), 0
    command = psutil.Popen([sys.executable, *program, *map(str, words)], stdout=DEVNULL)
    while command.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(map(private_bytes, [command, *command.children(recursive=True)])))
        time.sleep(0.05)
    assert not command.returncode, words
    return f"{time.perf_counter() - started:.1f} s, {peak / 1e9:.2f} GB"


def gain_error(pool):
    """Against exact search, on some rows."""
    vectors, rows = pool.vectors(), np.linspace(100, len(pool) - 1, CHECKED).astype(int)
    queries, best = vectors[rows].astype(np.float32), np.full((CHECKED, 4), -1.0, np.float32)
    for start in range(0, len(pool), 2**16):
        cosines = queries @ vectors[start : start + 2**16].astype(np.float32).T
        cosines[start + np.arange(cosines.shape[1]) >= rows[:, None]] = -1
        best = np.partition(np.hstack([best, cosines]), -4)[:, -4:]
    return np.abs(1 - best.mean(1) - np.asarray(pool.table(["gain"], rows)["gain"])).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--width", type=int)
    parser.add_argument("--engine", default="local")
    args = parser.parse_args()
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            pool, given, out = (Path(folder, name) for name in ("pool", "given", "out"))
            given.mkdir()
            vectors = prepared(args.vectors, rows, args.width)
            assert len(vectors) == rows, f"{args.vectors} has only {len(vectors):,} rows."
            for start in range(0, rows, FILE_ROWS):
                np.save(given / f"{start:010}.npy", vectors[start : start + FILE_ROWS])
            del vectors
            engine = ["--engine", args.engine]
            for words in [
                ["add", "--embeddings", given],
                ["embed"],
                ["score", *engine],
                ["cluster", *engine],
                ["plan"],
                ["plan", "--name", "combined", "--method", "combined", "--order", "shards"],
                ["status"],
                ["report"],
                ["export", "--format", "parquet", "--out", out, *engine],
                ["curate"],
            ]:
                took = measured(*words, "--pool", pool)
                print(f"{rows:,} rows, {' '.join(map(str, words[:3]))}: {took}", flush=True)
            error, manifest = gain_error(tailwise.Pool(pool)), size_of(pool / "manifest.json")
            print(f"pool {size_of(pool):,} bytes, manifest {manifest:,}; gain error {error:.5f}")


if __name__ == "__main__":
    main()
