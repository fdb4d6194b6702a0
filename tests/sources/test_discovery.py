from pathlib import Path

import pytest
from making import picture, write_folder, write_shard

from tailwise import TailwiseError, TailwiseWarning
from tailwise.sources.discovery import discover


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(3):
        write_shard(tmp_path / f"shards/{n:03}.tar", [n])
    write_folder(tmp_path, {"shards/000_stats.json": "{}", "notes/a.pdf": "x", "[a]/x.jpg": "x"})
    (tmp_path / "link").symlink_to("shards")


def names(*patterns):
    return [source.path.name for source in discover(patterns, Path("pool"))]


@pytest.mark.parametrize(
    "patterns",
    [
        ["shards/{000..002}.tar"],
        ["shards/*.tar"],
        ["shards/000.tar::shards/00{1,2}.tar"],
        ["shards"],
        ["shards/", "link/001.tar", Path("shards/../shards/000.tar")],
    ],
)
def test_every_way_to_name_shards_finds_each_once(patterns):
    assert names(*patterns) == ["000.tar", "001.tar", "002.tar"]


def test_a_name_that_looks_like_a_glob_is_taken_as_it_is():
    assert names("[a]") == ["[a]"]


def test_a_stray_picture_among_shards_is_pointed_out():
    Path("shards/preview.jpg").write_bytes(picture(0))
    with pytest.warns(TailwiseWarning, match="Only the tars are read"):
        assert len(names("shards")) == 3


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("shards/{000..003}.tar", "Nothing is found at 'shards/003.tar'"),
        ("shards/{000..003.tar", "braces do not pair up"),
        ("", "Nothing is found"),
        ("notes", "Its suffixes are: .pdf"),
        ("notes/a.pdf", "not a source that tailwise reads"),
        ("[a]/x.jpg", "Give the folder"),
        ("ftp://127.0.0.1/a.tar", "is a URL"),
        (".", "sources are never written to"),
    ],
)
def test_a_wrong_source_says_what_to_do(pattern, message):
    with pytest.raises(TailwiseError, match=message):
        names(pattern)
