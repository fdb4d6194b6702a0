"""Run the k-means and gain benchmarks once each on other widths, other k, and many copies.

python benchmarks/shapes.py patches.npy

A row that is wider than the encoder's goes on with the next token. With copies, half of the rows
are those of a thousand others, by Zipf's law.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from gain import prepared

QUICK_PEER = ["--peers", "superkmeans"]
RUNS = [
    ("kmeans", "narrow", ["--k", "100"]),
    ("kmeans", "narrow", ["--k", "50000", *QUICK_PEER]),
    ("kmeans", "wide", ["--k", "8192", *QUICK_PEER]),
    ("kmeans", "copies", ["--k", "8192"]),
    ("gain", "wide", ["--rows", "50000"]),
    ("gain", "copies", ["--rows", "100000"]),
]


def main():
    stored, narrow = np.load(sys.argv[1]), prepared(sys.argv[1], None, 256)
    copies, zipf = narrow.copy(), 1 / np.arange(1, 1001)
    copies[1::2] = narrow[
        np.random.default_rng(0).choice(1000, len(narrow) // 2, p=zipf / sum(zipf))
    ]
    wide = np.hstack([stored, np.roll(stored, -1, 0)])[:, :1024]
    with tempfile.TemporaryDirectory() as folder:
        for name, vectors in {"narrow": narrow, "copies": copies, "wide": wide}.items():
            np.save(Path(folder, name), vectors)
        for job, name, flags in RUNS:
            print(f"{job}, {name}:", flush=True)
            script, file = Path(__file__).with_name(f"{job}.py"), f"{folder}/{name}.npy"
            subprocess.run([sys.executable, script, file, "--repeats", "1", *flags], check=True)


if __name__ == "__main__":
    main()
