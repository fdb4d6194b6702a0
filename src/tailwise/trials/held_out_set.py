"""What a probe is scored on. Every class, or every distinct caption, counts the same."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.trials.probes import Probe, Targets, Vectors, words
from tailwise.vectors.ranking import ranks_within

HELD_SHARE, MOST_TARGETS, MOST_HELD = 0.2, 2000, 10_000
RECALLS = (1, 5, 10)

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class HeldOutSet:
    """Vector i belongs with `choices[right[i]]`. `rare` lists the rarest third of the choices."""

    vectors: Vectors
    choices: Targets
    right: Ints
    rare: Ints

    @staticmethod
    def of(vectors: Vectors, targets: Targets, known: Targets) -> "HeldOutSet":
        """`known` are targets from the pool, which say what is rare. No plan has a say in that."""
        coded = pc.dictionary_encode(targets)
        choices = coded.dictionary
        counts = _word_counts(choices, known) if _is_text(choices) else _counts(choices, known)
        rare = np.argsort(counts, kind="stable")[: max(1, len(choices) // 3)]
        return HeldOutSet(vectors, choices, np.asarray(coded.indices, np.int64), rare)

    @property
    def _tops(self) -> list[int]:
        many = len(self.choices) if _is_text(self.choices) else 0
        return [k for k in RECALLS if k == 1 or 10 * k <= many]

    @property
    def chance(self) -> float:
        return 100 * float(np.mean(self._tops)) / len(self.choices)

    def metrics(self, probe: Probe) -> tuple[float, float]:
        """In percent, overall and on the rare part: accuracy, or the mean recall at 1, 5 and 10."""
        ranks = probe.ranks(self.vectors, self.choices, self.right).numpy()
        hits = np.mean([ranks < top for top in self._tops], 0)
        each = 100 * np.bincount(self.right, hits) / np.bincount(self.right)
        return float(each.mean()), float(each[self.rare].mean())


def hold_out(targets: Targets, random: np.random.Generator, *, gently: bool = True) -> Ints:
    """The places of some targets' samples: if `gently`, a fifth of each, and of them all.

    A class keeps a sample to learn from. A caption that occurs once is held out whole.
    """
    kinds = np.asarray(pc.dictionary_encode(targets).indices)
    sizes, share = np.bincount(kinds), HELD_SHARE if gently else 1
    able = np.flatnonzero(sizes > (gently and not _is_text(targets)))
    chosen = random.permutation(able)[:MOST_TARGETS]
    counts = np.ceil(share * sizes[chosen]).clip(max=MOST_HELD // max(len(chosen), 1))
    quotas = np.zeros_like(sizes)
    quotas[chosen] = counts * (np.cumsum(counts) <= 1.25 * share * len(kinds))
    return np.flatnonzero(ranks_within(kinds, -random.random(len(kinds))) < quotas[kinds])


def _is_text(targets: Targets) -> bool:
    return not pa.types.is_integer(targets.type)


def _counts(values: pa.Array, among: pa.Array) -> NDArray[np.float64]:
    counted = pc.value_counts(among)
    places = pc.index_in(values, counted.field("values"))
    return np.asarray(counted.field("counts").take(places).fill_null(0), np.float64)


def _word_counts(captions: pa.Array, known: pa.Array) -> NDArray[np.float64]:
    """For each caption, the mean logarithm of how often its words occur."""
    found, owners = words(captions)
    sums = np.bincount(owners, np.log1p(_counts(found, words(known)[0])), len(captions))
    return np.asarray(sums / np.bincount(owners, minlength=len(captions)).clip(1))
