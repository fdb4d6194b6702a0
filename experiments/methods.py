"""Ways to choose what a head sees. Each takes a pool, and gives a plan, or None if it cannot."""

from dataclasses import replace

import numpy as np

import tailwise
from tailwise.methods.method import without_repeats
from tailwise.methods.presets.concepts import settings_for
from tailwise.methods.settings import PlanOptions
from tailwise.plans import selections
from tailwise.plans.plan import BY_GAIN_ALONE, Plan
from tailwise.plans.quotas import in_units, share_out
from tailwise.plans.settings import ALPHA
from tailwise.plans.traits import Scored, Traits
from tailwise.plans.trend import correction, fit_trend
from tailwise.vectors.clustering import shared_direction
from tailwise.vectors.gain import entropy_gains
from tailwise.vectors.joint import Joint
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.spread import spread


def asked(pool, method, **options):
    return PlanOptions(**{"fraction": pool.fraction, "seed": pool.seed} | options, method=method)


def settings(pool, method, **options):
    return asked(pool, method, **options).resolved()


def by_strata(pool, strata, method, **options):
    return Plan.from_strata(strata, settings(pool, method, **options))


def cap(pool):
    clusters = pool.linked.assignments
    return Plan.from_strata(clusters, without_repeats(clusters, asked(pool, "cap")))


def random(pool, **options):
    return by_strata(pool, np.zeros(len(pool.targets), int), "random", **options)


def concepts(pool, clusters, without=(), **options):
    links, count = (clusters.repeat(4), pool.of_neighbours(clusters).ravel()), clusters.max() + 1
    traits = Traits.of([Scored(clusters, corrected(pool.gains), *links)], count)
    traits = replace(traits, **dict.fromkeys(without, np.ones(count)))
    chosen = settings_for(np.bincount(clusters), asked(pool, "concepts", **options))
    return Plan.from_strata(clusters, chosen, traits)


def default(pool, **options):
    return concepts(pool, pool.linked.assignments, **options)


def dynamics(pool, **options):
    return by_strata(pool, pool.merged.assignments, "dynamics", **options)


def published(pool, **options):
    return dynamics(pool, **{"draw": "independent", "max_repeat": None} | options)


def classes(pool):
    return None if pool.labels is None else by_strata(pool, pool.labels, "classes")


def informed(pool):
    """The most that better weights for these clusters are likely to give: it sees the labels."""
    if pool.labels is None:
        return None
    clusters, chosen = pool.linked.assignments, settings(pool, "concepts")
    sizes, total = np.bincount(clusters), chosen.epoch_length(len(clusters))
    weights = np.bincount(clusters, np.bincount(pool.labels)[pool.labels] ** (chosen.alpha - 1))
    quotas = share_out(weights, caps := sizes * chosen.max_repeat, np.array(total))
    return Plan.of(clusters, sizes, in_units(quotas, caps, total, np.argsort(sizes)), chosen)


def reclustered(pool, vectors, **options):
    found = tailwise.find_clusters(vectors, seed=pool.seed, **options)
    return concepts(pool, found.assignments, alpha=ALPHA if "merge" in options else "auto")


def joint(pool, weight):
    if "texts" not in pool.more:
        return None
    sides = (UnitRows(vectors) for vectors in (pool.teacher, pool.more["texts"]))
    both = Joint(*(UnitRows(r.matrix, centre=shared_direction(r, 0)) for r in sides), weight)
    return reclustered(pool, both[:])


def corrected(gains):
    trend = fit_trend(len(gains), lambda arrivals: gains[arrivals])
    return gains * correction(trend, np.arange(len(gains))) if trend else gains


def by_gain(pool, gains, method="infogrowth", **options):
    chosen = settings(pool, method, **options)
    if method == "combined":
        return Plan.by_cluster_and_gain(pool.linked.assignments, gains, chosen)
    return Plan.of(*BY_GAIN_ALONE[method](gains, chosen), chosen)


def pair_gains(pool, k=4, sides=("image", "text")):
    vectors = {"image": pool.teacher, "text": pool.more["texts"]}
    return np.mean([tailwise.information_gain(vectors[side], k) for side in sides], 0)


def with_entropy(pool):
    return (pool.gains + entropy_gains(pool.labels, pool.of_neighbours(pool.labels))) / 2


def highest(pool, scores):
    chosen = settings(pool, "top-score")
    return Plan.of(*selections.top_score(scores, chosen.epoch_length(len(scores))), chosen)


def top_score(pool):
    if "texts" not in pool.more:
        return None
    return highest(pool, np.einsum("ij,ij->i", pool.more["pair"], pool.more["texts"], dtype=float))


def density(pool):
    found, chosen = pool.linked, settings(pool, "density")
    loose = spread(UnitRows(pool.teacher, centre=found.centre), found.assignments, found.centroids)
    total = chosen.epoch_length(len(pool.targets))
    return Plan.of(*selections.density(found.assignments, *loose, total), chosen)


def graph_cut(pool):
    """In each class, greedily maximise 2·Σ s(class, chosen) - Σ s(chosen, chosen)."""
    ranks = np.empty(len(pool.labels))
    for label in np.unique(pool.labels):
        rows = np.flatnonzero(pool.labels == label)
        unit = pool.teacher[rows].astype(np.float32)
        similar = (1 + unit @ unit.T) / 2
        worth = 2 * similar.sum(1) - 1
        for rank in range(len(rows)):
            ranks[rows[best := worth.argmax()]] = (rank + 0.5) / len(rows)
            worth -= 2 * similar[best]
            worth[best] = -np.inf
    return highest(pool, -ranks)


def el2n(pool):
    """The highest |p - y| after one pass, as the mean of three heads."""
    errors, random = 0, np.random.default_rng(pool.seed)
    for _ in range(3):
        head, rows = pool.head(), random.permutation(len(pool.labels))
        head.learn([pool.lesson(rows)], len(rows))
        wrong = head.chances(pool.student)
        wrong[np.arange(len(rows)), pool.labels] -= 1
        errors += np.linalg.norm(wrong, axis=1)
    return highest(pool, errors)


def ucb_marks(pool, epochs):
    """No plan: each epoch takes the highest running mean plus variance of the head's own loss."""
    head, random, count = pool.head(), np.random.default_rng(pool.seed), len(pool.labels)
    length = round(pool.fraction * count)

    def lessons():
        means, variances = np.full(count, np.log(pool.labels.max() + 1)), np.zeros(count)
        for _ in range(epochs):
            rows = random.permutation(
                np.lexsort((random.random(count), means + variances))[-length:]
            )
            yield pool.lesson(rows)
            chances = head.chances(pool.student[rows])[np.arange(length), pool.labels[rows]]
            change = -np.log(chances + 1e-9) - means[rows]
            variances[rows] += 0.8 * (change**2 - variances[rows])
            means[rows] += 0.8 * change

    head.learn(lessons(), epochs * length)
    return pool.exam.metrics(head)
