import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from colours import colour, patch, write_patches
from making import blobs, run, write_shard

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.store.snapshot import Snapshot
from tailwise.trials import held_out_set, probes
from tailwise.trials.improvement import improvement
from tailwise.trials.training_data import TrainingData

SIZES = [1500, 800] + [12] * 28


def pool_of(folder, target):
    """Vectors without pictures: two floods and 28 rare concepts."""
    vectors, groups = blobs(SIZES, width=32, spread=0.12)
    values = [f"a photo of thing{group}" for group in groups]
    pq.write_table(pa.table({"key": range(len(groups)), target: values}), folder / "v.parquet")
    np.save(folder / "v.npy", vectors)
    options = {"embeddings": folder / "v.npy", "fraction": 0.1, "report": False}
    return tailwise.curate(pool=folder / "pool", **options)


@pytest.fixture(scope="module", params=["label", "caption"])
def lopsided(request, tmp_path_factory):
    return request.param, pool_of(tmp_path_factory.mktemp("lopsided"), request.param)


def test_a_balancing_plan_wins_on_the_tail_and_the_seeds_are_paired(lopsided):
    target, pool = lopsided
    tailwise.make_plan(pool, "plain", method="random", fraction=0.5)
    found = tailwise.trial("default", "plain", pool=pool)
    baseline, default, plain = found["plans"]
    assert (found["target"], found["samples"]) == (target, 2 * pool.plan().epoch_length)
    assert default["rare"]["clear"]
    assert default["rare"]["lead"] > 10
    assert default["all"]["mark"] - baseline["all"]["mark"] == pytest.approx(default["all"]["lead"])
    assert plain["all"] == baseline["all"]
    assert (
        json.loads(run("trial", "default", "plain", "--pool", pool.path, "--json").stdout) == found
    )


def test_every_head_sees_as_many_samples_and_none_that_is_held_out(lopsided):
    target, pool = lopsided
    held, now = np.arange(0, len(pool), 2), Snapshot.open(pool.path)
    seen = np.vstack([v for v, _ in TrainingData(now, target, held).of(pool.plan(), 1, 700)])
    assert len(seen) == 700
    assert not {bytes(v) for v in seen} & {bytes(v) for v in pool.vectors()[held]}


def test_a_set_of_class_folders_scores_a_captioned_pool_by_its_names(tmp_path, clip):
    for n in range(200, 224):
        (folder := tmp_path / "set" / colour(n)).mkdir(parents=True, exist_ok=True)
        patch(n).save(folder / f"{n}.png")
    source = write_patches(tmp_path / "a.tar", range(80))
    pool = tailwise.curate(source, pool=tmp_path / "pool", encoder=clip)
    done = run("trial", "--pool", pool.path, "--eval", tmp_path / "set", "--samples", "600")
    assert done.stdout.splitlines()[1].split() == ["random", "rotation", "100.0", "100.0"]
    with pytest.raises(TailwiseError, match="0 samples with a vector and a label"):
        tailwise.trial(pool=pool, target="label", samples=600)


def test_a_set_from_another_encoder_is_refused(lopsided, pool):
    with pytest.raises(TailwiseError, match="different encoders"):
        tailwise.trial(pool=lopsided[1], eval=pool)


def test_held_out_samples_leave_each_class_some_and_cover_the_rare_ones():
    labels = np.repeat(np.arange(5), [500, 10, 2, 1, 6])
    held = held_out_set.hold_out(pa.array(labels), np.random.default_rng(0))
    assert np.bincount(labels[held]).tolist() == [100, 2, 1, 0, 2]
    captions = pa.array(map(str, range(1000)))
    assert len(held_out_set.hold_out(captions, np.random.default_rng(0))) == 250


def test_words_are_found_in_any_script():
    found, owners = probes.words(pa.array(["Two DOGS, naïve!", "", "黒猫 7"]))
    assert found.to_pylist() == ["two", "dogs", "naïve", "黒", "猫", "7"]
    assert owners.tolist() == [0, 0, 0, 2, 2, 2]


@pytest.mark.parametrize("seeds", [3, 5, 20])
def test_pure_noise_is_called_clear_one_time_in_twenty(seeds):
    trials = np.random.default_rng(0).normal(size=(4000, 2, seeds))
    assert np.mean([improvement(*marks)["clear"] for marks in trials]) == pytest.approx(
        0.05, abs=0.01
    )


def test_a_stale_plan_and_heads_that_only_guess_are_pointed_out(tmp_path, pool):
    tailwise.curate(write_shard(tmp_path / "b.tar", range(40, 400)), pool=pool, name="new")
    with pytest.warns(TailwiseWarning) as notes:
        tailwise.trial(pool=pool, samples=2, seeds=3)
    said = " ".join(str(note.message) for note in notes)
    assert "changed since default@1," in said
    assert "only 2 samples" in said
    assert "better than guessing" in said


def test_plans_on_other_clusters_of_the_same_samples_compare_fairly(tmp_path, recwarn):
    pool = pool_of(tmp_path, "label")
    tailwise.curate(pool=pool, method="concepts", report=False)
    tailwise.curate(pool=pool, name="merged", merge=0.7, report=False)
    assert len(tailwise.trial("default", "merged", pool=pool, seeds=3)["plans"]) == 3
    assert not [note for note in recwarn if "changed since" in str(note.message)]


def test_leads_that_tie_by_chance_are_not_certain():
    assert not improvement([50, 60, 75], [45, 55, 70])["clear"]
