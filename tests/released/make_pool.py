"""Make the archive of a released pool format, with what that release read from the pool.

Run it at the release's commit, and never again for that format:

    PYTHONPATH=tests python tests/released/make_pool.py tests/released/format-1.tar.gz

A pool records the absolute paths of its sources, so everything is made in the folder /example.
"""

import gzip
import json
import shutil
import sys
import tarfile
import warnings
from pathlib import Path

import pyarrow.parquet as pq
from colours import Server, colour, patch, swapped, train_clip, write_patches
from making import encoded, write_folder

import tailwise

HOME = Path("/example")
METHODS = ("auto", "concepts", "classes", "dynamics", "combined", "infogrowth", "two-phase")
METHODS += ("random", "cap", "density", "top-score")


def write_sources(data):
    described = {
        n: {"txt": f"a {colour(n)} patch", "json": json.dumps({"url": f"https://example.com/{n}"})}
        for n in range(8)
    }
    plain = write_patches(data / "a.tar", range(40), described | swapped(9, 20))
    packed = write_patches(data / "b.tar.gz", range(40, 56))
    packed.write_bytes(gzip.compress(packed.read_bytes(), mtime=0))
    files = {f"{colour(n)}/{n}.png": encoded(patch(n), "PNG") for n in range(56, 80)}
    banned = write_patches(data / "banned/0.tar", range(80, 82))
    return [plain, packed, write_folder(data / "classes", files), banned]


def make_pool(server):
    model = train_clip(HOME / "model")
    pool = tailwise.curate(
        write_sources(HOME / "data"),
        pool=HOME / "pool",
        name="early",
        encoder=model,
        pair_encoder=model,
        captioner=server.url,
        delta=0.5,
        duplicate_cosine=0.99999,
        clusters=8,
    )
    with tailwise.Stream(pool) as stream:
        stream.push_many([(patch(n), f"a {colour(n)} square") for n in range(82, 86)])
    tailwise.curate(pool=pool, exclude=write_patches(HOME / "data/eval.tar", [5]))
    for method in METHODS:
        tailwise.make_plan(pool, method, method=method)
    tailwise.make_plan(pool, "shards", order="shards", draw="independent")
    tailwise.make_plan(pool, "filtered", where="'patch' in caption", draw="static")
    tailwise.make_plan(pool, "random", seed=1)
    tailwise.prune("random@1", pool=pool)
    tailwise.export(pool.plan(), "webdataset", HOME / "export")
    tailwise.withdraw(pool, url="https://example.com/3", key=["42", "83"])
    tailwise.withdraw(pool, source=HOME / "data/banned")
    return pool


def loader_of(plan):
    """The pictures are 32 pixels wide, so this crop leaves their pixels as they are."""
    return tailwise.Loader(plan, 4, 32, crop="center", workers=0, template="a photo of a {c}.")


def described(batches):
    return [
        [batch.rows.tolist(), batch.captions, batch.labels.tolist(), int(batch.images.sum())]
        for batch in batches
    ]


def observations(pool):
    manifest = json.loads((pool.path / "manifest.json").read_text())
    versions = [f"{name}@{n}" for name, numbers in manifest["plans"].items() for n in numbers]
    epochs = {v: [list(pool.plan(v).epoch(number)) for number in range(3)] for v in versions}
    loader = loader_of(pool.plan("default@1"))
    loader.set_epoch(1)
    batches = iter(loader)
    next(batches), next(batches)
    state = loader.state_dict()
    return {"epochs": epochs, "state": state, "batches": described([*batches, *loader])}


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    warnings.simplefilter("ignore")
    HOME.mkdir()
    with Server() as server:
        pool = make_pool(server)
    (HOME / "observed.json").write_text(json.dumps(observations(pool)))
    pq.write_table(pool.table(), HOME / "table.parquet")
    with tarfile.open(sys.argv[1], "w:gz") as archive:
        for name in "data", "model", "pool", "observed.json", "table.parquet":
            archive.add(HOME / name, name, filter=without_owner)
    shutil.rmtree(HOME)


if __name__ == "__main__":
    main()
