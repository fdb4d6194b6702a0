"""Size and memory follow the data, and odd surroundings give no traceback."""

import json
import os
import subprocess
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import command, picture, quiet_plan, run, write_tar

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.store.files import size_of


def test_over_two_gibibytes_of_captions_can_be_added_and_planned(tmp_path):
    rows, caption = 5_500, "x" * 50_000
    np.save(tmp_path / "v.npy", np.ones((1, 2)))
    for n in range(8):
        table = pa.table(
            {"key": [f"{n}-{i}" for i in range(rows)], "text": [f"{n}{caption}"] * rows}
        )
        pq.write_table(table, tmp_path / f"{n}.parquet")
        pool = tailwise.add(
            tmp_path / f"{n}.parquet", pool=tmp_path / "pool", embeddings=tmp_path / "v.npy"
        )
    assert size_of(pool.path) > 2**31
    plan = tailwise.make_plan(pool, method="random", where="len(caption) > 9")
    assert len(plan.members()) == 8 * rows
    assert tailwise.withdraw(pool, key="3-7")["withdrawn"] == 1
    assert pool.table("caption", [8 * rows - 1, 0])["caption"].to_pylist() == [
        f"7{caption}",
        f"0{caption}",
    ]
    for part in pool.path.glob("parts/*"):  # pytest keeps its last runs' folders
        part.unlink()


def test_samples_with_field_names_of_their_own_cost_room_in_proportion(tmp_path):
    def record(n):
        return {f"field_{n}_{i}": i for i in range(3)} | (
            {"url": f"https://a.b/{n}"} if n > 99 else {}
        )

    sizes = []
    for count in 20, 200:
        for shard in range(count):
            members = [
                member
                for n in range(20 * shard, 20 * shard + 20)
                for member in [(f"{n}.jpg", b"%d" % n), (f"{n}.json", json.dumps(record(n)))]
            ]
            write_tar(tmp_path / f"{count}/shards/{shard:03}.tar", members)
        with pytest.warns(TailwiseWarning, match="kept together"):
            plan = quiet_plan(tmp_path / f"{count}/shards", method="random", where="key == '399'")
        sizes.append(size_of(tmp_path / f"{count}/pool"))
    assert sizes[1] < 11 * sizes[0]
    assert sizes[1] < 10**7
    with pytest.warns(TailwiseWarning, match="not JPEG"):
        tailwise.export(plan, "webdataset", tmp_path / "out")
    with tarfile.open(tmp_path / "out/epoch-0/00000.tar") as tar:
        assert json.load(tar.extractfile("000000000000.json")).items() > record(399).items()
    assert tailwise.withdraw(tmp_path / "200/pool", url="https://a.b/3999")["withdrawn"] == 1


def test_class_numbers_far_above_the_count_of_classes_are_names(tmp_path):
    members = [(f"{n}.jpg", picture(n)) for n in range(20)]
    members += [(f"{n}.cls", str(9_000_000 + n % 2)) for n in range(20)]
    plan = quiet_plan(write_tar(tmp_path / "a.tar", members))
    assert (plan.classes, plan.sizes.tolist()) == (["9000000", "9000001"], [10, 10])
    assert size_of(tmp_path / "pool") < 10**5


def test_escape_codes_in_a_name_are_shown_as_text(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("0.\x1b[2Jx", "x")])
    with pytest.raises(TailwiseError, match=r"suffixes are: \.\\x1b\[2jx"):
        tailwise.add(shard, pool=tmp_path / "pool")
    done = run("add", shard, cwd=tmp_path)
    assert (done.returncode, "\x1b" in done.stderr) == (2, False)


def test_an_accented_caption_is_shown_under_an_ascii_locale(tmp_path):
    shard = write_tar(tmp_path / "a.tar", [("0.jpg", picture(0)), ("0.txt", "café")])
    tailwise.add(shard, pool=tmp_path / "pool")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = subprocess.run(
        command("explain", "0"), cwd=tmp_path, env=ascii_only, capture_output=True
    )
    assert (done.returncode, rb'"caf\xe9"' in done.stdout) == (0, True)
