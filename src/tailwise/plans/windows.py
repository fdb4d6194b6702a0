"""The order `shards`: an epoch's draws, taken from a window of pieces at a time.

The pieces are shuffled, and their draws are laid end to end and cut into lanes of equal length.
Position p belongs to lane p mod L, so a rank whose number of peers divides L keeps to lanes, and
so to pieces, of its own. Inside a lane, the draws of a few pieces at a time are shuffled together.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from tailwise.plans import kernels
from tailwise.plans.quotas import Ints
from tailwise.tasks import local_map, spans

LANES = (1, 2, 4, 8, 24, 48, 96, 192, 384)
LANE_PIECES, WINDOWS_IN_EPOCH = 8, 4
COUNTED_AT_ONCE, GUIDE_BITS = 2**13, 18


class Windows:
    """`firsts` holds the first row of each piece, and `places` 1 + each row's place in the members.

    `draw` is the strata's sizes, counts and cursors, and the key of their members' order. Making
    this takes a pass over `places`, to count each piece's draws.
    """

    def __init__(
        self,
        firsts: Ints,
        places: NDArray[np.integer],
        draw: tuple[Ints, Ints, Ints, np.uint64],
        key: np.uint64,
    ) -> None:
        ends, count = np.cumsum(draw[0]), len(firsts)
        shift = max(int(ends[-1]).bit_length() - GUIDE_BITS, 0)
        guide = np.searchsorted(ends, np.arange(0, ends[-1], 1 << shift), "right")
        self._rows, self._key = (firsts, places, guide, shift, ends, *draw), key
        self._before = before = np.zeros(count + 1, np.int64)  # the draws before each turn's piece

        def tally(span: slice) -> None:
            kernels.count_draws(span.start, span.stop, self._rows, key, before[1:])

        threads = numba.config.NUMBA_DEFAULT_NUM_THREADS
        list(local_map(tally, spans(0, count, COUNTED_AT_ONCE), threads=threads))
        np.cumsum(before, out=before)

        window = min(max(count // WINDOWS_IN_EPOCH, LANE_PIECES), LANES[-1] * LANE_PIECES)
        self.lanes = max(lanes for lanes in LANES if lanes * LANE_PIECES <= window)
        whole, extra = divmod(int(before[-1]), self.lanes)
        self._starts = np.arange(self.lanes + 1) * whole + np.arange(self.lanes + 1).clip(max=extra)
        self._edges = np.union1d(before[:: window // self.lanes], self._starts)

    def _in_line(self, positions: Ints) -> Ints:
        steps, lanes = np.divmod(positions, self.lanes)
        return np.asarray(self._starts[lanes] + steps)

    def members(self, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """For each position: the stratum, which of its members, and in which lap."""
        line = self._in_line(positions)
        order, found = np.argsort(line), np.empty((3, len(line)), np.int64)
        found[:, order] = kernels.windowed_draws(
            line[order], self._edges, self._before, self._rows, self._key
        )
        return found[0], found[1], found[2]

    def needed_until(self, positions: Ints) -> Ints:
        """The last position of each one's window."""
        line = self._in_line(positions)
        lasts = self._edges[np.searchsorted(self._edges, line, "right")] - 1
        return np.asarray(positions + (lasts - line) * self.lanes)
