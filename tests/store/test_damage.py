"""Damage to a pool's files is named, stays local, and never changes an epoch silently."""

import shutil
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from colours import swapped, write_patches
from making import compressed, fed_rows, part_files, picture, quiet_plan, run, write_shard

import tailwise
from tailwise import Loader, TailwiseError, TailwiseWarning
from tailwise.store import checksums

pytestmark = pytest.mark.filterwarnings("ignore:.*copied into the pool")


@contextmanager
def flipped(path, place=0.5, bit=0):
    data = bytearray(sound := path.read_bytes())
    data[int(place * len(data))] ^= 1 << bit
    replace(path, data)
    yield
    replace(path, sound)


def replace(path, data):
    """Files that are mapped keep their old bytes."""
    path.unlink()
    path.write_bytes(data)


def batches(pool):
    loader = Loader(pool.plan(), 4, 8, workers=0, max_failures=0)
    return [(b.rows.tolist(), b.captions, b.labels.tolist(), int(b.images.sum())) for b in loader]


def test_every_flipped_bit_is_found_and_none_changes_a_batch(tmp_path, cleaning):
    source = compressed(write_patches(tmp_path / "a.tar", range(24), swapped(3)))
    held_out = write_patches(tmp_path / "eval.tar", [100])
    pool = tailwise.curate(source, **cleaning, delta=0.5, exclude=held_out, duplicate_cosine=0.9999)
    with tailwise.Stream(pool) as stream:
        stream.push(picture(0), label="noise")
    tailwise.curate(pool=pool, order="shards", fraction=1)
    tailwise.export(pool.plan(), "parquet", tmp_path / "out.parquet")
    expected, random = batches(pool), np.random.default_rng(0)
    paths = [
        p for p in pool.path.rglob("*") if p.is_file() and p.name not in ("lock", "report.html")
    ]
    assert {path.suffix for path in paths} == {".json", ".arrow", ".npy", ".pictures"}
    for path in sorted(paths):
        with flipped(path, random.random(), random.integers(8)):
            assert any(path.name in problem for problem in tailwise.verify(pool)["problems"]), path
            with suppress(TailwiseError, TailwiseWarning):
                assert batches(pool) == expected, path
    assert not tailwise.verify(pool)["problems"]


def test_every_bit_of_the_manifests_head_is_checked(pool):
    size = (path := pool.path / "manifest.json").stat().st_size
    for place in range(60):
        for bit in range(8):
            with (
                flipped(path, (place + 0.5) / size, bit),
                pytest.raises(TailwiseError, match="damaged"),
            ):
                tailwise.Pool(pool)


def test_a_plan_is_checked_as_it_opens_and_can_be_made_again(pool):
    with flipped(next(pool.path.glob("parts/plan-quotas-*")), 0.9):
        with pytest.raises(TailwiseError, match=r"default@1 cannot be used: .*plan-quotas"):
            pool.plan()
        assert tailwise.make_plan(pool).version == "default@2"


def test_damaged_vectors_stop_only_the_work_that_needs_them(pool):
    expected = batches(pool)
    with flipped(path := pool.path / part_files(pool, "image_vectors")[0]):
        assert batches(pool) == expected
        with pytest.raises(TailwiseError, match=f"{path.name} is damaged"):
            tailwise.cluster(pool, refit=True)


def test_a_damaged_part_is_never_joined_into_a_sound_looking_one(tmp_path):
    for n in range(7):
        pool = tailwise.add(write_shard(tmp_path / f"{n}.tar", [n]), pool=tmp_path / "pool")
    with (
        flipped(pool.path / part_files(pool, "metadata")[0]),
        pytest.raises(TailwiseError, match="damaged"),
    ):
        tailwise.add(write_shard(tmp_path / "7.tar", [7]), pool=pool)


def test_in_a_large_pool_no_epoch_or_commit_ends_before_its_files_are_checked(pool, monkeypatch):
    monkeypatch.setattr(checksums, "CHECKED_AT_ONCE_BYTES", 0)
    monkeypatch.setattr(checksums, "SMALL_FILE_BYTES", 0)
    path = pool.path / part_files(pool, "samples")[0]
    with flipped(path, (path.read_bytes().index(b"caption 7") + 0.5) / path.stat().st_size):
        with pytest.raises(TailwiseError, match=f"{path.name} is damaged"):
            batches(pool)
        with pytest.raises(TailwiseError, match=f"{path.name} is damaged"):
            tailwise.make_plan(pool, "other")
        with pytest.raises(TailwiseError, match=f"{path.name} is damaged"):
            pool.table()
    assert len(batches(pool)) == 5


def test_an_empty_plan_record_is_named_and_the_rest_works(tmp_path, pool):
    tailwise.make_plan(pool, "other")
    (record,) = pool.path.glob("parts/plan-other-*")
    sound = record.read_bytes()
    replace(record, b"")
    assert "The plan other@1 cannot be used" in run("status", cwd=tmp_path).stdout
    tailwise.curate(write_shard(tmp_path / "b.tar", range(40, 44)), pool=pool)
    assert len(pool.explain("41")) == 1
    with pytest.raises(TailwiseError, match="tailwise prune other@1"):
        tailwise.make_plan(pool, "other")

    replace(record, sound)
    assert not tailwise.verify(pool)["problems"]
    replace(record, b"")
    copy = shutil.copytree(pool.path, tmp_path / "copy")
    assert tailwise.prune("other", pool=pool)["deleted"] == ["other@1"]
    with pytest.warns(TailwiseWarning, match="other@1 is deleted"):
        tailwise.withdraw(copy, key="3")
    assert tailwise.verify(pool)["problems"] == tailwise.verify(copy)["problems"] == []


def test_an_empty_export_note_is_named_and_can_be_pruned(tmp_path, pool):
    for name in "ab":
        tailwise.export(pool.plan(), "parquet", tmp_path / name)
    replace(note := next(pool.path.glob("exports/*")), b"")
    assert note.name in tailwise.verify(pool)["problems"][0]
    with pytest.warns(TailwiseWarning, match=f"{note.name} is damaged"):
        assert len(tailwise.withdraw(pool, key="3")["exports"]) == 1
    tailwise.prune(pool=pool)
    assert not tailwise.verify(pool)["problems"]


def test_unpacked_pictures_come_back_when_their_source_is_added_again(tmp_path):
    source = compressed(write_shard(tmp_path / "a.tar", range(8)))
    plan = quiet_plan(source, method="random", fraction=1)
    next(tmp_path.glob("pool/unpacked/*")).unlink()
    assert len(tailwise.add(source, pool=tmp_path / "pool")) == 8
    assert sorted(fed_rows(Loader(plan, 4, 8, workers=0))) == list(range(8))
