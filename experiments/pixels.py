"""Train small networks from pixels under each plan, and see whether `tailwise trial` foresaw it.

python experiments/pixels.py DATA --jobs 14     # 87 runs; minutes on a GPU, hours without
python experiments/pixels.py DATA --smoke

Plans see no labels, `classes` apart. Captions train a CLIP. Finished runs are kept in DATA/cache.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import combinations, product
from pathlib import Path

import numpy as np
import torch
from pools import CUTS
from sets import TEACHER, Sets
from tables import cell, markdown

import tailwise
from tailwise.trials.held_out_set import RECALLS
from tailwise.trials.improvement import improvement

PLANS = {
    "random": {"method": "random"},
    "concepts": {"method": "concepts"},
    "published": {"method": "dynamics", "draw": "independent", "max_repeat": None},
    "infogrowth": {"method": "infogrowth", "gain": "image"},
    "classes": {"method": "classes"},
}
PARTS = [f"pairs that `trial` orders alike: {part}" for part in ("all", "rarest third")]
POOLS = [name for name in CUTS if name != "Fashion"]
SEEDS, SAMPLES = 3, 100_000


def write_table(path, files, field, names):
    rows = ({"image": str(f.resolve()), field: n} for f, n in zip(files, names, strict=True))
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def prepare(data, folder, name, seed):
    """Make the pool and its plans, and give the trial's marks for each."""
    torch.set_num_threads(1)
    if not (done := folder / "trial.json").exists():
        cut, pool = CUTS[name](Sets(data), seed), folder / "pool"
        folder.mkdir(parents=True, exist_ok=True)
        (test, rows), own = cut.test, (cut.joined(lambda p: p.paths), cut.joined(lambda p: p.names))
        field, plans = "label", PLANS
        if cut.captioned:  # each title is to count once
            field, rows = "caption", rows[np.unique(test.names[rows], return_index=True)[1]]
            plans = {plan: options for plan, options in PLANS.items() if plan != "classes"}
        write_table(folder / "held.jsonl", np.asarray(test.paths)[rows], field, test.names[rows])
        np.save(folder / "vectors.npy", cut.joined(lambda pictures: pictures.vectors(TEACHER)))
        source = write_table(folder / "pictures.jsonl", own[0], field, own[1])
        common = {"pool": pool, "seed": seed, "fraction": cut.fraction, "cluster_seed": seed}
        for plan, options in plans.items():
            merge = 0.7 if plan == "published" else "auto"
            given = {"embeddings": folder / "vectors.npy", "merge": merge, "report": False}
            tailwise.curate(source, name=plan, **given, **common, **options)
        found = tailwise.trial(*plans, pool=pool)["plans"][1:]
        done.write_text(json.dumps([[plan["all"]["mark"], plan["rare"]["mark"]] for plan in found]))
    return dict(zip(PLANS, json.loads(done.read_text()), strict=False))


def train(folder, plan, seed, samples):
    """The marks overall and, where there is one, on the rarest third."""
    torch.set_num_threads(1)
    if not (done := folder / f"{plan}-{samples}.json").exists():
        out, pool = done.with_suffix(""), tailwise.Pool(folder / "pool")
        recipe = Path(__file__).with_name("resnet.toml" if pool.plan(plan).classes else "clip.toml")
        tailwise.train(
            recipe, out, pool=pool, plan=plan, settings={"seed": seed, "samples": samples}
        )
        found = tailwise.evaluate(out, folder / "held.jsonl")
        if "retrieval" in found:
            marks = [np.mean([found["retrieval"][f"text_r{k}"] for k in RECALLS])]
        else:
            marks = [found["accuracy"][k] for k in ("class_mean", "tail") if k in found["accuracy"]]
        done.write_text(json.dumps(marks))
    return json.loads(done.read_text())


def agreement(foreseen, real):
    """The pairs of plans that the trial puts in training's order. Shapes: (seeds, plans)."""
    pairs = list(combinations(range(real.shape[1]), 2))
    same = [
        np.mean(foreseen[:, a] - foreseen[:, b]) * np.mean(real[:, a] - real[:, b]) > 0
        for a, b in pairs
    ]
    clear = [improvement(real[:, a], real[:, b])["clear"] for a, b in pairs]
    return f"{sum(same)} of {len(same)} ({np.sum(same, where=clear, dtype=int)} of {sum(clear)})"


def column(foreseen, real):
    """A pool's cells. Shapes: (seeds, plans, parts)."""
    leads = [cell(marks, real[:, 0], not i) for i, marks in enumerate(real.swapaxes(0, 1))]
    alike = [agreement(foreseen[..., part], real[..., part]) for part in range(real.shape[2])]
    return dict(zip(PLANS, leads, strict=False)) | dict(zip(PARTS, alike, strict=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--pools", nargs="+", choices=CUTS, default=POOLS)
    parser.add_argument("--smoke", action="store_true")
    args = parser.parse_args()
    names, samples = (["Caltech-101"], 256) if args.smoke else (args.pools, args.samples)
    sets = Sets(args.data)
    for name in names:  # once, before the workers all want them
        CUTS[name](sets, 0).joined(lambda pictures: pictures.vectors(TEACHER))
    folders = {(n, s): sets.cache / "pixels" / f"{n}-{s}" for n, s in product(names, range(SEEDS))}
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as workers:
        tried = {key: workers.submit(prepare, args.data, f, *key) for key, f in folders.items()}
        runs = {
            key: [workers.submit(train, folders[key], p, key[1], samples) for p in job.result()]
            for key, job in tried.items()
        }
        columns = [
            column(
                np.array([list(tried[name, s].result().values()) for s in range(SEEDS)]),
                np.array([[job.result() for job in runs[name, s]] for s in range(SEEDS)]),
            )
            for name in names
        ]
    markdown(names, {row: [cells.get(row, "") for cells in columns] for row in [*PLANS, *PARTS]})


if __name__ == "__main__":
    main()
