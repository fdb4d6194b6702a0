"""Compare local captioners on a cleaned pool's first pictures, by speed and by score.

python benchmarks/captioners.py POOL MODEL... --pictures 32
"""

import argparse
import time
from pathlib import Path

import numpy as np

from tailwise.columns.rules import Rules
from tailwise.columns.schemas import stored_table
from tailwise.models.loaded import Models
from tailwise.models.settings import CleanSettings
from tailwise.steps.caption_scores import pair_encoder, score_captions
from tailwise.steps.recaption import CaptionTask
from tailwise.store.snapshot import Snapshot


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--pictures", type=int, default=32)
    args = parser.parse_args()
    pool, models, rows = Snapshot.open(args.pool), Models(), np.arange(args.pictures)
    delta = Rules.of(pool).delta
    own = np.asarray(stored_table(pool, "caption_scores")["score"])[rows]
    print(f"δ {delta}; the pictures' own captions score {own.mean():.3f}")
    for name in args.models:
        settings = CleanSettings(captioner=name)
        models.captioner(settings, None)
        started = time.perf_counter()
        _, captions, _ = CaptionTask(pool, settings, None, models)(rows)
        rate = len(rows) / (time.perf_counter() - started)
        captions = [text if isinstance(text, str) else "" for text in captions]
        _, scores = score_captions(
            pair_encoder(pool, models), pool.array("pair_image_vectors")[rows], captions
        )
        passed = np.sum(scores >= delta)
        print(f"{name}: {rate:.2f}/s, score {scores.mean():.3f}, {passed} of {len(rows)} pass")
        print(*(f"  {caption}" for caption in captions[:8]), sep="\n", flush=True)


if __name__ == "__main__":
    main()
