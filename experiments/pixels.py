"""Train small networks from pixels under each plan, and see whether `tailwise trial` foresaw it.

python experiments/pixels.py DATA --jobs 14     # 90 runs; minutes on a GPU, hours without
python experiments/pixels.py DATA --smoke

Plans see no labels, `classes` apart. Finished runs are kept in DATA/cache.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import torch
from pools import CUTS
from sets import TEACHER, Sets
from tables import cell, markdown

import tailwise
from tailwise.trials.leads import lead

PLANS = {
    "random": {"method": "random"},
    "concepts": {"method": "concepts"},
    "published": {"method": "dynamics", "draw": "independent", "max_repeat": None},
    "infogrowth": {"method": "infogrowth", "gain": "image"},
    "classes": {"method": "classes"},
}
RECIPE = Path(__file__).with_name("resnet.toml")
SEEDS, SAMPLES = 3, 100_000


def write_table(path, files, names):
    rows = ({"image": str(f.resolve()), "label": n} for f, n in zip(files, names, strict=True))
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def prepare(data, folder, name, seed):
    """Make the pool and its plans, and give the trial's marks for them."""
    torch.set_num_threads(1)
    if not (done := folder / "trial.json").exists():
        cut, pool = CUTS[name](Sets(data), seed), folder / "pool"
        folder.mkdir(parents=True, exist_ok=True)
        (test, rows), own = cut.test, (cut.joined(lambda p: p.paths), cut.joined(lambda p: p.names))
        write_table(folder / "held.jsonl", np.asarray(test.paths)[rows], test.names[rows])
        np.save(folder / "vectors.npy", cut.joined(lambda pictures: pictures.vectors(TEACHER)))
        source = write_table(folder / "pictures.jsonl", *own)
        common = {"pool": pool, "seed": seed, "fraction": cut.fraction, "cluster_seed": seed}
        for plan, options in PLANS.items():
            merge = 0.7 if plan == "published" else "auto"
            given = {"embeddings": folder / "vectors.npy", "merge": merge, "report": False}
            tailwise.curate(source, name=plan, **given, **common, **options)
        found = tailwise.trial(*PLANS, pool=pool)["plans"][1:]
        done.write_text(json.dumps([[plan["all"]["mark"], plan["rare"]["mark"]] for plan in found]))
    return json.loads(done.read_text())


def train(folder, plan, seed, samples):
    torch.set_num_threads(1)
    if not (done := folder / f"{plan}-{samples}.json").exists():
        settings = {"seed": seed, "samples": samples}
        out, pool = done.with_suffix(""), folder / "pool"
        tailwise.train(RECIPE, out, pool=pool, plan=plan, settings=settings)
        found = tailwise.evaluate(out, folder / "held.jsonl")["accuracy"]
        done.write_text(json.dumps([found["class_mean"], found.get("tail", found["class_mean"])]))
    return json.loads(done.read_text())


def agreement(foreseen, real):
    """The pairs of plans that the trial puts in training's order. Shapes: (seeds, plans)."""
    pairs = [(a, b) for a in range(len(PLANS)) for b in range(a)]
    same = [
        np.mean(foreseen[:, a] - foreseen[:, b]) * np.mean(real[:, a] - real[:, b]) > 0
        for a, b in pairs
    ]
    clear = [lead(real[:, a], real[:, b])["clear"] for a, b in pairs]
    return f"{sum(same)} of {len(same)} ({np.sum(same, where=clear, dtype=int)} of {sum(clear)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", type=int, default=1, help="runs side by side")
    parser.add_argument("--samples", type=int, default=SAMPLES)
    parser.add_argument("--smoke", action="store_true")
    args = parser.parse_args()
    names, samples = (["Caltech-101"], 256) if args.smoke else (list(CUTS), args.samples)
    sets = Sets(args.data)
    for name in names:  # once, before the workers all want them
        CUTS[name](sets, 0).joined(lambda pictures: pictures.vectors(TEACHER))
    folders = {(n, s): sets.cache / "pixels" / f"{n}-{s}" for n, s in product(names, range(SEEDS))}
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as workers:
        tried = [workers.submit(prepare, args.data, f, *key) for key, f in folders.items()]
        foreseen = np.reshape([job.result() for job in tried], (len(names), SEEDS, len(PLANS), 2))
        runs = [
            workers.submit(train, folder, plan, seed, samples)
            for (_, seed), folder in folders.items()
            for plan in PLANS
        ]
        real = np.reshape([job.result() for job in runs], foreseen.shape)
    cells = {p: [cell(m[:, i], m[:, 0], not i) for m in real] for i, p in enumerate(PLANS)}
    for i, part in enumerate(["all", "rarest third"]):
        both = zip(foreseen[..., i], real[..., i], strict=True)
        cells[f"pairs that `trial` orders alike: {part}"] = [agreement(*pair) for pair in both]
    markdown(names, cells)


if __name__ == "__main__":
    main()
