"""Time embedding and the quick commands, on a folder of JPEGs.

python benchmarks/pipeline.py PHOTOS
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from itertools import count
from pathlib import Path

import torch
import transformers
from machine import distance, operations_of
from PIL import Image
from scale import measured
from sources import compare

import tailwise
from tailwise.devices import fastest_dtype

ENCODER = "facebook/dinov2-base"
PAPER = f"""
import sys, pathlib, faiss, torch, transformers
from PIL import Image
transformers.utils.logging.disable_progress_bar()
processor = transformers.AutoImageProcessor.from_pretrained("{ENCODER}")
dtype = {fastest_dtype(torch.device("cpu"))}
model = transformers.AutoModel.from_pretrained("{ENCODER}", dtype=dtype).requires_grad_(False)
images = [Image.open(path).convert("RGB") for path in pathlib.Path(sys.argv[1]).iterdir()]
batches = (processor(images[i : i + 8], return_tensors="pt") for i in range(0, len(images), 8))
vectors = torch.cat([model(**batch.to(dtype)).pooler_output for batch in batches]).float()
k = round(4 * len(vectors) ** 0.5)
faiss.Kmeans(768, k, niter=10, spherical=True, min_points_per_centroid=1).train(vectors.numpy())
"""


@torch.inference_mode()
def embed_with_transformers(folder, dtype):
    processor = transformers.AutoImageProcessor.from_pretrained(ENCODER)
    model = transformers.AutoModel.from_pretrained(ENCODER, dtype=dtype)
    paths, vectors = sorted(folder.iterdir()), []
    for start in range(0, len(paths), 8):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + 8]]
        vectors.append(model(**processor(images, return_tensors="pt").to(dtype)).pooler_output)
    return torch.cat(vectors)


def command(*arguments):
    line = [sys.executable, "-m", "tailwise", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--pictures", type=int, default=256)
    args = parser.parse_args()
    photos = sorted(args.photos.rglob("*.[jJ][pP]*[gG]"))
    warnings.simplefilter("ignore", tailwise.TailwiseWarning)
    with tempfile.TemporaryDirectory() as scratch:
        pools = (Path(scratch, f"pool{n}") for n in count())
        (few := Path(scratch, "few")).mkdir()
        for n, photo in enumerate(photos[:: len(photos) // args.pictures][: args.pictures]):
            (few / f"{n:04}.jpg").write_bytes(photo.read_bytes())
        done, dtype = [], fastest_dtype(torch.device("cpu"))
        embedding = compare(
            f"embed; peer in {str(dtype)[6:]}",
            args.pictures,
            tailwise=lambda: done.append(
                tailwise.embed(tailwise.add(few, pool=next(pools)), device="cpu")
            ),
            transformers=lambda: embed_with_transformers(few, dtype),
        )
        whole = compare(
            "whole, in a new process",
            args.pictures,
            tailwise=lambda: command("curate", few, "--pool", next(pools), "--device", "cpu")(),
            paper=lambda: subprocess.run([sys.executable, "-c", PAPER, few], check=True),
        )
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(
                transformers.AutoConfig.from_pretrained(ENCODER)
            )
            operations = operations_of(lambda: model(torch.empty(args.pictures, 3, 224, 224)))
        for job, seconds in ("embed", embedding), ("whole", whole):
            print(distance(f"for {job}, the encoder's products", operations, seconds))
        print(f"the paper's pipeline: {measured(few, program=['-c', PAPER])}")
        pool = tailwise.curate(pool=done[0])
        cosines = torch.cosine_similarity(
            torch.tensor(pool.vectors()[:]).float(), embed_with_transformers(few, torch.float32)
        )
        print(f"cosine to transformers in float32: {cosines.mean():.5f}, least {cosines.min():.5f}")
        for n, photo in enumerate(photos[1:9]):
            (more := Path(scratch, "more")).mkdir(exist_ok=True)
            (more / f"{n}.jpg").write_bytes(photo.read_bytes())
        here, out = ["--pool", pool.path], Path(scratch, "out")
        commands = {
            "--help": ["--help"],
            "status": ["status", *here],
            "curate with nothing to do": ["curate", few, *here],
            "curate 8 more": ["curate", more, *here],
            "plan": ["plan", "--seed", 1, *here],
            "report": ["report", *here],
            "export": ["export", "--format", "webdataset", "--out", out, *here],
            "curate them all": ["curate", few, "--pool", next(pools)],
        }
        for name, words in commands.items():
            print(f"{name}: {measured(*words)}", flush=True)
        os.environ["NUMBA_CACHE_DIR"] = str(Path(scratch, "kernels"))
        print(f"the same, compiling: {measured('curate', few, '--pool', next(pools))}")


if __name__ == "__main__":
    main()
