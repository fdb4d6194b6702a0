"""The integer kernels that turn a position in an epoch into a member of a stratum.

Saved plans depend on every bit computed here. The kernels share one file because numba's cache
notices changes only in the file of the function that it compiled.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tailwise.jit import kernel
from tailwise.plans.quotas import Ints

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
MIX_2 = np.uint64(0x94D049BB133111EB)

# What `Windows` knows of the rows.
Rows = tuple[Ints, NDArray[np.integer], Ints, int, Ints, Ints, Ints, Ints, np.uint64]


@kernel
def derive(key: np.uint64, value: int) -> np.uint64:
    """A new key from a key and a number, by SplitMix64's finaliser."""
    x = key ^ (np.uint64(value + 1) * GOLDEN)
    x = (x ^ (x >> np.uint64(30))) * MIX_1
    x = (x ^ (x >> np.uint64(27))) * MIX_2
    return x ^ (x >> np.uint64(31))


@kernel
def _hashed(base: int, other: int, key: np.uint64) -> int:
    x = (key ^ np.uint64(other)) * MIX_1
    x = (x ^ (x >> np.uint64(32))) * MIX_2
    return int(np.int64((x >> np.uint64(32)) * np.uint64(base) >> np.uint64(32)))


@kernel
def _shift(digit: int, base: int, other: int, key: np.uint64) -> int:
    """One Feistel round: add a hash of the other digit, modulo the base."""
    digit += _hashed(base, other, key)
    return digit - base * (digit >= base)


@kernel
def _shift_back(digit: int, base: int, other: int, key: np.uint64) -> int:
    digit -= _hashed(base, other, key)
    return digit + base * (digit < 0)


@kernel
def _network(size: int) -> tuple[int, int, int]:
    """The bases of the low and the high digit, and the number of double rounds."""
    low_base = int(math.sqrt(size - 1)) + 1
    return low_base, (size + low_base - 1) // low_base, 2 + (size < 1024) + 5 * (size < 16)


@kernel
def permute(index: int, size: int, key: np.uint64) -> int:
    """A keyed bijection of 0..size-1: a Feistel network, walked until it lands inside.

    Its two digits are in base about √size, not halves of the bits, so it nearly always lands at
    once. The smaller the base, the more rounds it takes to shuffle evenly.
    """
    if size == 1:
        return 0
    low_base, high_base, double_rounds = _network(size)
    high, low = index // low_base, index % low_base
    while True:
        round_key = key
        for _ in range(double_rounds):
            high = _shift(high, high_base, low, round_key)
            low = _shift(low, low_base, high, round_key + GOLDEN)
            round_key += GOLDEN + GOLDEN
        if high * low_base + low < size:
            return high * low_base + low


@kernel
def unpermute(value: int, size: int, key: np.uint64) -> int:
    """The index that `permute` takes to this value."""
    low_base, high_base, double_rounds = _network(size)
    high, low = value // low_base, value % low_base
    while True:
        for number in range(double_rounds - 1, -1, -1):
            round_key = key + np.uint64(2 * number) * GOLDEN
            low = _shift_back(low, low_base, high, round_key + GOLDEN)
            high = _shift_back(high, high_base, low, round_key)
        if high * low_base + low < size:
            return high * low_base + low


@kernel
def _draws_before(round_: int, rounds: int, counts: Ints, phases: Ints, starts: Ints) -> int:
    """Fill `starts` with each stratum's draws in earlier rounds, and return their sum."""
    total = 0
    for stratum in range(len(counts)):
        starts[stratum] = (counts[stratum] * round_ + phases[stratum]) // rounds
        total += starts[stratum]
    return total


@kernel
def shuffled_draws(
    positions: Ints, counts: Ints, phases: Ints, rounds: int, key: np.uint64
) -> tuple[Ints, Ints]:
    """The order: for ascending positions, the stratum and the number of its draw in this epoch.

    Stratum i gives round r its draws from (n_i·r + phase_i) // rounds on. Each round is shuffled.
    """
    strata, draws = np.zeros_like(positions), np.empty_like(positions)
    firsts, lasts, ends = np.empty_like(counts), np.empty_like(counts), np.empty_like(counts)
    round_, done = -1, 0
    while done < len(positions):
        # Gallop to the round that holds the next position: usually the next round.
        round_, step = round_ + 1, 1
        while step:
            ahead = min(round_ + step, rounds)
            if _draws_before(ahead, rounds, counts, phases, firsts) <= positions[done]:
                round_, step = ahead, step * 2
            else:
                step //= 2
        start = _draws_before(round_, rounds, counts, phases, firsts)
        stop = _draws_before(round_ + 1, rounds, counts, phases, lasts)
        taken = 0
        for stratum in range(len(counts)):
            taken += lasts[stratum] - firsts[stratum]
            ends[stratum] = taken

        first, round_key = done, derive(key, round_)
        while done < len(positions) and positions[done] < stop:
            draws[done] = permute(positions[done] - start, stop - start, round_key)
            done += 1
        # Binary searches in step with each other, so that their memory reads overlap.
        span = len(ends)
        while span > 1:
            half = span // 2
            for i in range(first, done):
                strata[i] += half * (ends[strata[i] + half - 1] <= draws[i])
            span -= half
        for i in range(first, done):
            draws[i] += lasts[strata[i]] - ends[strata[i]]
    return strata, draws


