import numpy as np
import pytest
from colours import colour, write_patches
from making import column

import tailwise
from tailwise import TailwiseError
from tailwise.api.summary import summarise


def test_new_samples_join_old_clusters_and_a_new_concept_gets_its_own(tmp_path, clip):
    old = [n for n in range(80) if colour(n) != "blue"]
    pool = tailwise.curate(
        write_patches(tmp_path / "a.tar", old), pool=tmp_path / "pool", encoder=clip
    )
    before = column(pool, "cluster")
    tailwise.curate(write_patches(tmp_path / "b.tar", range(80, 144)), pool=pool)
    clusters, blue = column(pool, "cluster"), np.arange(80, 144) % 8 == 2
    assert np.array_equal(clusters[:70], before)
    assert set(clusters[70:][blue]) == {before.max() + 1}
    assert set(clusters[70:][~blue]) == set(before)
    assert not summarise(pool)["clusters"]["refit_due"]

    tailwise.curate(write_patches(tmp_path / "c.tar", range(144, 160)), pool=pool)
    assert summarise(pool)["clusters"]["refit_due"]
    refitted = summarise(tailwise.curate(pool=pool, refit=True))["clusters"]
    assert (refitted["refit_due"], refitted["fitted_on"]) == (False, 150)


def test_with_weight_on_the_text_clusters_follow_the_captions(tmp_path, clip):
    captions = {n: {"txt": colour(n // 8)} for n in range(72)}
    shards = [
        write_patches(tmp_path / f"{r[0]}.tar", r, captions) for r in (range(64), range(64, 72))
    ]
    pool = tailwise.curate(shards[0], pool=tmp_path / "pool", encoder=clip, pair_encoder=clip)

    def groups():
        clusters = column(pool, "cluster")
        return clusters[:, None] == clusters

    numbers = np.arange(72)
    assert np.array_equal(groups(), numbers[:64, None] % 8 == numbers[:64] % 8)
    tailwise.cluster(pool, text_weight=0.9)
    tailwise.curate(shards[1], pool=pool)
    assert np.array_equal(groups(), numbers[:, None] // 8 % 8 == numbers // 8 % 8)


def test_a_text_weight_without_caption_vectors_is_refused_and_not_kept(pool):
    with pytest.raises(TailwiseError, match="no caption vectors"):
        tailwise.cluster(pool, text_weight=0.5)
    assert tailwise.curate(pool=pool).plan().version == "default@1"
