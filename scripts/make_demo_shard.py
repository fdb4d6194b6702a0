"""Make the demo's shard from Debian's openclipart-png and openclipart-svg.

python scripts/make_demo_shard.py /usr/share/openclipart src/tailwise/demo/openclipart.tar
"""

import argparse
import io
import json
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from tailwise.images.decode import UnreadablePicture, decode

PICTURES = 1000
LONGEST_SIDE = 192


def credits(svg: Path) -> dict[str, str]:
    """The work's title and its artist, as the SVG's own metadata gives them."""
    paths = {"caption": ".//{*}Work/{*}title", "artist": ".//{*}Work/{*}creator//{*}title"}
    try:
        tree = ElementTree.parse(svg)
    except (ElementTree.ParseError, ValueError):
        return dict.fromkeys(paths, "")
    return {name: " ".join(tree.findtext(path, "").split()) for name, path in paths.items()}


def thumbnail(png: Path) -> bytes:
    image = decode(png.read_bytes())
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
    encoded = io.BytesIO()
    image.save(encoded, "WEBP", quality=60, method=6)
    return encoded.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the folder that holds png/ and svg/")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    pictures = args.library / "png"
    paths = sorted(path for path in pictures.rglob("*.png") if not path.is_symlink())
    with tarfile.open(args.out, "w", format=tarfile.GNU_FORMAT) as shard:
        for place in np.arange(PICTURES) * len(paths) // PICTURES:
            for path in paths[place:]:
                try:
                    picture = thumbnail(path)
                    break
                except UnreadablePicture:
                    continue
            name = path.relative_to(pictures)
            fields = credits(args.library / "svg" / name.with_suffix(".svg"))
            record = json.dumps(fields | {"label": name.parts[0]}).encode()
            key = name.with_suffix("").as_posix().replace(".", "_")
            for suffix, content in ("webp", picture), ("json", record):
                member = tarfile.TarInfo(f"{key}.{suffix}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    main()