@kernel
def drawn_members(
    strata: Ints,
    draws: Ints,
    sizes: Ints,
    counts: Ints,
    cursors: Ints,
    member_key: np.uint64,
    epoch_key: np.uint64,
) -> tuple[Ints, Ints]:
    """The draw: which of its members a stratum gives for each draw number, and in which lap.

    A stratum takes n places of its seeded order, from its cursor on, wrapping round. The places
    are reshuffled every epoch, so that a sample meets new batch-mates; those drawn once more than
    the rest stay first, so that copies remain a whole stratum apart.
    """
    members, laps = np.empty_like(draws), np.empty_like(draws)
    for i, stratum in enumerate(strata):
        size = sizes[stratum]
        place, extra = draws[i] % size, counts[stratum] % size
        first, span = (0, extra) if place < extra else (extra, size - extra)
        place = first + permute(place - first, span, derive(epoch_key, stratum))
        members[i] = (cursors[stratum] + place) % size
        laps[i] = (cursors[stratum] + place) // size + draws[i] // size
    for i, stratum in enumerate(strata):
        members[i] = permute(members[i], sizes[stratum], derive(member_key, stratum))
    return members, laps


@kernel
def _draws_of(place: np.int64, rows: Rows) -> tuple[int, int, int, int]:
    """`drawn_members` backwards: a member's stratum, its number there, first lap and copies."""
    _, _, guide, shift, ends, sizes, counts, cursors, member_key = rows
    stratum = guide[place >> shift]
    while ends[stratum] <= place:
        stratum += 1
    size, (laps, start) = sizes[stratum], divmod(cursors[stratum], sizes[stratum])
    member = place - ends[stratum] + size
    turn = unpermute(member, size, derive(member_key, stratum)) - start
    whole, extra = divmod(counts[stratum], size)
    return stratum, member, laps + (turn < 0), whole + (turn + size * (turn < 0) < extra)


@kernel
def _rows_of(piece: int, rows: Rows) -> range:
    firsts, places = rows[:2]
    return range(firsts[piece], firsts[piece + 1] if piece + 1 < len(firsts) else len(places))


@kernel
def count_draws(start: int, stop: int, rows: Rows, key: np.uint64, by_turn: Ints) -> None:
    """Write each of these pieces' number of draws at its turn in the epoch."""
    places = rows[1]
    for piece in range(start, stop):
        total = 0
        for row in _rows_of(piece, rows):
            if places[row]:
                total += _draws_of(np.int64(places[row]) - 1, rows)[3]
        by_turn[unpermute(piece, len(by_turn), key)] = total


@kernel
def windowed_draws(line: Ints, edges: Ints, before: Ints, rows: Rows, key: np.uint64) -> Ints:
    """For ascending places in the line of all draws: the strata, members and laps, as (3, N).

    The draws between two `edges` are shuffled, with the c copies of a sample 1/c of the way apart.
    """
    found, places, done = np.empty((3, len(line)), np.int64), rows[1], 0
    while done < len(line):
        window = np.searchsorted(edges, line[done], "right")
        start, stop = edges[window - 1], edges[window]
        draws, times = np.empty((3, stop - start), np.int64), np.empty(stop - start, np.int64)
        turn = np.searchsorted(before, start, "right") - 1
        at = before[turn] - start
        while at < len(times):
            for row in _rows_of(permute(turn, len(before) - 1, key), rows):
                if places[row]:
                    stratum, member, lap, copies = _draws_of(np.int64(places[row]) - 1, rows)
                    chance = np.int64(derive(key, row) >> np.uint64(40))
                    for copy in range(max(-at, 0), min(copies, len(times) - at)):
                        draws[0, at + copy], draws[1, at + copy] = stratum, member
                        draws[2, at + copy] = lap + copy
                        times[at + copy] = (chance + (copy << 24)) // copies
                    at += copies
            turn += 1
        order = np.argsort(times, kind="mergesort")
        while done < len(line) and line[done] < stop:
            for field in range(3):
                found[field, done] = draws[field, order[line[done] - start]]
            done += 1
    return found


@kernel
def chances(key: np.uint64, values: Ints, count: int) -> NDArray[np.float64]:
    """For each value, `count` numbers in [0, 1) that look random."""
    numbers = np.empty((len(values), count))
    for i, value in enumerate(values):
        own = derive(key, value)
        for j in range(count):
            numbers[i, j] = (derive(own, j) >> np.uint64(11)) * 2.0**-53
    return numbers


@kernel
def group_rows(strata: NDArray[np.integer], starts: Ints, members: NDArray[np.integer]) -> None:
    """A counting sort: list each stratum's rows in `members`, from its start on."""
    free = starts.copy()
    for row, stratum in enumerate(strata):
        if stratum >= 0:
            members[free[stratum]] = row
            free[stratum] += 1
