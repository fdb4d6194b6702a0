"""Small real pictures, tars and folders for the tests."""

import gzip
import hashlib
import io
import json
import subprocess
import sys
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import tailwise
from tailwise.columns.view import View
from tailwise.remote import Remote
from tailwise.sources.picture_bytes import read_pictures
from tailwise.store.manifest import Manifest
from tailwise.store.snapshot import Snapshot

TWO_RANKS = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]

ROUNDING = 2e-4 if torch.cuda.is_available() else 1e-5  # in a gain; a GPU searches in float16


def picture(seed, format="JPEG", size=(48, 40)):
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    return encoded(Image.fromarray(blocks).resize(size), format)


def encoded(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def write_tar(path, members, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", **options) as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(as_bytes(content))
            tar.addfile(info, io.BytesIO(as_bytes(content)))
    return path


def sample_files(n, key):
    return {f"{key}.jpg": picture(n), f"{key}.txt": f"caption {n}", f"{key}.cls": str(n % 3)}


def write_shard(path, numbers):
    """Sample n has the key "n", the caption "caption n" and the label n % 3."""
    return write_tar(path, [member for n in numbers for member in sample_files(n, n).items()])


def uid(n):
    return hashlib.md5(b"%d" % n).hexdigest()


def write_scored_shard(path, numbers):
    """As `write_shard`, with keys of three digits and metadata that rise with n."""
    files = {}
    for n in numbers:
        record = {"uid": uid(n), "width": n, "clip_score": n / 100, "odd": n if n % 2 else None}
        files |= sample_files(n, f"{n:03}") | {f"{n:03}.json": json.dumps(record)}
    return write_tar(path, files.items())


def write_folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(as_bytes(content))
    return root


def uploaded(folder, prefix):
    for path in filter(Path.is_file, folder.rglob("*")):
        Remote(f"{prefix}/{path.relative_to(folder)}").upload(path)
    return prefix


def damage(path, content):
    """Overwrite this content where it lies in a file."""
    path.write_bytes(path.read_bytes().replace(content, bytes(len(content))))


def quiet_plan(source, **options):
    """A plan of the pool beside the source, with the source added. No encoder runs."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(has|have) not been opened yet")
        return tailwise.make_plan(tailwise.add(source, pool=source.parent / "pool"), **options)


def rows(pool, *columns):
    return list(zip(*pool.table(columns).to_pydict().values(), strict=True))


def pictures(pool):
    """Each row's bytes, or None."""
    return [None if p.problem else p() for p in read_pictures(View(Snapshot.open(pool.path)))]


def command(*arguments):
    return [sys.executable, "-m", "tailwise", *map(str, arguments)]


def run(*arguments, cwd=None):
    return subprocess.run(command(*arguments), cwd=cwd, capture_output=True, text=True)


def blobs(sizes, width=32, spread=0.05, seed=0):
    """Unit vectors in well-parted groups of these sizes, and each one's group."""
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = unit(random.normal(size=(len(sizes), width)))
    return unit(centres[groups] + spread * random.normal(size=(len(groups), width))), groups


def unit(vectors):
    vectors = np.asarray(vectors, np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def plain_gains(vectors, k=4):
    """One row after another, against every earlier row."""
    vectors = unit(vectors)
    cosines = vectors @ vectors.T
    nearest = [np.sort(cosines[row, :row])[-k:] for row in range(len(vectors))]
    return np.array([1 - some.mean() if len(some) else 1 for some in nearest])


def part_files(pool, column):
    return [part.file for part in Manifest.read(pool.path).columns[column].parts]


def column(pool, name):
    return np.asarray(pool.table([name])[name])


def mean_cosine(vectors, result):
    return np.einsum("ij,ij->i", unit(vectors), result.centroids[result.assignments]).mean()


def plain_lloyd(vectors, k, seed):
    centroids = vectors[np.random.default_rng(seed).choice(len(vectors), k, replace=False)]
    for _ in range(10):
        sums = centroids * 1e-9
        np.add.at(sums, (vectors @ centroids.T).argmax(1), vectors)
        centroids = unit(sums)
    return (vectors @ centroids.T).max(1).mean()


def holds(pool, content):
    """Whether these bytes are in any file of the pool."""
    return any(content in path.read_bytes() for path in pool.path.rglob("*") if path.is_file())


def fed_rows(loader):
    """The rows of one pass."""
    return [row for batch in loader for row in batch.rows.tolist()]


def write_parquet(path, numbers, **columns):
    """Pictures inside the table, with captions and no keys."""
    own = {"image": list(map(picture, numbers)), "text": [f"caption {n}" for n in numbers]}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(own | columns), path)
    return path


def compressed(tar):
    packed = tar.with_suffix(".tar.gz")
    packed.write_bytes(gzip.compress(tar.read_bytes()))
    tar.unlink()
    return packed
