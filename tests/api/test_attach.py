import json
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from making import holds, quiet_plan, run, uid, write_scored_shard, write_shard

import tailwise
from tailwise import TailwiseError, TailwiseWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*not been opened")


@pytest.fixture
def pool(tmp_path):
    """Ten samples with the keys 000 to 009, and uids."""
    return tailwise.add(write_scored_shard(tmp_path / "a.tar", range(10)), pool=tmp_path / "pool")


def values(pool, name="mine"):
    return pool.table(name).column(0).to_pylist()


@pytest.mark.parametrize(
    "form", [list, np.array, torch.tensor, pa.array, pd.Series, lambda v: np.array(v)[:, None]]
)
def test_an_array_as_long_as_the_pool_becomes_a_column(pool, form):
    tailwise.attach(pool, {"Mine": form([n / 2 for n in range(9)] + [float("nan")])})
    assert values(pool) == [n / 2 for n in range(9)] + [None]


@pytest.mark.parametrize(
    "names",
    [{"key": ["007", "002", "x"]}, {"uid": [uid(7).upper(), uid(2), uid(99)]}, {"row": [7, 2, 10]}],
)
@pytest.mark.parametrize("form", [dict, pa.table, pd.DataFrame])
def test_a_table_is_joined_and_what_is_unmatched_is_counted(pool, names, form):
    with pytest.warns(TailwiseWarning, match="1 line of the table has no sample"):
        done = tailwise.attach(pool, form(names | {"mine": [70, 20, 0]}))
    assert values(pool) == [None, None, 20, None, None, None, None, 70, None, None]
    assert (done["matched"], done["samples_without"], done["lines_unmatched"]) == (2, 8, 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "key,mine\n001,0.5\n002,\n"),
        ("a.CSV", '\ufeffMy scores\r\n\r\n Key ; Mine \r\n"001";0.5\r\n;\r\n002;\r\n'),
        ("a.csv", '"key","mine"\n"001",0.5\n"002",NA\n'),
        ("a.tsv", "mine\tkey\n0.5\t001\n"),
        ("a.jsonl", '{"key": "001", "Mine": 0.5}\n\n{"key": "002"}\n'),
    ],
)
def test_the_command_reads_tables_as_people_save_them(tmp_path, pool, name, content):
    (tmp_path / name).write_text(content)
    done = run("attach", tmp_path / name, "--pool", pool.path)
    assert "Attached mine to" in done.stdout, done.stderr
    assert values(pool) == [None, 0.5, *[None] * 8]


def test_a_frame_is_joined_by_an_index_that_names_the_samples(pool):
    tailwise.attach(pool, pd.DataFrame({"mine": range(10)}).rename_axis("row").iloc[::-1])
    assert values(pool) == [*range(10)]


def test_several_files_are_one_table_and_the_pools_own_columns_stay(tmp_path, pool):
    for n in 0, 1:
        table = pa.table({"uid": [uid(n)], "width": [500 + n], "mine": [n]})
        pq.write_table(table, tmp_path / f"{n}.parquet")
    with pytest.warns(TailwiseWarning, match="has its own width"):
        tailwise.attach(pool, f"{tmp_path}/*.parquet")
    tailwise.attach(pool, [*tmp_path.glob("*.parquet")], columns="full_width=width")
    assert pool.table(["mine", "width", "full_width"], [1]).to_pylist() == [
        {"mine": 1, "width": 1, "full_width": 501}
    ]


def test_a_key_of_several_samples_is_refused_unless_the_table_names_its_source(tmp_path, pool):
    tailwise.add(write_scored_shard(tmp_path / "b.tar", [3, 20]), pool=pool)
    with pytest.raises(TailwiseError, match="key '003' belongs to 2 samples"):
        tailwise.attach(pool, {"key": ["003"], "mine": [1]})
    tailwise.attach(pool, {"key": ["003"], "source": ["b.tar"], "mine": [1]})
    assert np.flatnonzero(values(pool)).tolist() == [10]
    tailwise.attach(pool, {"uid": [uid(3)], "mine": [1]})
    assert np.flatnonzero(values(pool)).tolist() == [3, 10]


