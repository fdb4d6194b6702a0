"""Which rows are copies, perhaps resized or compressed, of the pictures of an evaluation set."""

import numpy as np
from numpy.typing import NDArray

from tailwise.vectors.kernels import Floats, Ints
from tailwise.vectors.nearest import Neighbours, exact
from tailwise.vectors.rows import UnitRows

FARTHEST = 3
SAME_PICTURE = 0.99  # a set may hold each picture several times, as for several questions


def match(
    unit: Floats, held_out: UnitRows, among: Ints, cosine: float
) -> tuple[Neighbours, NDArray[np.bool_]]:
    """Each row's nearest held-out picture, and whether the two match.

    They do from `cosine` on. Compression can move a copy further than that, and a missed one is a
    leak, so they also do at three times that distance, if it is under half the distance from that
    picture to the set's second nearest other. Where the set is crowded, look-alikes are thus kept.
    """
    found = exact(unit, held_out, among, 1)
    distances = 1 - found.cosines[:, 0]
    (near,) = np.nonzero(distances <= FARTHEST * (1 - cosine))
    hit, places = np.unique(found.ids[near, 0], return_inverse=True)
    room = (1 - _second_nearest_other(hit, held_out, among)) / 2
    matched = distances <= 1 - cosine
    matched[near] |= distances[near] < room[places]
    return found, matched


def _second_nearest_other(rows: Ints, held_out: UnitRows, among: Ints) -> Floats:
    """The cosine of each row to its second nearest other picture, with copies counted once."""
    cosines, left, count = np.full(len(rows), -2, np.float32), np.arange(len(rows)), 4
    while len(left):
        found = exact(held_out.read(rows[left]), held_out, among, count)
        is_settled = found.ids[:, -1] < 0  # the set has no more pictures
        for i, (ids, own) in enumerate(zip(found.ids, found.cosines, strict=True)):
            is_other = (ids >= 0) & (own < SAME_PICTURE)
            if is_other.sum() > 1:
                others = held_out.read(ids[is_other])
                if len(further := own[is_other][others @ others[0] < SAME_PICTURE]):
                    cosines[left[i]], is_settled[i] = further[0], True
        left, count = left[~is_settled], 4 * count
    return cosines
