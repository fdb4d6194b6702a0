import json
import os

import numpy as np
import pyarrow as pa
import pytest
from making import run

import tailwise
from tailwise import TailwiseError
from tailwise.store.files import write_array
from tailwise.store.manifest import Part
from tailwise.store.snapshot import Snapshot
from tailwise.store.stacked import StackedArray, take
from tailwise.store.writer import writing


def append(writer, values):
    part = Part(write_array(writer.root, "numbers", values), len(values))
    writer.commit({"numbers": writer.extended("numbers", part)})


def test_many_commits_leave_few_files_and_do_not_disturb_a_reader(tmp_path):
    with writing(tmp_path, create=True) as writer:
        append(writer, np.arange(2))
        early = Snapshot.open(tmp_path)
        for start in range(2, 400, 2):
            append(writer, np.arange(start, start + 2))
        assert len(os.listdir(tmp_path / "parts")) == len(writer.now.column("numbers").parts) < 24
    assert Snapshot.open(tmp_path).array("numbers")[:].tolist() == list(range(400))
    assert early.array("numbers")[:].tolist() == [0, 1]


def test_what_was_never_committed_is_cleared_and_nothing_else(tmp_path):
    with writing(tmp_path, create=True):
        (tmp_path / "parts/my-notes.json").touch()
    write_array(tmp_path, "numbers", np.arange(3))
    with writing(tmp_path):
        assert os.listdir(tmp_path / "parts") == ["my-notes.json"]


def test_a_second_writer_is_told_who_holds_the_pool_and_a_reader_need_not_wait(pool):
    with writing(pool.path):
        second = run("plan", "--pool", pool.path)
        assert run("status", "--pool", pool.path).returncode == 0
    assert second.returncode == 2
    assert f"being written by process {os.getpid()}" in second.stderr


def test_a_folder_with_other_files_is_not_made_a_pool(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(TailwiseError, match="not an empty folder"), writing(tmp_path, create=True):
        pass
    assert os.listdir(tmp_path) == ["thesis.tex"]


def test_a_newer_format_is_refused(pool):
    (pool.path / "manifest.json").write_text('{"tailwise_format": 3}')
    with pytest.raises(TailwiseError, match="has format 3"):
        tailwise.Pool(pool.path)


def test_a_lost_part_is_named(pool):
    (lost,) = pool.path.glob("parts/image_vectors-*")
    lost.unlink()
    with pytest.raises(TailwiseError, match=f"{lost.name} is missing"):
        pool.vectors()


def test_parts_open_without_tailwise(pool):
    columns = json.loads((pool.path / "manifest.json").read_text())["columns"]
    vectors = np.load(pool.path / columns["image_vectors"]["parts"][0]["file"])
    samples = pa.ipc.open_file(pool.path / columns["samples"]["parts"][0]["file"]).read_all()
    assert np.array_equal(vectors, pool.vectors())
    assert samples["key"] == pool.table()["key"]


WHOLE = np.arange(30).reshape(10, 3)
PICKS = [slice(None), slice(2, 9), slice(8, 1, -3), [9, 0, 4, 4, -2], [], WHOLE[:, 0] % 2 == 0]


@pytest.mark.parametrize(
    "index", [*PICKS, 3, -1, (4, 1), (slice(3, 8), 2), ([1, 7], [0, 2]), (..., 1), [[1], [8]]]
)
def test_stacked_parts_index_like_one_array(index):
    stacked = StackedArray(np.split(WHOLE, [1, 6]))
    assert np.array_equal(stacked[index], WHOLE[index])
    assert np.array_equal(stacked @ WHOLE[0] - 1, WHOLE @ WHOLE[0] - 1)


@pytest.mark.parametrize("index", PICKS)
def test_rows_are_taken_from_several_parts_in_the_order_asked(index):
    table = pa.concat_tables(pa.table({"n": part}) for part in np.split(WHOLE[:, 0], [1, 6]))
    assert take(table, index)["n"].to_pylist() == WHOLE[index, 0].tolist()
