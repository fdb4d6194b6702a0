import operator
import os
import shutil
from itertools import pairwise

import loky
import pytest
from making import picture, rows, write_folder, write_shard, write_tar

import tailwise
from tailwise import TailwiseError, TailwiseWarning, tasks
from tailwise.steps import add as stage


@pytest.fixture
def add(tmp_path):
    return lambda *sources, **options: tailwise.add(*sources, pool=tmp_path / "pool", **options)


def kept(pool, column="key"):
    return [value for value, status in rows(pool, column, "status") if status == "kept"]


def test_two_tars_may_hold_the_same_key(tmp_path, add):
    shards = [write_tar(tmp_path / f"{n}.tar", [("0.jpg", picture(n))]) for n in range(2)]
    assert rows(add(shards), "key", "source") == [("0", str(shard)) for shard in shards]


def test_a_source_added_again_by_any_path_adds_nothing(tmp_path, add):
    shard = write_shard(tmp_path / "a.tar", range(5))
    folder = write_folder(tmp_path / "photos", {"cat/a.jpg": picture(0)})
    add(shard, folder)
    (tmp_path / "link.tar").symlink_to(shard)
    os.utime(shard)
    add(tmp_path / "link.tar", f"{folder}/../photos")
    with pytest.warns(TailwiseWarning, match="is part of the source"):
        add(folder / "cat")
    with pytest.warns(TailwiseWarning, match="holds the same samples as"):
        pool = add(shutil.copy(shard, tmp_path / "copy.tar"))
    assert len(pool) == len(kept(pool)) == 6


def test_a_folder_around_a_source_is_refused(tmp_path, add):
    add(write_folder(tmp_path / "photos/cat", {"a.jpg": picture(0)}))
    with pytest.raises(TailwiseError, match="already in the pool"):
        add(tmp_path / "photos")


def test_broken_shards_are_named_the_rest_goes_on_and_a_repair_is_picked_up(tmp_path, add):
    shards = [write_shard(tmp_path / f"s/{n}.tar", range(n * 10, n * 10 + 10)) for n in range(3)]
    whole = [shard.read_bytes() for shard in shards]
    shards[0].write_bytes(b"")
    shards[1].write_bytes(whole[1][: whole[1].index(picture(15)) + 9])
    with pytest.warns(TailwiseWarning) as notices:
        before = rows(add(tmp_path / "s"), "key")
    assert "0.tar is empty" in str(notices[0].message)
    assert "1.tar ends in the middle of 15.jpg (4 samples read)" in str(notices[1].message)

    for shard, data in zip(shards, whole, strict=True):
        shard.write_bytes(data)
    with pytest.warns(TailwiseWarning, match="1.tar has changed"):
        pool = add(tmp_path / "s")
    assert sorted(map(int, kept(pool))) == list(range(30))
    assert rows(pool, "key")[: len(before)] == before
    assert len(pool) == 31  # the sample at the cut has a dropped row and a new one


def test_unexpected_suffixes_stop_the_run_at_once(tmp_path, add):
    shard = write_tar(tmp_path / "a.tar", [("0.img", picture(0)), ("0.txt", "x")])
    with pytest.raises(TailwiseError, match=r"suffixes are: \.img, \.txt"):
        add(shard)


def test_a_changed_folder_keeps_the_rows_of_its_unchanged_files(tmp_path, add):
    files = {f"{name}.jpg": picture(n) for n, name in enumerate(["edited", "gone", "same"])}
    folder = write_folder(tmp_path / "photos", files)
    add(folder)
    (folder / "gone.jpg").unlink()
    write_folder(folder, {"edited.jpg": picture(7), "new.jpg": picture(8)})
    with pytest.warns(TailwiseWarning, match="2 of its rows are dropped"):
        pool = add(folder)
    assert rows(pool, "key", "reason") == [
        ("edited.jpg", "changed or gone from its source"),
        ("gone.jpg", "changed or gone from its source"),
        ("same.jpg", None),
        ("edited.jpg", None),
        ("new.jpg", None),
    ]


def test_classes_keep_their_numbers_as_the_pool_grows(tmp_path, add):
    add(write_folder(tmp_path / "a", {"dog/a.jpg": picture(0), "cat/a.jpg": picture(1)}))
    add(write_folder(tmp_path / "b", {"dog/b.jpg": picture(2), "ant/b.jpg": picture(3)}))
    members = [("a.jpg", picture(4)), ("a.cls", "7"), ("b.jpg", picture(5)), ("b.cls", "0")]
    with pytest.warns(TailwiseWarning, match="class 0 has label 8"):
        pool = add(write_tar(tmp_path / "c.tar", members))
    expected = [("cat", 0), ("dog", 1), ("ant", 2), ("dog", 1), ("7", 7), ("0", 8)]
    assert rows(pool, "label_name", "label") == expected


