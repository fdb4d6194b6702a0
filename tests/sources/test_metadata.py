import json

import pyarrow as pa
import pytest
import webdataset
from making import part_files, picture, quiet_plan, rows, write_folder, write_tar

import tailwise
from tailwise import TailwiseError, TailwiseWarning


def shard(path, *records, first=0):
    members = [
        member
        for n, record in enumerate(records, first)
        for member in ((f"{n}.jpg", picture(n)), (f"{n}.json", json.dumps(record)))
    ]
    return write_tar(path, members)


def test_json_fields_become_typed_columns(tmp_path):
    record = {"UID": "007", "w": 5, "ok": True, "exif": {"iso": 1.5}, "tags": ["a"], "status": "x"}
    pool = tailwise.add(shard(tmp_path / "a.tar", record, {"w": None}), pool=tmp_path / "pool")
    names = "uid", "w", "ok", "exif.iso", "tags", "json.status", "status"
    assert rows(pool, *names) == [
        ("007", 5, True, 1.5, '["a"]', "x", "kept"),
        (*[None] * 6, "kept"),
    ]
    assert set(names) <= set(pool.table().column_names)
    tailwise.export(
        quiet_plan(tmp_path / "a.tar", method="random", where="ok is not null"),
        "webdataset",
        tmp_path / "out",
    )
    (sample,) = webdataset.WebDataset(f"{tmp_path}/out/epoch-0/00000.tar", shardshuffle=False)
    assert json.loads(sample["json"]) == {n.lower(): v for n, v in record.items()} | {
        "row": 0,
        "key": "0",
    }
    with pytest.raises(TailwiseError, match=r"Did you mean exif\.iso"):
        pool.table(["exif_iso"])


def test_sources_that_disagree_on_a_type_get_one_that_holds_all(tmp_path):
    for n, record in enumerate([{"a": 1, "b": 1}, {"a": 0.5, "c": 2**70}, {"b": "n/a"}] * 4):
        pool = tailwise.add(shard(tmp_path / f"{n}.tar", record, first=n), pool=tmp_path / "pool")
    expected = [(1, "1", None), (0.5, None, str(2**70)), (None, "n/a", None)]
    assert rows(pool, "a", "b", "c") == expected * 4
    assert pool.table(["a"], [10, 0])["a"] == pa.chunked_array([[0.5, 1]])


def test_a_new_score_in_a_json_keeps_the_row_and_its_vector(tmp_path, encoder):
    files = {f"{n}.jpg": picture(n) for n in range(9)} | {"3.json": '{"q": 1}'}
    folder = write_folder(tmp_path / "photos", files)
    pool = tailwise.curate(folder, pool=tmp_path / "pool", encoder=encoder, where="q is null")
    vectors = part_files(pool, "image_vectors")
    write_folder(folder, {"3.json": "{}", "4.json": '{"q": 2}'})
    tailwise.curate(folder, pool=pool)
    assert rows(pool, "q") == [(2 if n == 4 else None,) for n in range(9)]
    assert part_files(pool, "image_vectors") == vectors
    assert [pool.plan(f"default@{n}").rates()[3:5].astype(bool).tolist() for n in (1, 2)] == [
        [False, True],
        [True, False],
    ]


def test_a_flood_of_field_names_is_cut_off(tmp_path):
    source = shard(tmp_path / "a.tar", {f"f{n}": n for n in range(5000)})
    with pytest.warns(TailwiseWarning, match="over 256 JSON fields"):
        assert tailwise.add(source, pool=tmp_path / "pool").table().num_columns < 300
