"""Print one table of docs/experiments.md, from light heads on cached vectors.

python experiments/tables.py DATA plans            # see sets.py for what DATA holds
python experiments/tables.py DATA plans --smoke    # one pool, three seeds

A cell is "all / rarest third". The first row gives marks; the others, leads with 95% intervals.
"""

import argparse
from functools import partial
from pathlib import Path

import methods as m
import numpy as np
import torch
from pools import Pools

from tailwise.trials.improvement import improvement

LOPSIDED = ["long tail", "flooded", "Caltech-101"]
TUNED = ["long tail", "flooded", "balanced", "Caltech-101", "Flickr8k"]
HELD_OUT = ["Clip Art", "Clip Art's titles", "Fashion"]
MAIN = {"random rotation": m.random, "`concepts`": m.default}
MAIN |= {"DynamiCS as published": m.published, "`classes`": m.classes}


def drawn(plan, epochs):
    return np.concatenate([plan.epoch(number) for number in range(epochs)]).astype(np.int64)


def trained(make, pool, epochs=2, **options):
    plan = make(pool)
    return plan and pool.metrics(drawn(plan, epochs), **options)


def table(rows, columns, args):
    """A row makes a plan from a pool. A column gives a row's marks for a seed."""
    columns = dict(list(columns.items())[:1]) if args.smoke else columns
    cells = {row: [] for row in rows}
    for column in columns.values():
        marks = [column(seed) for seed in range(3 if args.smoke else args.seeds)]
        marks = [[mark(make) for make in rows.values()] for mark in marks]
        for row, *own in zip(rows, *marks, strict=True):
            cells[row].append(cell(own, [found[0] for found in marks], row == next(iter(rows))))
    markdown(columns, cells)


def cell(marks, baseline, is_first):
    if marks[0] is None:
        return ""
    leads = map(improvement, np.transpose(marks), np.transpose(baseline))
    form = "{mark:.1f}" if is_first else "{lead:+.1f} ±{noise:.1f}"
    return " / ".join(form.format(**found) for found in leads).replace("-", "−")


def markdown(columns, cells):
    for line in ["", *columns], ["---"] * (len(columns) + 1), *([n, *c] for n, c in cells.items()):
        print("|", " | ".join(line), "|", flush=True)


def on(pools, names, **options):
    def column(name, seed):
        pool = pools.get(name, seed)
        return lambda make: trained(make, pool, **options)

    return {name: partial(column, name) for name in names}


def plans(pools):
    rows = {
        "random rotation": m.random,
        "`concepts`": m.default,
        "DynamiCS as published": m.published,
        "`dynamics`, rotating, at most 4 repeats": m.dynamics,
        "`cap`": m.cap,
        "`density`": m.density,
        "`top-score`": m.top_score,
        "`infogrowth`": lambda pool: m.by_gain(pool, m.corrected(pool.gains)),
        "`combined`": lambda pool: m.by_gain(pool, m.corrected(pool.gains), "combined"),
        "`classes`, which sees the labels": m.classes,
        "clusters weighed by their members' true classes": m.informed,
    }
    return rows, on(pools, TUNED)


def held_out(pools):
    longer = on(pools, HELD_OUT, epochs=6)
    return MAIN, on(pools, HELD_OUT) | {f"{name}, 6 epochs": c for name, c in longer.items()}


def budgets(pools):
    cases = {"6 epochs": {"epochs": 6}, "a third of the rate": {"rate": 0.003}}
    cases |= {"three times the rate": {"rate": 0.03}}
    columns = {name: on(pools, ["long tail"], **case)["long tail"] for name, case in cases.items()}
    longer = on(pools, ["flooded", "Flickr8k"], epochs=6)
    rows = MAIN | {"`concepts` with `--max-repeat 2`": partial(m.default, max_repeat=2)}
    rows["`concepts` without cohesion"] = partial(m.default, without=["cohesion"])
    return rows, columns | {f"{name}, 6 epochs": column for name, column in longer.items()}