def test_a_quick_look_is_even_repeatable_and_can_be_completed(tmp_path, add):
    shards = [write_shard(tmp_path / f"{n}.tar", range(n * 25, n * 25 + 25)) for n in range(4)]
    add(shards, limit=10)
    keys = [int(key) for key in kept(add(shards, limit=10))]
    assert len(keys) == 10
    assert all(5 <= b - a <= 15 for a, b in pairwise(keys))
    assert sorted(map(int, kept(add(shards)))) == list(range(100))


def test_a_quick_look_opens_only_some_of_many_shards(tmp_path, add, monkeypatch):
    monkeypatch.setattr(stage, "QUICK_LOOK_SOURCES", 4)
    shards = [write_shard(tmp_path / f"{n:02}.tar", range(n * 3, n * 3 + 3)) for n in range(20)]
    pool = add(shards, limit=8)
    assert len(pool) == 8
    assert len(set(kept(pool, "source"))) == 4


def test_rows_do_not_depend_on_how_often_they_are_committed(tmp_path, add, monkeypatch):
    shards = [write_shard(tmp_path / f"{n}.tar", range(n * 3, n * 3 + 3)) for n in range(10)]
    at_once = tailwise.add(shards, pool=tmp_path / "other").table()
    monkeypatch.setattr(stage, "COMMIT_ROWS", 2)
    assert add(shards).table() == at_once


def test_renamed_shards_keep_their_rows(tmp_path, add):
    for n in range(2):
        write_shard(tmp_path / f"s/{n}.tar", [n])
    add(tmp_path / "s")
    for n in 1, 0:
        (tmp_path / f"s/{n}.tar").rename(tmp_path / f"s/{n + 1}.tar")
    with pytest.warns(TailwiseWarning, match="has moved to"):
        pool = add(tmp_path / "s/2.tar", tmp_path / "s/1.tar")
    assert rows(pool, "key", "source", "status") == [
        (str(n), str(tmp_path / f"s/{n + 1}.tar"), "kept") for n in range(2)
    ]


def test_a_folder_that_moved_and_changed_is_not_counted_twice(tmp_path, add):
    add(write_folder(tmp_path / "a", {"0.jpg": picture(0)}))
    moved = write_folder((tmp_path / "a").rename(tmp_path / "b"), {"1.jpg": picture(1)})
    with pytest.warns(TailwiseWarning, match="a is missing"):
        assert kept(add(moved)) == ["0.jpg", "1.jpg"]


@pytest.mark.filterwarnings("ignore::tailwise.TailwiseWarning")
def test_a_cut_copy_of_a_shard_adds_nothing_once_repaired(tmp_path, add):
    shard, copy = write_shard(tmp_path / "a.tar", range(10)), tmp_path / "b.tar"
    copy.write_bytes(shard.read_bytes()[:15_000])
    add(shard, copy)
    assert len(kept(add(shutil.copy(shard, copy)))) == 10


def test_a_stray_tar_without_pictures_is_a_note_every_time(tmp_path, add):
    write_shard(tmp_path / "s/0.tar", [0])
    write_tar(tmp_path / "s/meta.tar", [("x.npy", "x")])
    for _ in range(2):
        with pytest.warns(TailwiseWarning, match="meta.tar holds no pictures"):
            assert kept(add(tmp_path / "s")) == ["0"]


def test_validation_shards_stay_out(tmp_path, add):
    for n, split in enumerate(["train", "val"]):
        write_shard(tmp_path / f"s/{split}/0.tar", [n])
    with pytest.warns(TailwiseWarning, match="val/0.tar, are not in the train split"):
        assert kept(add(tmp_path / "s")) == ["0"]


def test_cls_files_in_a_folder_keep_their_numbers_and_folder_names_are_names(tmp_path, add):
    add(write_folder(tmp_path / "a", {"x.jpg": picture(0), "x.cls": "10"}))
    pool = add(write_folder(tmp_path / "b", {"2019/x.jpg": picture(1)}))
    assert rows(pool, "label_name", "label") == [("10", 10), ("2019", 11)]


def test_a_quick_look_counts_usable_samples_only(tmp_path, add):
    files = {f"{['train', 'test'][n % 2]}/c/{n}.jpg": picture(n) for n in range(16)}
    assert len(kept(add(write_folder(tmp_path / "photos", files), limit=6))) == 6


def test_a_split_that_was_asked_for_by_mistake_can_be_taken_out(tmp_path, add):
    shards = [
        write_shard(tmp_path / f"{split}-0.tar", [n]) for n, split in enumerate(["train", "test"])
    ]
    assert kept(add(shards, split="all")) == ["0", "1"]
    with pytest.warns(TailwiseWarning, match="not in the train split|1 of its rows are dropped"):
        assert kept(add(shards, split="train")) == ["0"]


def test_sources_read_in_other_processes_give_the_same_pool(tmp_path, add, monkeypatch):
    shards = [write_shard(tmp_path / f"{n}.tar", range(n * 3, n * 3 + 3)) for n in range(6)]
    here = tailwise.add(shards, pool=tmp_path / "other").table()
    monkeypatch.setattr(tasks, "WORTH_PROCESSES", 0)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    assert add(shards).table() == here
    assert set(tasks.process_map(operator.call, [os.getpid] * 4)) > {os.getpid()}
