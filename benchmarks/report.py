"""Time the report of a large pool, and its opening in Chromium.

python benchmarks/report.py PHOTOS CAPTIONS.txt [--samples 1000000] [--clusters 4000 50000]

The photos and the captions are real and repeat. The vectors, clusters and gains are made up.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

import tailwise
from tailwise.columns.schemas import SCHEMAS
from tailwise.store.files import write_part
from tailwise.store.manifest import Column, Part
from tailwise.store.schemas import LOOKUPS
from tailwise.store.writer import writing

WIDTH = 256


def made_up(folder, photos, captions, samples, clusters):
    random = np.random.default_rng(0)
    weights = 1 / np.arange(20, clusters + 20)
    own = np.append(
        np.arange(clusters), random.choice(clusters, samples - clusters, p=weights / weights.sum())
    )
    random.shuffle(own)
    centres = random.standard_normal((clusters, 12), np.float32) @ random.standard_normal(
        (12, WIDTH), np.float32
    )
    np.save(
        folder / "v.npy",
        (centres[own] + random.standard_normal((samples, WIDTH), np.float32)).astype("e"),
    )
    texts = pa.array(captions).take((5 * own + random.integers(5, size=samples)) % len(captions))
    pq.write_table(pa.table({"key": np.arange(samples), "caption": texts}), folder / "v.parquet")
    tailwise.embed(tailwise.add(pool=folder / "pool", embeddings=folder / "v.npy"))
    tailwise.add(photos, pool=folder / "photos")
    with writing(folder / "photos") as theirs, writing(folder / "pool") as writer:

        def column(name, values, **more):
            return Column(parts=(Part(*write_part(writer.root, name, values)),), **more)

        table, located = writer.now.samples, theirs.now.samples
        for name in "file", "length", "stamp":
            values = located[name].take(np.arange(samples) % len(located))
            table = table.set_column(table.schema.get_field_index(name), name, values)
        sources = writer.now.lookup("sources").to_pylist()
        sources = pa.Table.from_pylist(
            [sources[0] | {"root": os.fspath(photos.resolve())}], LOOKUPS["sources"]
        )
        before = writer.now.column("samples")
        files = before.files | {"sources": write_part(writer.root, "sources", sources)[0]}
        gains = [random.random(samples, np.float32), *(pa.nulls(samples) for _ in range(5))]
        writer.commit(
            {
                "samples": replace(column("samples", table), files=files),
                "clusters": column("clusters", own.astype(np.int32)),
                "gains": column("gains", pa.table(gains, schema=SCHEMAS["gains"])),
                "arrivals": column("arrivals", np.arange(samples)),
            }
        )
    tailwise.make_plan(folder / "pool", method="random")
    return folder / "pool"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--samples", type=int, default=10**6)
    parser.add_argument("--clusters", type=int, nargs="+", default=[4000, 50_000])
    args = parser.parse_args()
    warnings.simplefilter("ignore", tailwise.TailwiseWarning)
    captions = [line.split("\t")[-1] for line in args.captions.read_text().splitlines()]
    for clusters in args.clusters:
        with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
            pool = made_up(Path(scratch), args.photos, captions, args.samples, clusters)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            steps = {
                "write": partial(
                    subprocess.run,
                    [sys.executable, "-m", "tailwise", "report", "--pool", pool],
                    check=True,
                ),
                "open": partial(page.goto, (pool / "report.html").as_uri()),
                "slide": partial(page.press, "[name=alpha]", "End"),
                "search": partial(page.fill, "#search", "dog"),
                "open a cluster": partial(page.click, "#results .tile"),
            }
            for name, step in steps.items():
                started = time.perf_counter()
                step()
                print(
                    f"{clusters:,} clusters, {name}: {time.perf_counter() - started:.2f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
