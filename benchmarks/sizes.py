"""Compare embedding sizes, by speed and by how often a picture's nearest neighbour has its label.

python benchmarks/sizes.py CLASS_FOLDERS --sizes 224 168 --pictures 2000
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import tailwise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[224, 168])
    parser.add_argument("--pictures", type=int, default=2000)
    args = parser.parse_args()
    warnings.simplefilter("ignore", tailwise.TailwiseWarning)
    with tempfile.TemporaryDirectory() as scratch:
        pool = tailwise.add(args.folder, pool=Path(scratch, "pool"), limit=args.pictures)
        labels = np.asarray(pool.table(["label"])["label"])
        for size in args.sizes:
            started = time.perf_counter()
            vectors = tailwise.embed(pool, embed_size=size, rebuild=True).vectors().astype("f")
            rate = len(pool) / (time.perf_counter() - started)
            nearest = (vectors @ vectors.T - 3 * np.eye(len(pool), dtype="f")).argmax(1)
            print(f"{size} px: {rate:.1f}/s, {np.mean(labels[nearest] == labels):.1%}", flush=True)


if __name__ == "__main__":
    main()
