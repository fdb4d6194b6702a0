"""The data sets under one folder, and their vectors, which are computed once.

    DATA/cifar-100/{train,test}/CLASS/*.png
    DATA/caltech-101/CLASS/*.jpg
    DATA/flickr8k/images/*.jpg and DATA/flickr8k/Flickr8k.token.txt

Open Clip Art and Fashion-MNIST come from the packages that debian.py names.

python experiments/sets.py DATA     # embeds them all, which the tables otherwise do as they go
"""

import json
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import debian
import numpy as np
from PIL import Image, ImageEnhance

import tailwise

# The strata come from the paper's encoder, and the heads learn from another one's vectors.
TEACHER, STUDENT = "facebook/dinov2-base", "facebook/dinov2-small"
FLOODED, ORIGINALS, COPIES = 10, 200, 10


@dataclass(frozen=True)
class Pictures:
    """A folder of class folders, in the order of the paths."""

    folder: Path
    cache: Path

    @cached_property
    def paths(self):
        return sorted(self.folder.glob("*/*.*"))

    @cached_property
    def names(self):
        return np.array([path.parent.name for path in self.paths])

    @cached_property
    def labels(self):
        return np.unique(self.names, return_inverse=True)[1]

    def vectors(self, encoder):
        file = self.cache / f"{self.folder.name}-{Path(encoder).name}.npy"
        if not file.exists():
            pool = tailwise.add(self.folder, pool=file.with_suffix(""), split="all")
            tailwise.embed(pool, encoder=encoder)
            rows = {key: row for row, key in enumerate(pool.table(["key"])["key"].to_pylist())}
            order = [rows[str(path.relative_to(self.folder))] for path in self.paths]
            np.save(file, pool.vectors()[order])
            shutil.rmtree(pool)
        return np.load(file)


class Titled(Pictures):
    """Open Clip Art, with its own titles as names. Some are empty."""

    @cached_property
    def names(self):
        known = json.loads((self.folder / debian.TITLES).read_text())
        return np.array([known[path.stem] for path in self.paths], object)


class Sets:
    def __init__(self, root):
        self.root, self.cache = root, root / "cache"
        self.cache.mkdir(exist_ok=True)
        self.train = Pictures(root / "cifar-100" / "train", self.cache)
        self.test = Pictures(root / "cifar-100" / "test", self.cache)
        self.caltech = Pictures(root / "caltech-101", self.cache)

    @cached_property
    def copies(self):
        """Of every tenth CIFAR class, 200 pictures ten times over, cropped and lit anew."""

        def write(folder):
            random = np.random.default_rng(0)
            for label in np.unique(self.train.labels)[::FLOODED]:
                for row in np.flatnonzero(self.train.labels == label)[:ORIGINALS]:
                    _write_copies(self.train.paths[row], folder, random)

        return self._made("copies", write)

    @cached_property
    def clip_art(self):
        return self._made("clip-art", debian.write_clip_art)

    @cached_property
    def titled(self):
        return Titled(self.clip_art.folder, self.cache)

    @cached_property
    def fashion(self):
        return self._made("fashion", debian.write_fashion)

    def _made(self, name, write):
        if not (folder := self.cache / name).exists():
            write(draft := folder.with_suffix(".draft"))
            draft.rename(folder)
        return Pictures(folder, self.cache)


def _write_copies(path, folder, random):
    (folder := folder / path.parent.name).mkdir(parents=True, exist_ok=True)
    original = Image.open(path).convert("RGB")
    for number in range(COPIES):
        left, top, right, bottom = random.integers(3, size=4)
        copy = original.crop((left, top, original.width - right, original.height - bottom))
        copy = ImageEnhance.Brightness(copy).enhance(random.uniform(0.85, 1.15))
        copy.save(folder / f"{path.stem}-{number}.png")


if __name__ == "__main__":
    sets = Sets(Path(sys.argv[1]))
    sets.test.vectors(STUDENT)
    for pictures in sets.train, sets.copies, sets.caltech, sets.clip_art, sets.fashion:
        for encoder in TEACHER, STUDENT:
            pictures.vectors(encoder)