def test_a_sample_that_changed_is_found_by_its_new_row(tmp_path):
    pool = tailwise.add(write_shard(tmp_path / "a.tar", [1, 2]), pool=tmp_path / "pool")
    with pytest.warns(TailwiseWarning, match="has changed"):
        tailwise.add(write_shard(tmp_path / "a.tar", [2]), pool=pool)
    tailwise.attach(pool, {"key": [2], "mine": [5]})
    assert values(pool) == [None, None, 5]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mine": [1, 2]}, "2 values for 10 rows"),
        ({"fine": range(10), "caption": range(10)}, "column 'caption' of its own"),
        ({"width": range(10)}, "column 'width' of its own"),
        ({"mine": [1, "a"] * 5}, "cannot be stored"),
        ({"mine": "0123456789"}, "cannot be stored"),
        ({"mine": [{"a": 1}] * 10}, "cannot be stored"),
        ({"key": ["001", "001"], "mine": [1, 2]}, "more than once"),
        ({"key": [1, 2], "mine": [1, 2]}, "leading zeros"),
        ({"row": ["a"], "mine": [1]}, "cannot be joined"),
        ({"key": ["001"]}, "no columns that the pool lacks"),
        ({"row": [True, False], "mine": [1, 2]}, "truth values"),
        (pa.table([range(10)] * 2, ["mine"] * 2), "the same name"),
        (pd.DataFrame({"mine": range(10)}).iloc[::-1], "not the pool's rows in order"),
        ({"mine": pd.Series(range(10)).iloc[::-1]}, "not the pool's rows in order"),
        (np.zeros(10), "Give it a name"),
    ],
)
def test_bad_values_are_refused_and_change_nothing(pool, given, message):
    before = pool.table()
    with pytest.raises(TailwiseError, match=message):
        tailwise.attach(pool, given)
    assert pool.table() == before


def test_attaching_again_replaces_the_column_and_outdates_only_the_plans_that_read_it(pool):
    tailwise.attach(pool, {"mine": range(10), "other": range(10)})
    first = tailwise.make_plan(pool, method="random", top="mine:0.2")
    tailwise.attach(pool, {"other": np.zeros(10)})
    assert tailwise.make_plan(pool).version == "default@1"
    tailwise.attach(pool, {"mine": range(10, 0, -1)})
    assert (sorted(first.members()), sorted(tailwise.make_plan(pool).members())) == ([8, 9], [0, 1])
    assert "Deleted mine" in run("detach", "MINE", "--pool", pool.path).stdout
    assert "mine" not in pool.table().column_names
    assert len(pool.plan().epoch(0)) == 1


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_loader_gives_columns_that_came_after_its_plan(tmp_path, pool, start, monkeypatch):
    monkeypatch.setattr("tailwise.feed.workers.start_method", lambda: start)
    plan = quiet_plan(tmp_path / "a.tar", method="random", fraction=1)
    odd = [n if n % 2 else None for n in range(10)]
    own = {"real": pa.array(odd, pa.float64()), "whole": odd, "text": [n and str(n) for n in odd]}
    tailwise.attach(pool, own | {"vector": np.arange(20.0).reshape(10, 2)})
    names = [*own, "vector", "width", "label_name"]
    (batch,) = tailwise.Loader(plan, 10, 8, columns=names, workers=1)
    rows, columns = batch.rows.tolist(), batch.columns
    assert columns["real"].nan_to_num(-7).tolist() == [odd[row] or -7 for row in rows]
    assert columns["whole"].tolist() == [odd[row] or -1 for row in rows]
    assert columns["text"] == [odd[row] and str(row) for row in rows]
    assert columns["vector"].tolist() == [[2 * row, 2 * row + 1] for row in rows]
    assert columns["width"].tolist() == rows
    assert columns["label_name"] == [str(row % 3) for row in rows]
    with pytest.raises(TailwiseError, match="Did you mean real"):
        tailwise.Loader(plan, 10, 8, columns=["reel"])


def test_exports_status_and_explain_show_the_column(tmp_path, pool):
    tailwise.attach(pool, {"my score": np.arange(10) * 2})
    plan = tailwise.make_plan(pool, method="random", where="`my score` == 6", fraction=1)
    tailwise.export(plan, "parquet", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["my score"].to_pylist() == [*range(0, 20, 2)]
    tailwise.export(plan, "webdataset", tmp_path / "out")
    with tarfile.open(tmp_path / "out/epoch-0/00000.tar") as tar:
        assert json.load(tar.extractfile(f"{0:012}.json"))["my score"] == 6
    assert "my score, attached; 10 values" in run("status", "--pool", pool.path).stdout
    tailwise.attach(pool, {"delta": range(10)})
    assert pool.explain("003")[0]["own_columns"] == {"my score": 6, "delta": 3}
    assert "my score: 6" in run("explain", "003", "--pool", pool.path).stdout


def test_a_withdrawal_erases_the_values_and_they_cannot_be_attached_again(pool):
    notes = {"mine": [f"secret {n}" for n in range(10)], "vector": np.full((10, 2), 0.5)}
    notes["vector"][4] = 123.456
    tailwise.attach(pool, notes)
    tailwise.withdraw(pool, key="004")
    for _ in range(2):
        assert values(pool)[3:6] == ["secret 3", None, "secret 5"]
        assert not holds(pool, b"secret 4")
        assert not holds(pool, np.float64(123.456).tobytes())
        tailwise.attach(pool, notes)
