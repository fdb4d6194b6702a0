"""The searches of a GPU, fused in Triton so that no matrix of cosines is ever written."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# The fastest on an H100. A wide tile needs 144 KiB of shared memory, and leaves few registers.
TILE = {"ROWS": 128, "DEPTH": 64, "num_warps": 8, "num_stages": 3}
WIDE, NARROW, WIDE_FROM_BYTES, WIDE_UP_TO_K = 256, 128, 2**17 + 2**15, 8
STEP = {"ROWS": 32, "DEPTH": 128, "num_warps": 2}


def top_k(queries: Tensor, keys: Tensor, k: int, ends: Tensor) -> tuple[Tensor, Tensor]:
    """See `gpu_search.top_k`. The k results of a row come in no order."""
    count, width = queries.shape
    cosines = queries.new_empty(count, k, dtype=torch.float32)
    ids = queries.new_empty(count, k, dtype=torch.int32)
    gpu: Any = torch.cuda.get_device_properties(keys.device) if keys.is_cuda else None
    wide = gpu and gpu.shared_memory_per_block_optin >= WIDE_FROM_BYTES and k <= WIDE_UP_TO_K
    sizes = {"SLOTS": triton.next_power_of_2(k), "COLUMNS": WIDE if wide else NARROW, **TILE}
    grid = (triton.cdiv(count, TILE["ROWS"]),)
    _top_k[grid](queries, keys, ends, cosines, ids, count, width, k, **sizes)
    return cosines, ids.long()


def step(
    unit: Tensor, centroids: Tensor, lengths: Tensor, neighbours: Tensor, current: Tensor
) -> Tensor:
    """See `kernels.step`. The number of neighbours is a power of two, from 16 up."""
    chosen, (count, width) = torch.empty_like(current), unit.shape
    arrays = unit, centroids, lengths, neighbours, current, current.argsort(), chosen
    _step[(triton.cdiv(count, STEP["ROWS"]),)](*arrays, count, width, neighbours.shape[1], **STEP)
    return chosen


def _kernel(function: Any) -> Any:
    return triton.jit(function, do_not_specialize=["count"])


@_kernel
def _top_k(
    queries: tl.tensor,
    keys: tl.tensor,
    ends: tl.tensor,
    cosines: tl.tensor,
    ids: tl.tensor,
    count: tl.int32,
    WIDTH: tl.constexpr,
    K: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A tile's best scores replace the worst of each row's list, until none is better."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    lanes, slots = tl.arange(0, DEPTH)[None, :], tl.arange(0, SLOTS)[None, :]
    end = tl.load(ends + rows, rows < count, 0)
    last = tl.max(end)
    left = queries + tl.minimum(rows, count - 1).to(tl.int64)[:, None] * WIDTH + lanes
    best = tl.where(slots < K, tl.full((ROWS, SLOTS), -2, tl.float32), 2)
    found = tl.full((ROWS, SLOTS), -1, tl.int32)
    for start in range(0, last, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        right = keys + tl.minimum(columns, last - 1).to(tl.int64)[:, None] * WIDTH + lanes
        scores = tl.zeros((ROWS, COLUMNS), tl.float32)
        for at in range(0, WIDTH, DEPTH):
            a = tl.load(left + at, at + lanes < WIDTH, 0)
            b = tl.load(right + at, at + lanes < WIDTH, 0)
            scores = tl.dot(a, tl.trans(b), scores)
        scores = tl.where(columns[None, :] < end[:, None], scores, -2)
        top, floor = tl.max(scores, 1), tl.min(best, 1)
        while tl.max(top - floor) > 0:
            column = tl.min(tl.where(scores == top[:, None], columns[None, :], last), 1)[:, None]
            slot = tl.min(tl.where(best == floor[:, None], slots, SLOTS), 1)[:, None]
            taken = (slots == slot) & (top > floor)[:, None]
            best, found = tl.where(taken, top[:, None], best), tl.where(taken, column, found)
            floor = tl.min(best, 1)
            if K > 1:
                scores = tl.where(columns[None, :] == column, -2, scores)
                top = tl.max(scores, 1)
    places, real = rows.to(tl.int64)[:, None] * K + slots, (rows < count)[:, None] & (slots < K)
    tl.store(cosines + places, best, real)
    tl.store(ids + places, found, real)


@_kernel
def _step(
    unit: tl.tensor,
    centroids: tl.tensor,
    lengths: tl.tensor,
    neighbours: tl.tensor,
    current: tl.tensor,
    order: tl.tensor,
    chosen: tl.tensor,
    count: tl.int32,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Rows come in the order of their clusters. Those of one cluster share a product."""
    rows = tl.load(order + tl.minimum(tl.program_id(0) * ROWS + tl.arange(0, ROWS), count - 1))
    owners, lanes = tl.load(current + rows), tl.arange(0, DEPTH)[None, :]
    done = tl.min(owners) - 1
    while done < tl.max(owners):
        own = tl.min(tl.where(owners > done, owners, tl.max(owners)))
        members, near = owners == own, tl.load(neighbours + own * SLOTS + tl.arange(0, SLOTS))
        cosines = tl.zeros((ROWS, SLOTS), tl.float32)
        for at in range(0, WIDTH, DEPTH):
            inside = at + lanes < WIDTH
            x = tl.load(unit + rows[:, None] * WIDTH + at + lanes, members[:, None] & inside, 0)
            c = tl.load(centroids + near[:, None] * WIDTH + at + lanes, inside, 0)
            cosines = tl.dot(x, tl.trans(c), cosines)
        half = (tl.where(near == own, -0.5, 0.5) / tl.load(lengths + near))[None, :]
        shifted = cosines + half
        worth = shifted / (1 + tl.sqrt(tl.maximum(1 + 4 * half * shifted, 0)))
        tl.store(chosen + rows, tl.load(neighbours + own * SLOTS + tl.argmax(worth, 1)), members)
        done = own
