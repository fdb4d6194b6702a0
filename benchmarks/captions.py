"""Swap some captions in pools of true pairs, derive δ, and count what it catches and touches.

python benchmarks/captions.py POOL... --only 'dog|pupp'

Each pool needs `tailwise embed --pair-encoder NAME`. A swap gives a picture the caption vector of
another with a different caption. Of five seeds, the mean and the worst are printed.
"""

import argparse

import numpy as np
import pyarrow.compute as pc

import tailwise
from tailwise.steps.derive_delta import SAMPLE_ROWS
from tailwise.vectors import threshold


def trial(pictures, texts, kinds, share, seed, rows):
    random = np.random.default_rng(seed)
    own = random.permutation(len(kinds))[:rows]
    given, swapped = own.copy(), np.arange(len(own)) < round(share * len(own))
    while (same := swapped & (kinds[given] == kinds[own])).any():
        given[same] = random.choice(own, same.sum())
    scores = np.einsum("ij,ij->i", pictures[own], texts[given])
    some = random.permutation(len(own))[:SAMPLE_ROWS]
    shuffled = threshold.shuffled_scores(
        pictures[own[some]], texts[given[some]], kinds[given[some]]
    )
    delta = threshold.derive(scores[some], shuffled)
    caught = np.mean(scores[swapped] < delta) if share else np.nan
    return delta, caught, np.mean(scores[~swapped] < delta)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="+")
    parser.add_argument("--only", default="", help="a pattern that captions must hold")
    parser.add_argument("--rows", type=int, help="draw this many pairs for each seed")
    args = parser.parse_args()
    for pool in map(tailwise.Pool, args.pools):
        table = pool.table(["original_caption", "original_score"])
        wanted = pc.match_substring_regex(table["original_caption"], args.only, ignore_case=True)
        rows = np.flatnonzero(pc.and_kleene(wanted, table["original_score"].is_valid()))
        pictures, texts = (pool.vectors(n)[rows].astype(np.float32) for n in ("pair_image", "text"))
        kinds = np.unique(np.asarray(table["original_caption"])[rows], return_inverse=True)[1]
        print(f"{pool.path.name}, {args.rows or len(rows):,} pairs")
        for share in 0, 0.1, 0.25:
            trials = [trial(pictures, texts, kinds, share, seed, args.rows) for seed in range(5)]
            delta, caught, touched = np.transpose(trials)
            print(
                f"  {share:3.0%} swapped: δ {delta.mean():.4f}, caught {caught.mean():.1%} "
                f"({caught.min():.1%}), touched {touched.mean():.1%} ({touched.max():.1%})"
            )


if __name__ == "__main__":
    main()
