import numpy as np
import pytest
import torch
from making import blobs, plain_gains, unit

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.vectors import cell_index, partition
from tailwise.vectors.gain import entropy_gains, find_originals, open_index
from tailwise.vectors.rows import UnitRows
from tailwise.vectors.settings import Compute

TOLERANCE = 0.001
each_index = pytest.mark.parametrize("index", ["cells", "hnsw"])


@pytest.fixture
def small_cells(monkeypatch):
    """So that a few thousand rows are searched as millions would be."""
    monkeypatch.setattr(partition, "FULL_CELL", 24)
    monkeypatch.setattr(partition, "FLAT_UP_TO", 64)
    monkeypatch.setattr(partition, "CENTROIDS_PER_PROBE", 12)
    monkeypatch.setattr(cell_index, "SMALLEST_BATCH", 512)


def blends(real_vectors, weight):
    """8,000 blends of a real vector with some of another, and their gains."""
    first, second = np.random.default_rng(0).integers(len(real_vectors), size=(2, 8000))
    vectors = unit(real_vectors[first] + weight * real_vectors[second])
    return vectors, plain_gains(vectors)


@pytest.fixture(scope="module")
def stream(real_vectors):
    """Structured enough for the search to be pruned."""
    return blends(real_vectors, 0.25)


@each_index
@pytest.mark.parametrize("k", [1, 4, 9])
def test_real_vectors_get_the_gains_of_a_plain_search(real_vectors, index, k):
    gains = tailwise.information_gain(real_vectors * 3, k, index=index)
    assert np.abs(gains - plain_gains(real_vectors, k)).mean() < TOLERANCE


@each_index
def test_streams_of_0_1_and_3_samples_have_defined_gains(index):
    vectors = np.array([[1, 0], [0, 1], [1, 0]])
    gains = [tailwise.information_gain(vectors[:n], index=index).tolist() for n in (0, 1, 3)]
    assert gains == [[], [1], [1, 1, 0.5]]


@each_index
@pytest.mark.parametrize("batch", [1, 1000, 8000])
def test_batches_and_restarts_leave_the_gains_as_they_are(stream, small_cells, index, batch):
    vectors, expected = stream
    count = 1500 if batch == 1 else 8000
    search, gains = open_index(index, UnitRows(vectors), {}, Compute(device="cpu"), 0), []
    for start in range(0, count, batch):
        if start % 500 == 0:
            search = open_index(index, UnitRows(vectors), search.state(), Compute(device="cpu"), 0)
        gains += list(search.add(np.arange(start, start + batch), 4).gains())
    assert np.abs(gains - expected[:count]).mean() < TOLERANCE


def test_the_search_is_pruned_and_the_same_on_any_number_of_threads(stream, small_cells):
    vectors, expected = stream
    results, cores = [], torch.get_num_threads()
    for threads in 1, 4:
        torch.set_num_threads(threads)
        results.append(tailwise.information_gain(vectors, device="cpu"))
    torch.set_num_threads(cores)
    assert np.array_equal(*results)
    assert 1e-5 < np.abs(results[0] - expected).mean() < TOLERANCE


def test_the_default_search_keeps_its_error_where_the_papers_graph_does_not(
    real_vectors, small_cells
):
    vectors, expected = blends(real_vectors, 0.6)
    cells, graph = (tailwise.information_gain(vectors, index=name) for name in ("cells", "hnsw"))
    assert np.abs(cells - expected).mean() < TOLERANCE < np.abs(graph - expected).mean()


@pytest.mark.parametrize("order", ["without structure", "sorted by class"])
def test_awkward_streams_stay_within_the_tolerance(small_cells, order):
    vectors, groups = blobs([600] * 10, spread=0.1 if order == "sorted by class" else 100)
    vectors = vectors[np.argsort(groups)]
    assert np.abs(tailwise.information_gain(vectors) - plain_gains(vectors)).mean() < TOLERANCE


@each_index
def test_copies_see_each_other_and_never_get_a_negative_gain(stream, index):
    vectors = np.repeat(stream[0][:1500], 6, 0)
    gains = tailwise.information_gain(vectors, index=index)
    assert gains.min() >= 0
    assert gains.reshape(-1, 6)[:, 4:].max() < 1e-5


def test_a_flood_of_copies_does_not_fill_the_index(stream):
    vectors = np.tile(stream[0][0, :32], (60_000, 1))
    vectors[::20] = stream[0][:3000, :32]
    search = cell_index.CellIndex(UnitRows(vectors), {})
    gains = search.add(np.arange(len(vectors)), 4).gains()
    assert len(search.state()["rows"]) < 3500
    few = np.union1d(np.arange(5), np.arange(0, 60_000, 20))
    assert np.abs(gains[few] - plain_gains(vectors[few])).mean() < TOLERANCE
    assert np.delete(gains, few).max() < 1e-5


def test_rows_without_a_direction_are_named_and_are_nobodys_neighbour():
    vectors = [[np.nan, 1], [1, 0], [0, 0], [1, 0]]
    with pytest.warns(TailwiseWarning, match="row 0 holds a NaN, row 2 is zero"):
        assert tailwise.information_gain(vectors).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 1000}, {"index": "tree"}])
def test_wrong_settings_are_refused(options):
    with pytest.raises(TailwiseError, match=r"neighbours is|no index"):
        tailwise.information_gain([[1.0]], **options)


def test_entropy_gain_is_the_share_of_the_vote_for_other_labels():
    votes = np.array([[7, 7, 7, 7], [7, 2, 2, 3], [7, 2, -1, -1], [-1, -1, -1, -1]])
    assert entropy_gains(np.full(4, 7), votes).tolist() == [0, 0.75, 0.5, 1]


@pytest.mark.parametrize("batch", [1, 7, 60])
def test_in_a_chain_each_duplicate_is_within_the_threshold_of_an_original(batch):
    angles = np.arange(60) * np.arccos(0.98)
    chain = np.stack([np.cos(angles), np.sin(angles)], 1)[:28]
    vectors = UnitRows(np.vstack([chain, np.tile(chain[1], (32, 1))]))
    search, originals = cell_index.CellIndex(vectors, {}), np.full(60, -1)
    for rows in np.split(np.arange(60), range(batch, 60, batch)):
        found = search.add(rows, 4)
        originals[rows] = find_originals(vectors, rows, found, 0.95, originals.__getitem__)
    assert originals[:28].tolist() == [row - 1 if row % 2 else -1 for row in range(28)]
    assert set(originals[28:]) <= {0, 2}
