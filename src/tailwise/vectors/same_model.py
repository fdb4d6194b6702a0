"""Whether two sets of vectors can have come from one model."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

SAME_COSINE = 0.98
TURNS, LEAD = 8, 0.05


def are_same(first: Floats, second: Floats) -> bool:
    """For unit vectors (N, d) of the same pictures, row by row."""
    return bool(np.median(np.einsum("ij,ij->i", first, second)) >= SAME_COSINE)


def are_akin(old: Floats, new: Floats) -> bool:
    """For unit vectors of different pictures.

    Two models' axes have nothing to do with each other. So the new vectors must lie nearer to the
    old than they do once their axes are shuffled and mirrored at random.
    """
    random, width = np.random.default_rng(0), new.shape[1]

    def nearness(vectors: Floats) -> float:
        return float((vectors @ old.T).max(1).mean())

    signs = random.choice(np.array([-1, 1], np.float32), (TURNS, width))
    chance = max(nearness(new[:, random.permutation(width)] * sign) for sign in signs)
    return nearness(new) > chance + LEAD * (1 - chance)
