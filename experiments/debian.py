"""Class folders made from Debian's openclipart-png, openclipart-svg and dataset-fashion-mnist."""

import gzip
import json
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from tailwise.images.decode import UnreadablePicture

CLIP_ART, FASHION = Path("/usr/share/openclipart"), Path("/usr/share/datasets/fashion-mnist")
TITLES = "titles.json"


def write_clip_art(folder):
    """A picture's class is its folder, two levels deep. It is made as the demo's are."""
    demo, titles = runpy.run_path(Path(__file__).parents[1] / "scripts/make_demo_shard.py"), {}
    paths = sorted(path for path in CLIP_ART.glob("png/**/*.png") if not path.is_symlink())
    for number, path in enumerate(paths):
        name = path.relative_to(CLIP_ART / "png")
        (out := folder / "-".join(name.parent.parts[:2])).mkdir(parents=True, exist_ok=True)
        with suppress(UnreadablePicture):
            (out / f"{number}.webp").write_bytes(demo["thumbnail"](path))
            titles[number] = demo["credits"](CLIP_ART / "svg" / name.with_suffix(".svg"))["caption"]
    (folder / TITLES).write_text(json.dumps(titles))


def write_fashion(folder):
    """The 10,000 pictures of Fashion-MNIST's test set."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((FASHION / f"t10k-{n}-ubyte.gz").read_bytes()), np.uint8)[at:]
        for n, at in (("images-idx3", 16), ("labels-idx1", 8))
    )
    for number, (picture, label) in enumerate(zip(pixels.reshape(-1, 28, 28), labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / str(label) / f"{number}.png")
