"""Time the commands on a pool of very many shards, with their private memory (Linux).

python benchmarks/many_shards.py PHOTO.jpg --shards 100000
"""

import argparse
import io
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

import psutil
from machine import jpegs
from scale import measured

import tailwise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--shards", type=int, default=100_000)
    args = parser.parse_args()
    (picture,) = jpegs([args.photo], 32, 50)
    with tempfile.TemporaryDirectory() as folder:
        pool, shards = Path(folder, "pool"), Path(folder, "shards")
        shards.mkdir()
        for n in range(args.shards):
            with tarfile.open(shards / f"{n:06}.tar", "w") as tar:
                for name, data in (f"{n}.jpg", picture), (f"{n}.txt", b"photo %d" % n):
                    (member := tarfile.TarInfo(name)).size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        plan = ["plan", "--method", "random", "--order", "shards"]
        for words in ["add", shards], ["add", shards], plan, ["status"]:
            print(f"{words[0]}: {measured(*words, '--pool', pool)}", flush=True)
        loader = tailwise.Loader(tailwise.Pool(pool).plan(), 256, 32, workers=0)
        files = max(psutil.Process().num_fds() for _ in islice(loader, 20))
        print(f"manifest {(pool / 'manifest.json').stat().st_size:,} bytes; {files} open files")


if __name__ == "__main__":
    main()
