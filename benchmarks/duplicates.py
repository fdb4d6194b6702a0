"""How many altered copies of photos match their originals, at several thresholds.

python benchmarks/duplicates.py PHOTOS --pictures 50
"""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import tailwise
from tailwise.vectors.matching import match
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import GainSettings

CHANGES = {
    "originals": lambda image: (image, 95),
    "JPEG quality 50": lambda image: (image, 50),
    "half the size": lambda image: (image.reduce(2), 90),
    "5% cut from each side": lambda image: (ImageOps.crop(image, min(image.size) // 20), 90),
    "mirrored": lambda image: (ImageOps.mirror(image), 90),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pictures", type=int, default=50)
    args = parser.parse_args()
    paths = sorted(args.folder.rglob("*.jpg"))
    photos = [Image.open(p).convert("RGB") for p in paths[:: len(paths) // args.pictures]]
    with tempfile.TemporaryDirectory() as pool, tailwise.Stream(pool) as stream:
        for change in CHANGES.values():
            files = []
            for image, quality in map(change, photos[: args.pictures]):
                image.save(file := io.BytesIO(), "JPEG", quality=quality)
                files.append((file.getvalue(),))
            stream.push_many(files)
        vectors = tailwise.Pool(pool).vectors().astype(np.float32)
    originals, *copies = np.split(vectors, len(CHANGES))
    others = (originals @ originals.T - np.eye(len(originals))).max(1)
    cosines = [others, *(np.sum(originals * some, 1) for some in copies)]
    for name, some in zip(["another photo", *list(CHANGES)[1:]], cosines, strict=True):
        print(f"{name:24}", *(f"{t}: {np.mean(some >= t):4.0%}" for t in (0.85, 0.9, 0.95)))
    held_out = UnitRows(originals), np.arange(len(originals)), GainSettings.duplicate_cosine
    print("excluded:", *(f"{match(some, *held_out)[1].mean():.0%}" for some in copies))


if __name__ == "__main__":
    main()
