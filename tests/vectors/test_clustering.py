import numpy as np
import pytest
from making import blobs, unit

import tailwise
from tailwise import TailwiseWarning
from tailwise.vectors import clustering


def test_the_merge_is_the_papers_walk(real_vectors, monkeypatch):
    monkeypatch.setattr(clustering, "MERGE_BLOCK", 64)
    centroids, kept = unit(real_vectors), []
    for i, centroid in enumerate(centroids):
        if (centroids[kept] @ centroid < 0.7).all():
            kept.append(i)
    assert np.flatnonzero(clustering.merge_close(centroids, 0.7)).tolist() == kept


def test_every_row_goes_to_its_nearest_kept_centroid(real_vectors):
    found = tailwise.find_clusters(real_vectors)
    assert found.k == 126
    assert found.centre is None
    assert np.triu(found.centroids @ found.centroids.T, 1).max() < 0.7
    assert np.mean(found.assignments == (real_vectors @ found.centroids.T).argmax(1)) > 0.998


def test_a_shared_offset_leaves_at_least_half_as_many_clusters(real_vectors):
    direction = unit(np.random.default_rng(0).normal(size=real_vectors.shape[1]))
    shifted = unit(real_vectors + 1.15 * direction)
    assert (shifted @ shifted.T).mean() == pytest.approx(0.7, abs=0.03)
    found = tailwise.find_clusters(shifted)
    assert found.centre is not None
    assert len(found.centroids) >= len(tailwise.find_clusters(real_vectors).centroids) / 2


def test_a_flood_of_copies_is_reported_and_not_taken_for_a_shared_direction():
    vectors, groups = blobs([1800] + [20] * 10, width=64, spread=0.02)
    with pytest.warns(TailwiseWarning, match="One cluster holds 90%"):
        found = tailwise.find_clusters(vectors, k=1000)
    assert found.centre is None
    assert len(set(zip(groups, found.assignments, strict=True))) == len(found.centroids) == 11


def test_identical_vectors_make_one_cluster():
    with pytest.warns(TailwiseWarning, match="k is lowered from 9 to 1"):
        found = tailwise.find_clusters(np.ones((9, 8)))
    assert found.assignments.tolist() == [0] * 9
