"""Flickr8k as a pool of 4,000 pairs, some with the wrong caption, and what cleaning makes of it.

python experiments/flickr.py DATA     # fills the cache; most of the time goes to new captions
"""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from sets import STUDENT, TEACHER

import tailwise
from tailwise.images.framing import within
from tailwise.models.captions import PICTURE_SIDE
from tailwise.models.loaded import Models
from tailwise.models.settings import PAIR_ENCODER, CleanSettings
from tailwise.steps.derive_delta import SAMPLE_ROWS
from tailwise.vectors import threshold

POOL, MOST_NOISE = 4000, 0.25
CAPTIONER = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class Pairs:
    """The pool's `rows` that are left, with their captions and those captions' vectors."""

    rows: np.ndarray
    captions: np.ndarray
    texts: np.ndarray


class Flickr:
    """Every eighth picture is held out, with its five captions. The pool has first captions."""

    def __init__(self, root):
        self._folder, self._cache, self._models = root / "flickr8k", root / "cache", Models()
        self._cache.mkdir(exist_ok=True)
        lists = defaultdict(list)
        for line in (self._folder / "Flickr8k.token.txt").read_text().splitlines():
            name, caption = line.split("\t")
            lists[name.partition("#")[0]].append(caption)
        paths = sorted(self._folder.glob("images/*.jpg"))
        self.test_paths = paths[::8][:1000]
        self.paths = [path for i, path in enumerate(paths) if i % 8][:POOL]
        self.test_captions = [lists[path.name] for path in self.test_paths]
        self.captions = np.array([lists[path.name][0] for path in self.paths], object)

    def _cached(self, name, compute):
        if not (file := self._cache / f"flickr-{name}.npy").exists():
            np.save(file, compute())
        return np.load(file)

    def vectors(self, encoder, test=False):
        name = Path(encoder).name + "-test" * test

        def compute():
            listing = self._cache / f"flickr-{name}.jsonl"
            paths = self.test_paths if test else self.paths
            listing.write_text("\n".join(json.dumps({"image": str(p.resolve())}) for p in paths))
            pool = tailwise.add(listing, pool=listing.with_suffix(""), split="all")
            return tailwise.embed(pool, encoder=encoder).vectors()[:]

        return self._cached(name, compute)

    def _encoded(self, captions):
        return self._models.pair(PAIR_ENCODER, None).captions(list(captions))

    @cached_property
    def texts(self):
        return self._cached("texts", lambda: self._encoded(self.captions))

    def noisy(self, share, seed):
        """Wrong captions fall among the first quarter of the rows, so that few need a new one."""
        random, given = np.random.default_rng(seed), np.arange(POOL)
        wrong = random.permutation(round(MOST_NOISE * POOL))[: round(share * POOL)]
        given[wrong] = np.roll(wrong, 1)
        order = random.permutation(POOL)
        return Pairs(order, self.captions[given[order]], self.texts[given[order]])

    def cleaned(self, pairs, recaption=True):
        """As `tailwise clean`: check, recaption, check again, else drop."""
        pictures = self.vectors(PAIR_ENCODER)[pairs.rows].astype(np.float32)
        scores, some = np.einsum("ij,ij->i", pictures, pairs.texts), slice(SAMPLE_ROWS)
        kinds = np.unique(pairs.captions[some], return_inverse=True)[1]
        shuffled = threshold.shuffled_scores(pictures[some], pairs.texts[some], kinds)
        delta = threshold.derive(scores[some], shuffled)
        captions, texts = pairs.captions.copy(), pairs.texts.copy()
        if recaption and len(mismatched := np.flatnonzero(scores < delta)):
            captions[mismatched], texts[mismatched] = self._new_captions(pairs.rows[mismatched])
        kept = np.einsum("ij,ij->i", pictures, texts) >= delta
        return Pairs(pairs.rows[kept], captions[kept], texts[kept])

    def _new_captions(self, rows):
        file = self._cache / "flickr-captions.jsonl"
        file.touch()
        known = {row: new for row, *new in map(json.loads, file.read_text().splitlines())}
        missing = [row for row in rows.tolist() if row not in known]
        for start in range(0, len(missing), 32):
            captioner = self._models.captioner(CleanSettings(captioner=CAPTIONER), None)
            some = missing[start : start + 32]
            reads = [partial(within, self.paths[row].read_bytes(), PICTURE_SIDE) for row in some]
            captions = [new if isinstance(new, str) else "" for new in captioner(reads)]
            with file.open("a") as out:
                for row, *new in zip(some, captions, self._encoded(captions).tolist(), strict=True):
                    known[row] = new
                    print(json.dumps([row, *new]), file=out)
        return tuple(zip(*(known[row] for row in rows.tolist()), strict=True))


if __name__ == "__main__":
    flickr = Flickr(Path(sys.argv[1]))
    flickr.vectors(STUDENT, test=True)
    for encoder in STUDENT, TEACHER:
        flickr.vectors(encoder)
    flickr.cleaned(flickr.noisy(MOST_NOISE, 0))
