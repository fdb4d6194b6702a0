"""Check and time k-means, gain and embedding on a CUDA GPU, beside their peers.

python benchmarks/gpu.py kmeans patches.npy --k 6000 50000
python benchmarks/gpu.py gain patches.npy --rows 1000000
python benchmarks/gpu.py embed PHOTOS

Vectors start in the host's memory. Each contender runs once to compile, and then they take turns.
"""

import argparse
import shutil
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.benchmark import Timer
from torch.utils.data import DataLoader

import tailwise
from tailwise.models.settings import EmbedSettings

SCORES = 2**29


def least_seconds(vectors, products):
    """To bring the vectors from pinned memory, and for that many products of two of them."""
    pinned = torch.from_numpy(vectors[: 2**18]).pin_memory()
    square = torch.randn(8192, 8192, dtype=torch.float16, device="cuda")
    upload, product = (
        Timer("work()", globals={"work": work}).timeit(10).mean
        for work in (pinned.cuda, lambda: square @ square)
    )
    return upload * len(vectors) / len(pinned) + product * products * vectors.shape[1] / 8192**3


def compare(title, contenders, quality, repeats, least=None):
    seconds, results = {name: [] for name in contenders}, {}
    for _ in range(1 + repeats):
        for name, run in contenders.items():
            started = time.perf_counter()
            results[name] = run()
            seconds[name].append(time.perf_counter() - started)
    print(title, f"(the bus and the products alone take {least:.2f} s)" if least else "")
    for name, (first, *later) in seconds.items():
        ratio = np.median(np.divide(later, seconds["tailwise"][1:]))
        timing = f"first {first:6.2f} s, then {np.median(later):6.2f} s  {ratio:4.1f}×"
        print(f"  {name:14} {timing}  {quality(results[name])}", flush=True)


def lloyd(vectors, k):
    rows = F.normalize(torch.from_numpy(vectors).cuda())
    centroids, blocks = rows[torch.randperm(len(rows))[:k]], rows.split(min(SCORES // k, 2**18))
    for number in range(11):
        nearest = [(block @ centroids.T).argmax(1) for block in blocks]
        if number == 10:
            return centroids.cpu().numpy(), torch.cat(nearest).cpu().numpy()
        sums = 1e-6 * centroids.float()
        for block, clusters in zip(blocks, nearest, strict=True):
            sums.index_add_(0, clusters, block.float())
        centroids = F.normalize(sums).half()
    return None


def flash(vectors, k):
    from flash_kmeans import batch_kmeans_Euclid

    rows = F.normalize(torch.from_numpy(vectors).cuda())
    clusters, centroids, _ = batch_kmeans_Euclid(rows[None], k, max_iters=10)
    return centroids[0].cpu().numpy(), clusters[0].cpu().numpy()


def kmeans(args):
    vectors = np.load(args.input)[: args.rows]

    def quality(result):
        centroids, clusters = result
        pairs = (torch.from_numpy(a).float() for a in (vectors[::20], centroids[clusters[::20]]))
        return f"mean cosine {F.cosine_similarity(*pairs).mean():.4f}"

    for k in args.k:
        contenders = {
            "tailwise": lambda k=k: tuple(vars(tailwise.kmeans(vectors, k)).values()),
            "torch Lloyd": lambda k=k: lloyd(vectors, k),
        }
        if find_spec("flash_kmeans"):
            contenders["flash-kmeans"] = lambda k=k: flash(vectors, k)
        least = least_seconds(vectors, 3 * k * len(vectors))  # three rounds compare every pair
        compare(f"k-means, {vectors.shape}, k = {k:,}", contenders, quality, args.repeats, least)


def blocked_gains(rows, which):
    gains = []
    for some in which.split(max(1, SCORES // len(rows))):
        scores = rows[some] @ rows[: int(some[-1]) + 4].T
        later = torch.arange(int(some[0]), scores.shape[1], device="cuda") >= some[:, None]
        scores[:, int(some[0]) :].masked_fill_(later, 0)
        gains.append(1 - scores.topk(4).values.float().mean(1))
    return torch.cat(gains).cpu().numpy()


def gain(args):
    vectors = np.load(args.input, "r")
    vectors = vectors[np.random.default_rng(0).permutation(len(vectors))[: args.rows]]
    every = torch.arange(len(vectors), device="cuda")
    exact = blocked_gains(F.normalize(torch.from_numpy(vectors).cuda().float()), every[200::200])
    contenders = {
        "tailwise": lambda: tailwise.information_gain(vectors),
        "torch blocks": lambda: blocked_gains(F.normalize(torch.from_numpy(vectors).cuda()), every),
    }

    def quality(gains):
        return f"error {np.abs(gains[200::200] - exact).mean():.5f}"

    least = least_seconds(vectors, len(vectors) ** 2 / 2)
    compare(f"gain, {vectors.shape}", contenders, quality, args.repeats, least)


@torch.inference_mode()
def by_transformers(paths, dtype):
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(EmbedSettings.encoder)
    model = AutoModel.from_pretrained(EmbedSettings.encoder, dtype=dtype).cuda()

    def prepared(paths):
        pictures = [Image.open(path).convert("RGB") for path in paths]
        return processor(pictures, return_tensors="pt")["pixel_values"].to(dtype)

    options = {"num_workers": torch.get_num_threads(), "pin_memory": True}
    batches = DataLoader(paths, 128, collate_fn=prepared, **options)
    return torch.cat([model(b.cuda(non_blocking=True)).pooler_output for b in batches]).cpu()


def embed(args):
    with tempfile.TemporaryDirectory() as folder:
        source = tailwise.add(args.input, pool=f"{folder}/source", split="all")
        paths = [args.input / key for key in source.table(["key"])["key"].to_pylist()]
        exact = by_transformers(paths[::20], torch.float32)

        def ours():
            pool = shutil.copytree(source, tempfile.mkdtemp(dir=folder), dirs_exist_ok=True)
            return torch.from_numpy(tailwise.embed(pool).vectors()[:])

        def quality(vectors):
            cosines = F.cosine_similarity(vectors[::20].float(), exact)
            return f"cosine to float32: mean {cosines.mean():.4f}, least {cosines.min():.4f}"

        contenders = {
            "tailwise": ours,
            "transformers": lambda: by_transformers(paths, torch.bfloat16),
        }
        compare(f"embedding {len(paths):,} pictures", contenders, quality, args.repeats)


def main():
    jobs = {"kmeans": kmeans, "gain": gain, "embed": embed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("input", type=Path)
    parser.add_argument("--k", type=int, nargs="+", default=[6000, 50_000])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(torch.cuda.get_device_name(), f"with {torch.get_num_threads()} cores")
    jobs[args.job](args)


if __name__ == "__main__":
    main()
