"""Rows sorted by a number that each has. A row with a negative one is left out."""

import numpy as np
from numpy.typing import NDArray

from tailwise.mapped import blocks, scratch
from tailwise.plans.quotas import Ints


def sizes_of(numbers: NDArray[np.integer], count: int) -> Ints:
    sizes = np.zeros(count, np.int64)
    for span in blocks(len(numbers)):
        block = numbers[span].astype(np.int64)
        np.add.at(sizes, block[block >= 0], 1)
    return sizes


def grouped(numbers: NDArray[np.integer], sizes: Ints) -> NDArray[np.integer]:
    """The rows of number 0, ascending, then those of number 1, and so on."""
    from tailwise.plans.kernels import group_rows  # numba is slow to import

    members = scratch(int(sizes.sum()), np.uint32 if len(numbers) <= 2**32 else np.int64)
    group_rows(numbers, np.cumsum(sizes) - sizes, members)
    return members
