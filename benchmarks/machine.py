"""The limits of this machine: its matrix products, and its JPEG decoder, on all cores.

python benchmarks/machine.py PHOTOS
"""

import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import simplejpeg
import torch
from PIL import Image, ImageOps
from torch.utils.flop_counter import FlopCounterMode

from tailwise.devices import fastest_dtype, one_core_per_thread, prefers_int8
from tailwise.models import int8

ROWS, DEPTH, COLUMNS = 1024, 768, 3072


def jpegs(photos, side, quality):
    """As img2dataset stores them, with the shorter side brought to `side`."""
    for path in photos:
        image = ImageOps.cover(Image.open(path).convert("RGB"), (side, side))
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        yield file.getvalue()


def rate(work, calls):
    """With that many calls for each core."""
    with (
        one_core_per_thread() as cores,
        ThreadPoolExecutor(cores, initializer=torch.init_num_threads) as threads,
    ):
        work(0)
        started = time.perf_counter()
        list(threads.map(work, range(calls * cores)))
        return calls * cores / (time.perf_counter() - started)


@cache
def product_rates():
    """Operations a second, for each number type that is not emulated."""
    cpu, a, b = torch.device("cpu"), torch.rand(ROWS, DEPTH), torch.rand(COLUMNS, DEPTH)
    pairs = {dtype: (a.to(dtype), b.to(dtype).T) for dtype in (torch.float32, fastest_dtype(cpu))}
    products = {d: lambda _, pair=pair: torch.matmul(*pair).shape for d, pair in pairs.items()}
    if prefers_int8(cpu):
        packed = torch.ops.onednn.qlinear_prepack((60 * b).to(torch.int8), None)
        operands = (255 * a).to(torch.uint8), packed, torch.ones(COLUMNS)
        products[torch.int8] = lambda _: int8._product(*operands).shape
    return {dtype: 2 * ROWS * DEPTH * COLUMNS * rate(work, 40) for dtype, work in products.items()}


def decode_rate(files):
    """At an eighth of their size, which is the least work that a decoder can do."""
    least = {"min_width": 1, "min_height": 1}
    return rate(lambda i: simplejpeg.decode_jpeg(files[i % len(files)], **least).shape, 2000)


def operations_of(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def distance(what, operations, seconds):
    """How tailwise's time compares with that of some products at the machine's best rate."""
    least = operations / max(product_rates().values())
    return f"  limit: {what} {least:.2f} s; tailwise takes {seconds / least:.1f} times that"


def main():
    for dtype, operations in product_rates().items():
        print(f"{dtype}: {operations / 1e9:,.0f} billion operations a second")
    photos = sorted(Path(sys.argv[1]).rglob("*.[jJ][pP]*[gG]"))[:200]
    for side in 256, 512:
        decoded = decode_rate(list(jpegs(photos, side, 95)))
        print(f"{side} px JPEGs at an eighth of their size: {decoded:,.0f}/s")


if __name__ == "__main__":
    main()
