import gzip
import json
import tarfile

import pytest
import webdataset
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from making import picture, write_shard, write_tar

from tailwise.sources import tars

JPEG = picture(0)


def fields(path, *names):
    return list(zip(*tars.read(path).samples.select(names).to_pydict().values(), strict=True))


def pictures(path):
    data = path.read_bytes()
    return [data[start : start + length] for start, length in fields(path, "offset", "length")]


def test_a_shard_from_webdatasets_writer_reads_as_it_was_written(tmp_path):
    keys = ["000", "v1.2/été", "long/" * 60 + "x"]
    with webdataset.TarWriter(str(tmp_path / "a.tar")) as writer:
        for n, key in enumerate(keys):
            writer.write({"__key__": key, "jpg": picture(n), "txt": f"text {n}", "cls": n})
    expected = [(key, [f"text {n}"], str(n)) for n, key in enumerate(keys)]
    assert fields(tmp_path / "a.tar", "key", "captions", "label") == expected
    assert pictures(tmp_path / "a.tar") == [picture(n) for n in range(3)]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_work_in_every_tar_format(tmp_path, format):
    key = "folder" * 20 + "/" + "name" * 20
    members = [(f"{key}.JPG", JPEG), ("short.png", JPEG)]
    path = write_tar(tmp_path / "a.tar", members, format=format, pax_headers={"comment": "all"})
    assert fields(path, "key") == [(key,), ("short",)]
    assert pictures(path) == [JPEG, JPEG]


@pytest.mark.parametrize(
    ("names", "samples"),
    [
        ("a.1.jpg a.1.txt a.2.jpg a.2.txt", [("a.1", "a.1.txt", None), ("a.2", "a.2.txt", None)]),
        ("a.jpg b.jpg b.txt a.txt", [("a", "a.txt", None), ("b", "b.txt", None)]),
        ("._a.jpg a.jpg .DS_Store a.npy a.meta.json", [("a", None, None)]),
        ("a.jpg a.jpg.txt ./.cache/b.jpg", [("a", "a.jpg.txt", None)]),
        ("./a.image.jpg ./a.caption.txt", [("./a", "./a.caption.txt", None)]),
        (
            "a.mask.png a.rgb.jpg a.txt",
            [("a", "a.txt", None), ("a.mask.png", None, "second picture of a sample")],
        ),
        ("a.input.jpg a.txt", [("a", "a.txt", None)]),
        ("a.jpg b.txt", [("a", None, None), ("b", None, "no picture")]),
        (
            "a.mask.png a.jpg a.txt",
            [("a", "a.txt", None), ("a.mask.png", None, "second picture of a sample")],
        ),
    ],
)
def test_members_are_paired_by_name(tmp_path, names, samples):
    path = write_tar(tmp_path / "a.tar", [(name, name) for name in names.split()])
    found = fields(path, "key", "captions", "problem")
    assert [(key, next(iter(texts), None), why) for key, texts, why in found] == samples


def test_a_repeated_key_is_a_sample_of_its_own_and_is_reported(tmp_path):
    members = [("0.jpg", picture(0)), ("0.jpg", picture(1)), ("0.txt", "second")]
    path = write_tar(tmp_path / "a.tar", members)
    assert fields(path, "key", "occurrence", "captions") == [("0", 0, []), ("0", 1, ["second"])]
    assert pictures(path) == [picture(0), picture(1)]
    assert "repeats keys, such as 0" in tars.read(path).notices[0]


@pytest.mark.parametrize("caption", ['a, "b', "two\nlines", "NA", "🦜 שלום", ""])
def test_captions_keep_their_text(tmp_path, caption):
    members = [("a.jpg", JPEG), ("a.txt", f"\ufeff{caption}\r\n")]
    members += [("b.jpg", JPEG), ("b.json", json.dumps({"Caption": [caption, "other"]}))]
    path = write_tar(tmp_path / "a.tar", members)
    assert fields(path, "captions") == [([caption],), ([caption, "other"],)]


def test_tars_joined_end_to_end_are_read_whole(tmp_path):
    halves = [write_shard(tmp_path / f"{n}.tar", [n]).read_bytes() for n in range(2)]
    (tmp_path / "both.tar").write_bytes(b"".join(halves))
    assert pictures(tmp_path / "both.tar") == [picture(0), picture(1)]


def test_a_tar_cut_anywhere_says_so_and_keeps_only_whole_samples(tmp_path):
    path = write_shard(tmp_path / "a.tar", range(3))
    data, whole = path.read_bytes(), tars.read(path).samples.to_pylist()
    for size in range(0, len(data.rstrip(b"\0")), 128):
        path.write_bytes(data[:size])
        reading = tars.read(path)
        assert "Download it again" in reading.problem
        kept = [sample for sample in reading.samples.to_pylist() if not sample["problem"]]
        assert kept == whole[: len(kept)]
    assert len(kept) == 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 8000), st.binary(min_size=1, max_size=20))
def test_damage_never_crashes_the_reader_or_mixes_samples_up(tmp_path, place, junk):
    members = [(f"é{n}.{suffix}", f"{n}") for n in range(2) for suffix in ("jpg", "txt")]
    path = write_tar(tmp_path / "a.tar", members)
    whole = dict(fields(path, "key", "offset"))
    data = bytearray(path.read_bytes())
    data[place : place + len(junk)] = junk
    path.write_bytes(data)
    for key, offset, problem in fields(path, "key", "offset", "problem"):
        assert problem or offset == whole.get(key, offset) in whole.values()


def test_a_compressed_tar_is_named_as_such(tmp_path):
    path = write_shard(tmp_path / "a.tar", [0])
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert "is compressed" in tars.read(path).problem
