"""The pools that plans are compared on. A seed gives its own cut of the data."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
from flickr import Flickr
from sets import FLOODED, STUDENT, TEACHER, Sets

import tailwise
from tailwise.models.settings import PAIR_ENCODER
from tailwise.trials.held_out_set import HeldOutSet, hold_out
from tailwise.trials.probes import LinearProbe, PairProbe
from tailwise.vectors.nearest import exact
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import PUBLISHED_MERGE


@dataclass(kw_only=True)
class Pool:
    """Plans see the `teacher`'s vectors, and heads the `student`'s. `more` holds other vectors."""

    teacher: np.ndarray
    student: np.ndarray
    targets: pa.Array
    exam: HeldOutSet
    seed: int
    fraction: float = 0.5
    more: dict = field(default_factory=dict)

    @property
    def labels(self):
        return np.asarray(self.targets) if pa.types.is_integer(self.targets.type) else None

    @cached_property
    def merged(self):
        return tailwise.find_clusters(self.teacher, seed=self.seed, merge=PUBLISHED_MERGE)

    @cached_property
    def linked(self):
        return tailwise.find_clusters(self.teacher, seed=self.seed)

    @cached_property
    def gains(self):
        return tailwise.information_gain(self.teacher)

    @cached_property
    def neighbours(self):
        """Each row's four nearest earlier rows, with -1 where there are fewer."""
        rows, every = UnitRows(self.teacher), np.arange(len(self.teacher))
        return exact(rows.read(slice(None)), rows, every, 4, before=every).ids

    def of_neighbours(self, values):
        return np.where(self.neighbours < 0, -1, values[self.neighbours])

    def head(self, **options):
        if self.labels is None:
            return PairProbe(self.student, self.targets, self.seed)
        return LinearProbe(self.student, self.labels.max() + 1, **options)

    def lesson(self, rows):
        return self.student[rows], self.targets.take(rows)

    def metrics(self, rows, **options):
        head = self.head(**options)
        head.learn([self.lesson(rows)], len(rows))
        return self.exam.metrics(head)


@dataclass(frozen=True)
class Cut:
    """Which rows of which sets of pictures make up a pool, in the order that `seed` gives."""

    parts: list
    test: tuple
    seed: int
    fraction: float = 0.5
    captioned: bool = False

    def joined(self, read):
        values = np.concatenate([np.asarray(read(pictures))[rows] for pictures, rows in self.parts])
        return values[np.random.default_rng(self.seed).permutation(len(values))]

    def pool(self):
        (test, rows), names = self.test, self.joined(lambda pictures: pictures.names)
        known = np.unique(names)
        targets, answers = (
            pa.array(some if self.captioned else np.searchsorted(known, some))
            for some in (names, test.names[rows])
        )
        return Pool(
            teacher=self.joined(lambda pictures: pictures.vectors(TEACHER)),
            student=self.joined(lambda pictures: pictures.vectors(STUDENT)),
            targets=targets,
            exam=HeldOutSet.of(test.vectors(STUDENT)[rows], answers, targets),
            seed=self.seed,
            fraction=self.fraction,
        )


def _falling(pictures, classes, largest, ratio, random):
    """Rows of these classes, in a random order of sizes that fall geometrically."""
    sizes = (largest * ratio ** -np.linspace(0, 1, len(classes))).astype(int)
    members = (np.flatnonzero(pictures.labels == label) for label in random.permutation(classes))
    return np.concatenate([random.permutation(m)[:n] for m, n in zip(members, sizes, strict=True)])


def long_tail(sets, seed, largest=500, ratio=100):
    rows = _falling(sets.train, range(100), largest, ratio, np.random.default_rng(seed))
    return Cut([(sets.train, rows)], (sets.test, slice(None)), seed)


def balanced(sets, seed):
    return long_tail(sets, seed, largest=100, ratio=1)


def flooded(sets, seed):
    others = [label for label in range(100) if label % FLOODED]
    rows = _falling(sets.train, others, 200, 20, np.random.default_rng(seed))
    parts = [(sets.train, rows), (sets.copies, slice(None))]
    return Cut(parts, (sets.test, slice(None)), seed, fraction=0.1)


def _natural(pictures, classes, each, seed):
    """These classes at their own sizes, less `each` pictures to score on."""
    held = _falling(pictures, classes, each, 1, np.random.default_rng(seed))
    rest = np.setdiff1d(np.flatnonzero(np.isin(pictures.labels, classes)), held)
    return Cut([(pictures, rest)], (pictures, held), seed)


def caltech(sets, seed):
    return _natural(sets.caltech, np.unique(sets.caltech.labels), 15, seed)


def clip_art(sets, seed):
    names, sizes = np.unique(sets.clip_art.names, return_counts=True)
    return _natural(sets.clip_art, np.flatnonzero((sizes >= 20) & (names != "unsorted")), 8, seed)


def fashion(sets, seed):
    pictures, random = sets.fashion, np.random.default_rng(seed)
    drawn = _falling(pictures, range(10), 1000, 1, random).reshape(10, -1)
    sizes = np.geomspace(800, 16, 10).astype(int)
    rows = np.concatenate([own[:size] for own, size in zip(drawn, sizes, strict=True)])
    return Cut([(pictures, rows)], (pictures, drawn[:, 800:].ravel()), seed)


def titled(sets, seed):
    """Held out as `tailwise trial` does."""
    pictures, random = sets.titled, np.random.default_rng(seed)
    rows = random.permutation(np.flatnonzero(pictures.names != ""))
    held = rows[hold_out(pa.array(pictures.names[rows]), random)]
    return Cut([(pictures, rows[~np.isin(rows, held)])], (pictures, held), seed, captioned=True)


CUTS = {"long tail": long_tail, "flooded": flooded, "balanced": balanced, "Caltech-101": caltech}
CUTS |= {"Clip Art": clip_art, "Clip Art's titles": titled, "Fashion": fashion}


class Pools:
    def __init__(self, root):
        self._root, self.sets = root, Sets(root)

    @cached_property
    def _flickr(self):
        return Flickr(self._root)

    def get(self, name, seed):
        return CUTS[name](self.sets, seed).pool() if name in CUTS else self.flickr(seed)

    def flickr(self, seed, noise=0.0, cleaning=None):
        """`cleaning` is None, "drop" or "recaption". An epoch is half the pool as it came."""
        flickr = self._flickr
        pairs = arrived = flickr.noisy(noise, seed)
        if cleaning:
            pairs = flickr.cleaned(pairs, recaption=cleaning == "recaption")
        answers = pa.array([captions[seed % 5] for captions in flickr.test_captions])
        return Pool(
            teacher=flickr.vectors(TEACHER)[pairs.rows],
            student=flickr.vectors(STUDENT)[pairs.rows],
            targets=pa.array(pairs.captions),
            exam=HeldOutSet.of(
                flickr.vectors(STUDENT, test=True), answers, pa.array(flickr.captions)
            ),
            seed=seed,
            fraction=len(arrived.rows) / len(pairs.rows) / 2,
            more={"texts": pairs.texts, "pair": flickr.vectors(PAIR_ENCODER)[pairs.rows]},
        )
