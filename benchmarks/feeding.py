"""Time the Loader beside webdataset + Pillow, on shards made from a folder of JPEGs.

python benchmarks/feeding.py PHOTOS [--side 256] [--quality 95] [--size 112] [--cold]
"""

import argparse
import io
import os
import random
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import torch
import webdataset
from machine import decode_rate, jpegs
from PIL import Image
from torchvision.transforms import InterpolationMode, PILToTensor, RandomResizedCrop

import tailwise
from tailwise.images.crops import CHANCES, Crop

SHARDS, BATCH, WORKERS, REPEATS = 4, 256, 2, 3


def write_shards(pictures, folder, samples, per_shard):
    with webdataset.ShardWriter(f"{folder}/%05d.tar", maxcount=per_shard, verbose=0) as writer:
        for n in range(samples):
            sample = {"jpg": pictures[n % len(pictures)], "txt": f"photo {n}", "json": {"n": n}}
            writer.write({"__key__": f"{n:09}", **sample})
    return sorted(folder.glob("*.tar"))


def peer(shards, size):
    """DynamiCS's own way: read every sample, and decode those that win the flip of a coin."""
    crop = RandomResizedCrop(size, Crop.scale, interpolation=InterpolationMode.BICUBIC)

    def prepare(sample):
        image = Image.open(io.BytesIO(sample["jpg"])).convert("RGB")
        return PILToTensor()(crop(image)), sample["txt"].decode()

    stream = webdataset.WebDataset(list(map(str, shards)), shardshuffle=False)
    kept = stream.select(lambda _: random.random() < 0.5).map(prepare)
    return torch.utils.data.DataLoader(kept, BATCH, num_workers=WORKERS)


def forget(shards):
    """Drop the shards from the page cache."""
    for shard in shards:
        with shard.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def workers_gb(batches):
    """The private memory of a loader's processes, some batches into its epoch."""
    running = iter(batches)
    for _ in range(8):
        next(running)
    return sum(p.memory_full_info().uss for p in psutil.Process().children(recursive=True)) / 1e9


def difference(pictures, size):
    """From Pillow's full decoding and bicubic resizing of the same boxes, in levels of 255."""
    crop, out, errors = Crop(size=(size, size)), np.empty((3, size, size), np.uint8), []
    for data in pictures:
        chances, image = np.random.default_rng(len(errors)).random(CHANCES), io.BytesIO(data)
        crop(data, chances, out)
        image = Image.open(image)
        plain = image.crop(crop.box(*image.size, chances)).resize((size, size), Image.BICUBIC)
        errors.append(np.abs(out.transpose(1, 2, 0) - np.asarray(plain, float)).mean())
    return f"mean {np.mean(errors):.2f}, worst picture {np.max(errors):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--quality", type=int, default=95)
    parser.add_argument("--size", type=int, nargs="+", default=[112, 224])
    parser.add_argument("--samples", type=int, default=20_480)
    parser.add_argument("--cold", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", tailwise.TailwiseWarning)
    photos = sorted(args.photos.rglob("*.[jJ][pP]*[gG]"))[:1000]
    pictures = list(jpegs(photos, args.side, args.quality))
    with tempfile.TemporaryDirectory() as scratch:
        shards = write_shards(pictures, Path(scratch), args.samples, args.samples // SHARDS)
        plan = tailwise.make_plan(tailwise.add(shards, pool=Path(scratch, "pool")), method="random")
        contenders = {
            "tailwise": lambda size: tailwise.Loader(plan, BATCH, size, workers=WORKERS),
            "webdataset": lambda size: peer(shards, size),
        }
        for size in args.size:
            rates = {name: [] for name in contenders}
            for _ in range(REPEATS):
                for name, make in contenders.items():
                    if args.cold:
                        forget(shards)
                    started = time.perf_counter()
                    count = sum(len(batch[0]) for batch in make(size))
                    rates[name].append(count / (time.perf_counter() - started))
            ours, theirs = map(statistics.median, rates.values())
            print(
                f"{args.side} px to {size}: tailwise {ours:,.0f}/s, webdataset {theirs:,.0f}/s, "
                f"{ours / theirs:.2f}×; difference: {difference(pictures, size)}",
                flush=True,
            )
            limit = decode_rate(pictures)
            print(f"  limit: decoding alone {limit:,.0f}/s, or {limit / ours:.1f} times tailwise")
            memory = [workers_gb(make(size)) for make in contenders.values()]
            print("  memory of the workers: {:.2f} GB and {:.2f} GB".format(*memory))


if __name__ == "__main__":
    main()