def dynamics(pools):
    rows = {
        "random, static": partial(m.random, draw="static"),
        "random, dynamic": partial(m.random, draw="independent"),
        "clusters, static": partial(m.published, draw="static"),
        "clusters, dynamic (α = 0.2)": m.published,
        **{f"α = {a}": partial(m.published, alpha=a) for a in (0, 0.4, 0.6, 0.8, 1, 2)},
    }
    return rows, on(pools, LOPSIDED, epochs=6)


def ours(pools):
    rows = {
        "`concepts`": m.default,
        **{f"without {t}": partial(m.default, without=[t]) for t in ("variety", "cohesion")},
        "independent draws": partial(m.default, draw="independent"),
        **{
            f"repeat cap {cap or 'none'}": partial(m.default, max_repeat=cap)
            for cap in (2, 4, None)
        },
        **{f"α = {a}": partial(m.default, alpha=a) for a in (0, 0.2, 0.5)},
        "merged at 0.7": lambda pool: m.reclustered(pool, pool.teacher, merge=0.7),
        "merged at 0.5": lambda pool: m.reclustered(pool, pool.teacher, merge=0.5),
        "strata from DINOv2-small": lambda pool: m.reclustered(pool, pool.student),
        "gain inside clusters": lambda p: m.by_gain(
            p, m.corrected(p.gains), "combined", max_repeat=1
        ),
        **{f"text weight {weight}": partial(m.joint, weight=weight) for weight in (0.5, 1)},
    }
    return rows, on(pools, TUNED)


def noise(pools):
    """A row is the cleaning, and what a static half is then drawn by."""

    def column(share, seed):
        def mark(row):
            pool = pools.flickr(seed, share, row[0])
            return trained(partial(row[1], draw="static"), pool, epochs=6)

        return mark

    def gain(pool, k=4, sides=("image", "text"), **options):
        return m.by_gain(pool, m.pair_gains(pool, k, sides), **options)

    rows = {
        "random": (None, m.random),
        "gain only": (None, gain),
        "dropping mismatched pairs only": ("drop", m.random),
        "recaptioning only": ("recaption", m.random),
        "both (joint gain, k = 4)": ("recaption", gain),
        **{f"both, {s} gain": ("recaption", partial(gain, sides=[s])) for s in ("image", "text")},
        **{f"both, k = {k}": ("recaption", partial(gain, k=k)) for k in (1, 16)},
    }
    return rows, {f"{share:.0%} wrong": partial(column, share) for share in (0.25, 0.1, 0)}


def two_phase(pools):
    """A row gives the rows to train on."""

    def phases(pool):
        gains = m.pair_gains(pool) if "texts" in pool.more else pool.gains
        return drawn(m.by_gain(pool, gains, "two-phase", uneven=True, draw="independent"), 6)

    def column(name, seed):
        pool = pools.get(name, seed)
        if not seed:
            print(f"{name}: two-phase saves {1 - len(phases(pool)) / len(pool.targets) / 6:.0%}")
        return lambda rows_of: pool.metrics(rows_of(pool))

    def whole(pool):
        return drawn(m.random(pool, fraction=1), 6)

    rows = {"the whole pool, 6 times": whole, "two-phase": phases}
    rows["random rotation, as many samples"] = lambda pool: whole(pool)[: len(phases(pool))]
    return rows, {name: partial(column, name) for name in ("Flickr8k", "balanced", "long tail")}


def labelled(pools):
    """A row gives marks."""
    static = {
        "random": partial(m.random, draw="static"),
        "gain": lambda pool: m.by_gain(pool, pool.gains, draw="static"),
        "gain with entropy": lambda pool: m.by_gain(pool, m.with_entropy(pool), draw="static"),
        "graph cut": m.graph_cut,
        "EL2N": m.el2n,
    }
    rows = {name: partial(trained, make, epochs=6) for name, make in static.items()}
    rows["UCB, which chooses anew each epoch"] = partial(m.ucb_marks, epochs=6)

    def column(name, seed):
        pool = pools.get(name, seed)
        return lambda marks: marks(pool)

    return rows, {name: partial(column, name) for name in ("balanced", "long tail", "Caltech-101")}


def main():
    every = plans, held_out, budgets, dynamics, ours, noise, two_phase, labelled
    tables = {t.__name__: t for t in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--smoke", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    table(*tables[args.table](Pools(args.data)), args)


if __name__ == "__main__":
    main()
