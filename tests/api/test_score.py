import shutil

import numpy as np
import pytest
from making import (
    ROUNDING,
    column,
    part_files,
    picture,
    plain_gains,
    rows,
    write_folder,
    write_shard,
    write_tar,
)

import tailwise
from tailwise import TailwiseError, TailwiseWarning, graph
from tailwise.api.summary import summarise
from tailwise.steps.gain import Gain
from tailwise.store.writer import writing
from tailwise.vectors.partition import Partition
from tailwise.vectors.settings import Compute, GainSettings

COPIES = {"duplicate_cosine": 0.9995}


def copies(path, numbers):
    return write_tar(path, [(f"copy{i}.jpg", picture(n)) for i, n in enumerate(numbers)])


def test_without_a_text_encoder_gain_comes_from_the_pictures_alone(pool):
    assert column(pool, "gain") == pytest.approx(plain_gains(pool.vectors()), abs=ROUNDING)
    assert np.isnan(column(pool, "text_gain")).all()
    (last,) = pool.explain("39")
    agreeing = [other["row"] % 3 == 39 % 3 for other in last["neighbours"]]
    assert last["entropy_gain"] == 1 - np.mean(agreeing)
    tailwise.score(pool, neighbours=2)
    assert column(pool, "gain") == pytest.approx(plain_gains(pool.vectors(), 2), abs=ROUNDING)


@pytest.mark.parametrize("index", ["cells", "hnsw"])
def test_adding_in_ten_parts_gives_the_gains_of_adding_at_once(tmp_path, encoder, index):
    for part in range(10):
        shard = write_shard(tmp_path / f"{part}.tar", range(30 * part, 30 * part + 30))
        tailwise.add(shard, pool=tmp_path / "pool")
        pool = tailwise.embed(tmp_path / "pool", encoder=encoder)
        tailwise.score(pool, **{"index": index} if part == 0 else {})
    assert np.abs(column(pool, "gain") - plain_gains(pool.vectors())).mean() < 0.001


def test_growth_puts_only_the_new_rows_into_the_saved_index(tmp_path, pool, monkeypatch):
    tailwise.score(pool, neighbours=3, device="cpu")
    inserted, insert = [], Partition.insert
    monkeypatch.setattr(
        Partition, "insert", lambda s, r, *a: inserted.extend(r) or insert(s, r, *a)
    )
    tailwise.curate(write_shard(tmp_path / "b.tar", range(40, 45)), pool=pool)
    assert inserted == [40, 41, 42, 43, 44]


def test_a_run_killed_before_it_saved_its_index_goes_on_to_the_same_gains(tmp_path, pool):
    tailwise.embed(tailwise.add(write_shard(tmp_path / "b.tar", range(40, 60)), pool=pool))
    with writing(pool.path) as writer:
        graph.run(writer, Gain(writer.now.settings("gain", GainSettings), Compute()))
    tailwise.curate(write_shard(tmp_path / "c.tar", range(60, 80)), pool=pool)
    assert column(pool, "gain") == pytest.approx(plain_gains(pool.vectors()), abs=ROUNDING)


def test_duplicates_point_to_a_kept_sample_and_are_dropped_only_on_request(tmp_path, pool):
    tailwise.curate(copies(tmp_path / "b.tar", [7, 99, 99, 7]), pool=pool, **COPIES)
    assert pool.table(["duplicate_of"])["duplicate_of"].to_pylist() == [None] * 40 + [
        7,
        None,
        41,
        7,
    ]
    assert pool.plan().rates().all()
    gains = part_files(pool, "gains")
    tailwise.curate(pool=pool, duplicates="drop")
    assert np.flatnonzero(pool.plan().rates() == 0).tolist() == [40, 42, 43]
    assert summarise(pool)["reasons"] == {"duplicate of an earlier picture": 3}
    assert part_files(pool, "gains") == gains
    assert tailwise.curate(pool=pool, duplicates="keep").plan().rates().all()


def test_a_duplicate_whose_original_is_gone_takes_its_place(tmp_path, pool):
    tailwise.curate(copies(tmp_path / "b.tar", [7, 7]), pool=pool, duplicates="drop", **COPIES)
    write_shard(tmp_path / "a.tar", range(7))
    with pytest.warns(TailwiseWarning, match="has changed"):
        tailwise.curate(tmp_path / "a.tar", pool=pool)
    assert rows(pool, "status", "duplicate_of")[40:] == [("kept", None), ("dropped", 40)]
    assert pool.plan().sizes.sum() == 8


