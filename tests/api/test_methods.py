import numpy as np
import pytest
from colours import swapped, write_patches
from making import blobs, column, run

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.api.summary import summarise
from tailwise.methods.table import method_named
from tailwise.store.snapshot import Snapshot


@pytest.fixture
def options(tmp_path, clip):
    return {"pool": tmp_path / "pool", "encoder": clip}


def test_labels_are_the_default_strata_until_a_sample_lacks_one(tmp_path, options):
    labels = {n: {"cls": str(n % 8)} for n in range(40)}
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(40), labels), **options)
    assert pool.plan().settings.method == "classes"
    tailwise.curate(write_patches(tmp_path / "b.tar", [50], {50: {}}), pool=pool)
    assert (pool.plan().settings.method, len(pool.plan().members())) == ("concepts", 41)


def curated(folder, vectors, **options):
    np.save(folder / "v.npy", vectors)
    (folder / "v.csv").write_text("key\n" + "\n".join(map(str, range(len(vectors)))))
    given = {"embeddings": folder / "v.npy", "fraction": 0.2, "report": False}
    return tailwise.curate(pool=folder / "pool", **given, **options)


def test_once_scored_a_cluster_of_copies_gets_less_than_one_as_large(tmp_path):
    vectors, groups = blobs([300, 300] + [30] * 8, spread=0.05)
    vectors[groups == 0] = vectors[groups == 0][0]
    pool = curated(tmp_path, vectors, score=False)
    copies, varied = np.bincount(groups, pool.plan().rates())[:2]
    assert copies == pytest.approx(varied, abs=0.01)
    assert not summarise(tailwise.score(pool))["plans"]["default"]["current"]
    copies, varied = np.bincount(groups, tailwise.make_plan(pool).rates())[:2]
    assert 0 < copies < varied / 10


def test_stored_neighbours_tell_the_rim_of_a_large_concept_from_a_rare_one(tmp_path):
    vectors, groups = blobs([800, 30])
    groups[np.flatnonzero(groups == 0)[::27]] = 2
    vectors[:5] = np.nan  # so that rows and arrivals differ
    with pytest.warns(TailwiseWarning, match="5 samples are dropped"):
        pool = Snapshot.open(curated(tmp_path, vectors).path)
    large, rare, rim = method_named("concepts").traits(pool, groups.astype(np.int32)).cohesion
    assert min(large, rare) > 0.8
    assert rim < 0.02


def test_a_given_alpha_or_cap_holds_until_it_is_auto_again(pool):
    own = pool.plan().settings
    given = tailwise.make_plan(pool, alpha=0.35, max_repeat=3)
    later = tailwise.make_plan(pool, seed=1).settings
    assert (given.settings.method, later.alpha, later.max_repeat) == ("concepts", 0.35, 3)
    done = run(
        "plan", "--pool", pool.path, "--alpha", "auto", "--max-repeat", "AUTO", "--seed", "0"
    )
    assert (done.returncode, pool.plan().settings) == (0, own)
    assert tailwise.make_plan(pool).version == "default@4"


def test_dynamics_by_name_is_the_published_recipe(tmp_path, options, pool):
    with pytest.warns(TailwiseWarning, match="linked, not merged as in the paper"):
        tailwise.make_plan(pool, method="dynamics")
    source, options["pool"] = write_patches(tmp_path / "b.tar", range(40)), tmp_path / "paper"
    paper = tailwise.curate(source, **options, method="dynamics")
    settings = paper.plan().settings
    assert (summarise(paper)["clusters"]["merge"], settings.alpha, settings.max_repeat) == (
        0.7,
        0.2,
        4,
    )


def test_top_score_leaves_out_the_wrong_captions(tmp_path, options, clip):
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(40), swapped(3, 20)), **options)
    with pytest.raises(TailwiseError, match="All 40 samples have no score"):
        tailwise.make_plan(pool, method="top-score")
    plan = tailwise.curate(pool=pool, pair_encoder=clip, method="top-score", samples=38).plan()
    assert set(range(40)) - set(plan.epoch(5)) == {3, 20}


@pytest.mark.parametrize("method", ["cap", "density"])
def test_the_baselines_by_cluster_take_no_sample_twice_and_miss_no_cluster(pool, method):
    done = run("curate", "--pool", pool.path, "--method", method, "--samples", "30")
    assert f"30 samples an epoch ({method}" in done.stdout, done.stderr
    rows, clusters = np.asarray(pool.plan().epoch(0)), column(pool, "cluster")
    assert (len(set(rows)), set(clusters[rows])) == (30, set(clusters))


def test_merged_clusters_keep_the_papers_alpha_however_even_they_are(tmp_path, options):
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(40)), **options)
    assert pool.plan().settings.alpha == 1
    assert tailwise.curate(pool=pool, merge=0.7).plan().settings.alpha == 0.2
