"""The highest values, overall and within groups. It loads without torch, for plans."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.mapped import blocks, gathered, scratch


def ranks_within(groups: NDArray[Any], values: NDArray[Any]) -> NDArray[np.int64]:
    """Each value's place in its group, from 0 for the highest. Of equals, the earlier leads."""
    order = np.lexsort((-values, groups))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def highest(scores: NDArray[Any], among: NDArray[np.bool_], count: int) -> NDArray[np.bool_]:
    """A mask of `count`. Ties at the edge are taken evenly from all over, to favour no source."""
    parts, chosen = blocks(len(scores)), scratch(len(scores), bool)
    if not count:
        return chosen
    values = gathered((scores[s][among[s]] for s in parts), len(scores), scores.dtype)
    values.partition(-count)
    edge, ties, places = values[-count], 0, count
    for span in parts:
        chosen[span] = among[span] & (scores[span] > edge)
        places -= int(chosen[span].sum())
        ties += int(np.sum(among[span] & (scores[span] == edge)))
    passed = 0
    for span in parts:
        (tied,) = np.nonzero(among[span] & (scores[span] == edge))
        carried = (passed * places - 1) % ties
        marks = (carried + np.arange(len(tied) + 1) * places) // ties
        chosen[span][tied[np.diff(marks) > 0]] = True
        passed += len(tied)
    return chosen


def commonest(counts: NDArray[np.integer], most: int) -> NDArray[np.int64]:
    """The places of the highest counts above 0, from the highest down."""
    places = np.empty(0, np.int64)
    for span in blocks(len(counts)):
        places = np.append(places, span.start + np.flatnonzero(counts[span]))
        places = places[np.argsort(-counts[places].astype(np.int64), kind="stable")[:most]]
    return places
