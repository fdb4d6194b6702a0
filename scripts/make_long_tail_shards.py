"""Cut a folder of class subfolders to a long tail, and write it as shuffled webdataset shards.

python scripts/make_long_tail_shards.py cifar-100/train shards --ratio 100
"""

import argparse
import random
from pathlib import Path

import webdataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--ratio", type=float, default=100, help="largest class / smallest")
    args = parser.parse_args()

    classes = sorted(path for path in args.folder.iterdir() if path.is_dir())
    samples = []
    for label, folder in enumerate(classes):
        paths = sorted(folder.iterdir())
        keep = int(len(paths) * args.ratio ** (-label / (len(classes) - 1)))
        samples += [(path, label) for path in paths[:keep]]
    random.Random(0).shuffle(samples)

    args.out.mkdir(parents=True, exist_ok=True)
    with webdataset.ShardWriter(f"{args.out}/%03d.tar", maxcount=1000, verbose=0) as writer:
        for number, (path, label) in enumerate(samples):
            caption = f"a photo of {path.parent.name.replace('_', ' ')}"
            fields = {path.suffix[1:]: path.read_bytes(), "txt": caption, "cls": label}
            writer.write({"__key__": f"{number:06}", **fields})


if __name__ == "__main__":
    main()
