"""The words that tell one group's captions from the others'."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.stored import Values

LONGEST_CAPTION, LONGEST_WORD, LEAST_LIFT = 300, 24, 1.5
FILLERS = (
    "an and are as at be by for from has her his in into is it its of on onto or that the their "
    "there this to while with"
)


def keywords(captions: Values, groups: NDArray[np.int64], count: int, most: int) -> list[list[str]]:
    """Each group's words by p · log(p / q): p of its captions hold the word, and q of all."""
    texts = pc.utf8_lower(pc.utf8_slice_codeunits(captions.fill_null(""), 0, LONGEST_CAPTION))
    lists = pc.split_pattern_regex(texts, r"[^\pL\pM]+")
    words, owners = pc.list_flatten(lists), np.asarray(pc.list_parent_indices(lists))
    lengths = np.asarray(pc.utf8_length(words))
    real = (lengths > 1) & (lengths <= LONGEST_WORD)
    real &= ~np.asarray(pc.is_in(words, pa.array(FILLERS.split())))
    known = pc.unique(words.filter(real))
    numbers, width = np.asarray(pc.index_in(words.filter(real), known)), max(len(known), 1)
    owner, word = np.divmod(np.unique(owners[real] * width + numbers), width)
    overall = np.bincount(word) / max(len(groups), 1)
    pairs, counts = np.unique(groups[owner] * width + word, return_counts=True)
    group, word = np.divmod(pairs, width)
    sizes = np.bincount(groups, minlength=count)[group]
    lift = counts / sizes / overall[word]
    scores = counts / sizes * np.log(lift.clip(min=LEAST_LIFT))
    wanted = ((counts > 1) | (sizes < 4)) & ((lift >= LEAST_LIFT) | (counts >= 0.8 * sizes))
    order = np.flatnonzero(wanted)[np.lexsort((-scores[wanted], group[wanted]))]
    order = order[np.arange(len(order)) - np.searchsorted(group[order], group[order]) < most]
    ends = np.searchsorted(group[order], np.arange(count + 1))
    return list(pa.ListArray.from_arrays(ends, known.take(word[order])).to_pylist())