def test_a_placeholder_under_many_captions_is_pointed_out(tmp_path, pool):
    members = []
    for n in range(12):
        members += [(f"p{n}.jpg", picture(77)), (f"p{n}.txt", f"product {n}")]
        members += [(f"m{n}.jpg", picture(78)), (f"m{n}.txt", "the same meme")]
    tailwise.curate(write_tar(tmp_path / "b.tar", members), pool=pool, **COPIES)
    (found,) = summarise(pool)["gains"]["repeats"]["placeholders"]
    assert (found["key"], found["samples"]) == ("p0", 12)


def test_what_matches_an_evaluation_set_is_dropped_now_and_later(tmp_path, pool):
    files = {"a.png": picture(5, "PNG"), "b.jpg": picture(50), "c.jpg": picture(500)}
    held_out = write_folder(tmp_path / "test", files)
    tailwise.curate(pool=pool, exclude=held_out, duplicate_cosine=0.995)
    assert pool.explain("5")[0]["excluded_match"]["key"] == "a.png"
    assert tailwise.curate(pool=pool, exclude=held_out).plan().version == "default@2"
    shutil.rmtree(held_out)
    tailwise.add(write_shard(tmp_path / "b.tar", range(48, 52)), pool=pool)
    with pytest.warns(TailwiseWarning, match="leaves out 4 samples that are pending"):
        tailwise.make_plan(pool, "early", method="random")
    kept = tailwise.curate(pool=pool).plan().rates() > 0
    assert np.flatnonzero(~kept).tolist() == [5, 42]
    assert column(pool, "gain")[kept] == pytest.approx(
        plain_gains(pool.vectors()[kept]), abs=ROUNDING
    )

    tailwise.curate(pool=pool, exclude=[copies(tmp_path / "more.tar", [9])])
    with pytest.raises(TailwiseError, match="test must be embedded again, and is missing"):
        tailwise.curate(pool=pool, embed_size=42, rebuild=True)
    assert pool.vectors()[:].any(1).all()
    assert np.flatnonzero(pool.plan().rates() == 0).tolist() == [5, 9, 42]
    assert tailwise.curate(pool=pool, exclude="none").plan().rates().all()


def test_exclusion_holds_through_a_change_of_encoder(tmp_path, pool):
    tailwise.curate(pool=pool, exclude=copies(tmp_path / "test.tar", [9]), **COPIES)
    tailwise.curate(pool=pool, embed_size=42, rebuild=True)
    assert np.flatnonzero(pool.plan().rates() == 0).tolist() == [9]


def test_a_folder_of_splits_is_not_taken_for_an_evaluation_set(tmp_path, pool):
    folder = write_folder(
        tmp_path / "set", {"train/a/0.jpg": picture(0), "test/a/0.jpg": picture(1)}
    )
    with pytest.raises(TailwiseError, match=r"holds a train split too.*set/test"):
        tailwise.score(pool, exclude=folder)


@pytest.mark.parametrize("method", ["infogrowth", "two-phase", "combined"])
def test_a_pools_plans_weigh_the_gain_that_was_asked_for(pool, method):
    clusters = {"clusters": column(pool, "cluster")} if method == "combined" else {}
    raw, entropy = column(pool, "gain"), column(pool, "entropy_gain")
    for options, weights in [
        ({"gain": "distance"}, column(pool, "corrected_gain")),
        ({"gain": "image", "raw_gain": True}, raw),
        ({"gain": "all"}, (raw + entropy) / 2),
    ]:
        plan = tailwise.make_plan(pool, method=method, **options)
        expected = tailwise.Plan.from_gains(weights, method=method, **clusters)
        assert list(plan.epoch(1)) == list(expected.epoch(1))
        assert [plan.rate(row) for row in range(40)] == pytest.approx(plan.rates())
        assert summarise(pool)["plans"]["default"]["current"]
    with pytest.raises(TailwiseError, match="All 40 samples have no text gain"):
        tailwise.make_plan(pool, gain="text")
