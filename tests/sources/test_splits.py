"""One rule reads splits and classes from the paths in a folder, a tar or a table."""

import json

import pytest
from making import (
    compressed,
    picture,
    rows,
    run,
    write_folder,
    write_parquet,
    write_shard,
    write_tar,
)

import tailwise
from tailwise import TailwiseError

pytestmark = pytest.mark.filterwarnings("ignore:.*(copied into the pool|stay out|has changed)")

OUT = "left out"
COPY = "a copy of a validation or test picture"
# For each folder of pictures, its class, or that it stays out.
LAYOUTS = [
    {"images/train": None, "images/val": OUT},
    {"set/train/cat": "cat", "set/train/dog": "dog", "set/test/cat": OUT},
    {"ILSVRC/Data/CLS-LOC/train/n01": "n01", "ILSVRC/Data/CLS-LOC/train/n02": "n02"}
    | {"ILSVRC/Data/CLS-LOC/val": OUT, "ILSVRC/Data/CLS-LOC/test": OUT},
    {"pets/train/cat": "cat", "pets/val/cat": OUT, "cars/Train/bus": "bus", "cars/Test/bus": OUT},
    {"train/train": "train", "train/bus": "bus", "test/train": OUT, "test/bus": OUT},
    {
        "train/cat": "cat",
        "valid/cat": OUT,
        "figures": OUT,
        "more/train/dog": "dog",
        "more/val": OUT,
    },
    {"cat/train": "cat", "cat/test": OUT, "dog/train": "dog", "dog/test": OUT},
    {"images/cat": "cat", "images/dog": "dog", "test": OUT},
    {"train/train/cat": "cat", "train/valid/cat": OUT, "test": OUT},
    {"train/valid": "valid", "train/invalid": "invalid", "test/valid": OUT},
    {
        "seg_train/seg_train/sea": "sea",
        "seg_train/seg_train/ice": "ice",
        "seg_test/seg_test/sea": OUT,
    },
    {"train/n01/images": "n01", "train/n02/images": "n02", "val/images": OUT},
    {"train2017": None, "val2017": OUT},
    {"trainA": None, "testA": OUT},
    {"birds/images/owl": "owl", "birds/images/hen/chicks": "hen"},
    {"bus": "bus", "train": "train"},
    {"contest": "contest", "test_tube": "test_tube", "bullet_train": "bullet_train"},
    {"images": None},
]


def as_folder(root, files):
    return write_folder(root / "source", files)


def as_tar(root, files):
    return write_tar(root / "source.tar", files.items())


def as_compressed_tar(root, files):
    return compressed(as_tar(root, files))


def as_table(root, files):
    return (
        write_folder(root / "source", files | {"list.csv": "\n".join(["path", *files])})
        / "list.csv"
    )


CONTAINERS = [as_folder, as_tar, as_table]


def pictures_in(folders):
    return {f"{folder}/{n}.jpg": picture(n) for n, folder in enumerate(folders)}


def outcome(pool):
    found = rows(pool, "key", "label_name", "status")
    return {
        key.rpartition("/")[0]: name if status == "kept" else OUT for key, name, status in found
    }


@pytest.fixture
def add(tmp_path):
    return lambda *sources, **options: tailwise.add(*sources, pool=tmp_path / "pool", **options)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: next(iter(layout)))
def test_splits_and_classes_are_found_at_any_depth(tmp_path, add, container, layout):
    assert outcome(add(container(tmp_path, pictures_in(layout)))) == layout


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_folder_that_may_be_a_split_or_a_class_stops_the_run(tmp_path, add, container):
    source = container(tmp_path, pictures_in(["cat", "dog", "test"]))
    with pytest.raises(TailwiseError, match=r"the folder test .* --split train .* --split all"):
        add(source)
    assert outcome(add(source, split="train")) == {"cat": "cat", "dog": "dog", "test": OUT}
    assert outcome(add(source, split="all")) == {"cat": "cat", "dog": "dog", "test": "test"}


