"""Without a GPU, its code runs on the CPU, and its kernels in Triton's interpreter."""

import numpy as np
import pytest
import torch
from making import blobs, mean_cosine, plain_gains, plain_lloyd, unit, write_shard

import tailwise
from tailwise import TailwiseWarning
from tailwise.vectors import gpu_search, kernels
from tailwise.vectors.gain import open_index
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import Compute

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(params=["fused", "plain"])
def gpu(request, monkeypatch):
    if request.param == "fused":
        pytest.importorskip("tailwise.vectors.gpu_kernels")
    monkeypatch.setattr(gpu_search, "is_gpu", lambda device: device.type == DEVICE.type)
    monkeypatch.setattr(gpu_search, "is_fused", lambda device: request.param == "fused")
    monkeypatch.setattr(gpu_search, "BLOCK_SCORES", 50_000)
    monkeypatch.setattr(gpu_search, "PART_VALUES", 2**17)


def halves(vectors):
    return torch.from_numpy(unit(vectors)).to(DEVICE, torch.float16)


@pytest.mark.parametrize(("keys", "k", "width"), [(257, 1, 384), (129, 4, 77), (3, 5, 64)])
def test_top_k_finds_the_nearest_keys_that_count(gpu, real_vectors, keys, k, width):
    queries, keys = halves(real_vectors[-130:, :width]), halves(real_vectors[:keys, :width])
    ends = torch.arange(130, device=DEVICE) * 2 % (len(keys) + 1)
    cosines, ids = gpu_search.top_k(queries, keys, k, ends)
    scores = torch.nn.functional.pad(queries.double() @ keys.double().T, (0, k))
    scores[torch.arange(scores.shape[1], device=DEVICE) >= ends[:, None]] = -2
    assert torch.allclose(cosines.double(), scores.topk(k).values, atol=1e-3)
    assert torch.allclose(
        cosines.double(), scores.take_along_dim(ids % len(scores.T), 1), atol=1e-5
    )
    assert torch.equal(ids < 0, cosines == -2)


def test_a_cheap_round_moves_rows_as_on_a_cpu(real_vectors):
    fused = pytest.importorskip("tailwise.vectors.gpu_kernels")
    random = np.random.default_rng(0)
    rows, centroids = halves(real_vectors[:41, :200]), halves(real_vectors[-50:, :200])
    lengths, current = random.uniform(4, 9, 50).astype(np.float32), random.integers(50, size=41)
    neighbours = (np.arange(50)[:, None] + np.arange(32)) % 50
    others = (torch.from_numpy(array).to(DEVICE) for array in (lengths, neighbours, current))
    floats = (tensor.float().cpu().numpy() for tensor in (rows, centroids))
    near, tour, own = (np.asarray(ids, np.int32) for ids in (neighbours, range(50), current))
    expected = kernels.step(*floats, lengths, near, tour, own)
    assert fused.step(rows, centroids, *others).tolist() == expected.tolist()


def test_kmeans_is_as_good_as_plain_lloyd_and_repeats_itself(gpu, real_vectors):
    vectors = real_vectors[:500]
    first, again = (tailwise.kmeans(vectors, 60) for _ in range(2))
    best = (unit(vectors) @ first.centroids.T).max(1).mean()
    assert mean_cosine(vectors, first) == pytest.approx(best, abs=1e-4)
    assert best >= 0.99 * np.mean([plain_lloyd(vectors, 60, seed) for seed in range(3)])
    assert np.array_equal(first.centroids, again.centroids)


def test_rows_are_read_as_on_a_cpu():
    vectors = blobs([50] * 3)[0].astype(np.float64) * 1e30
    vectors[4, 2], vectors[17, 0], vectors[60] = np.nan, np.inf, 0
    rows = UnitRows(vectors, np.arange(149, 0, -1), unit(blobs([1])[0])[0] / 2)
    for which in slice(3, 149), np.array([7, 9, 8, 89]):
        assert np.allclose(rows.on(DEVICE, which).cpu(), rows.read(which), atol=1e-3)


def test_gains_are_those_of_a_plain_search(gpu, real_vectors):
    vectors = np.vstack([np.zeros_like(real_vectors[:1]), real_vectors[:450]])
    with pytest.warns(TailwiseWarning, match="row 0 is zero"):
        gains = tailwise.information_gain(vectors)
    assert np.abs(gains[1:] - plain_gains(vectors[1:])).max() < 5e-4


def test_a_cpu_goes_on_from_the_index_of_a_gpu(real_vectors):
    dense = gpu_search.DenseIndex(UnitRows(real_vectors), np.arange(0), DEVICE)
    dense.add(np.arange(600), 4)
    later = open_index("cells", UnitRows(real_vectors), dense.state(), Compute(device="cpu"), 1000)
    gains = later.add(np.arange(600, 1000), 4).gains()
    assert np.abs(gains - plain_gains(real_vectors)[600:]).mean() < 1e-3


def test_a_pool_grows_on_a_gpu(gpu, pool, tmp_path):
    tailwise.curate(write_shard(tmp_path / "b.tar", range(40, 70)), pool=pool, report=False)
    table = pool.table()
    assert table["cluster"].null_count == 0
    assert np.allclose(table["gain"], plain_gains(pool.vectors().astype(float)), atol=5e-4)
    assert not tailwise.verify(pool)["problems"]
