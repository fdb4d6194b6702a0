"""Time embedding as on an x86 processor with AVX2 alone, beside transformers in float32.

python benchmarks/older_cpu.py PHOTOS
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

LIMITS = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}
PICTURES = 64


def main():
    os.environ.update(LIMITS)  # the libraries read these as they are imported
    import torch

    torch.cpu.get_capabilities = lambda: {"avx2": True}  # it reports the chip, whatever the limits
    from pipeline import embed_with_transformers

    import tailwise

    with tempfile.TemporaryDirectory() as scratch:
        (few := Path(scratch, "few")).mkdir()
        photos = sorted(Path(sys.argv[1]).rglob("*.[jJ][pP]*[gG]"))
        for n, photo in enumerate(photos[:: len(photos) // PICTURES][:PICTURES]):
            shutil.copy(photo, few / f"{n:04}.jpg")
        for name, limit in ("warm", 2), ("timed", None):
            pool = tailwise.add(few, pool=Path(scratch, name), limit=limit)
            started = time.perf_counter()
            ours = torch.tensor(tailwise.embed(pool, device="cpu").vectors()[:]).float()
        middle = time.perf_counter()
        theirs = embed_with_transformers(few, torch.float32)
        rates = PICTURES / (middle - started), PICTURES / (time.perf_counter() - middle)
        cosine = torch.cosine_similarity(ours, theirs).mean()
        print(f"tailwise {rates[0]:.1f}/s, transformers {rates[1]:.1f}/s; cosine {cosine:.4f}")


if __name__ == "__main__":
    main()