def test_held_out_data_is_read_only_where_it_is_all_that_was_named(tmp_path, add):
    shards = [
        write_tar(tmp_path / f"{n}.tar", [(f"set/{split}/{n}.jpg", picture(n))])
        for n, split in enumerate(["train", "val"])
    ]
    assert outcome(add(shards)) == {"set/train": None, "set/val": OUT}
    assert outcome(tailwise.add(shards[1], pool=tmp_path / "other")) == {"set/val": None}


def test_a_shard_below_a_test_folder_is_test_data_whatever_its_class(tmp_path, add):
    for n, name in enumerate(["train/bus/0", "test/train/0", "train/val-0"]):
        write_shard(tmp_path / f"set/{name}.tar", [n])
    assert rows(add(tmp_path / "set"), "key") == [("0",)]


def test_a_table_that_is_named_for_its_split_knows_better_than_its_paths(tmp_path, add):
    table = as_table(tmp_path, pictures_in(["train2014", "val2014"]))
    assert OUT not in outcome(add(table.rename(table.with_name("karpathy_train.csv")))).values()


def test_folders_are_no_classes_in_a_captioned_tar_or_where_the_user_says_so(tmp_path, add):
    files = pictures_in(["ab", "cd"])
    assert set(outcome(add(as_tar(tmp_path, files | {"ab/0.txt": "a cat"}))).values()) == {None}
    assert set(outcome(add(as_folder(tmp_path, files), folder_classes=False)).values()) == {None}


@pytest.mark.parametrize("container", [*CONTAINERS, as_compressed_tar])
def test_a_copy_of_a_test_picture_is_dropped_until_that_split_is_wanted(tmp_path, add, container):
    files = {"train/a.jpg": picture(0), "train/b.jpg": picture(1), "test/c.jpg": picture(1)}
    source = container(tmp_path, files)
    add(source)
    pool = add(write_shard(tmp_path / "later.tar", [1, 2]))
    reasons = {key.removesuffix(".jpg"): reason for key, reason in rows(pool, "key", "reason")}
    left_out = "not in the train split"
    assert reasons == {"train/a": None, "train/b": COPY, "test/c": left_out, "1": COPY, "2": None}
    assert COPY not in add(source, split="all").table("reason")["reason"].to_pylist()


def test_copies_are_known_from_a_split_column_and_from_files_of_another_split(tmp_path, add):
    add(write_shard(tmp_path / "earlier.tar", range(4)))
    add(write_parquet(tmp_path / "a.parquet", [1, 9], split=["test", "train"]))
    write_parquet(tmp_path / "set/train-0.parquet", [8])
    write_parquet(tmp_path / "set/validation-0.parquet", [2])
    pool = add(tmp_path / "set")
    assert pool.table("reason")["reason"].to_pylist()[:4] == [None, COPY, COPY, None]
    assert len(list(pool.path.glob("unpacked/*"))) == 2


def test_a_picture_that_only_shares_its_stamp_with_a_test_picture_stays(tmp_path, add):
    files = {"train/a.bmp": b"\1" + bytes(4000), "test/a.bmp": b"\2" + bytes(4000)}
    assert outcome(add(as_tar(tmp_path, files))) == {"train": None, "test": OUT}


@pytest.mark.parametrize("container", [as_tar, as_table])
def test_an_evaluation_set_gives_every_row(tmp_path, pool, container):
    source = container(tmp_path, pictures_in(["test/train", "test/bus", "train", "val"]))
    tailwise.score(pool, exclude=source, duplicate_cosine=0.9999)
    assert pool.table("status")["status"].to_pylist()[:5] == [*["dropped"] * 4, "kept"]


def test_add_says_what_it_took_for_what(tmp_path):
    files = pictures_in(["set/train/cat", "set/val/cat"]) | {"set/train/cat/0.txt": "a cat"}
    said = run("add", as_folder(tmp_path, files), cwd=tmp_path).stdout
    assert (
        "pictures: .jpg; captions: .txt; classes: folder names; splits: train, val (left out)\n"
        in said
    )
    table = write_parquet(tmp_path / "a.parquet", [5], category=["owl"])
    said = run("add", table, "--pool", "other", "--json", cwd=tmp_path).stdout
    assert json.loads(said)["read"] == {
        "pictures": ["the column image"],
        "captions": ["the column text"],
        "classes": ["the column category"],
        "splits": [],
    }
