import gzip
import hashlib
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from colours import swapped, write_patches
from making import (
    column,
    compressed,
    fed_rows,
    holds,
    picture,
    quiet_plan,
    rows,
    run,
    sample_files,
    uid,
    write_parquet,
    write_scored_shard,
    write_shard,
    write_tar,
)

import tailwise
from tailwise import Loader, TailwiseError, withdraw
from tailwise.exports import shards
from tailwise.reports import page


def withdrawn(pool):
    return np.flatnonzero(column(pool, "reason") == "withdrawn").tolist()


@pytest.fixture
def scored(tmp_path):
    quiet_plan(write_scored_shard(tmp_path / "a.tar", range(30)), method="classes")
    quiet_plan(write_scored_shard(tmp_path / "b.tar", range(30, 40)))
    return tailwise.Pool(tmp_path / "pool")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"key": ["003", "031"]}, [3, 31]),
        ({"uid": uid(4).upper()}, [4]),
        (
            {"hash": [hashlib.sha256(picture(5)).hexdigest(), hashlib.md5(picture(6)).hexdigest()]},
            [5, 6],
        ),
        ({"source": "b.tar"}, list(range(30, 40))),
        ({"source": "b.tar", "key": "032"}, [32]),
    ],
)
def test_each_way_of_naming_finds_its_samples(scored, names, expected):
    assert withdraw(scored, **names, dry_run=True)["withdrawn"] == len(expected)
    assert withdrawn(scored) == []
    assert withdraw(scored, **names)["withdrawn"] == len(expected)
    assert withdraw(scored, **names)["withdrawn"] == 0
    assert withdrawn(scored) == expected
    assert not holds(scored, uid(expected[0]).encode())
    assert not tailwise.verify(scored)["problems"]


@pytest.mark.parametrize("draw", ["rotate", "independent", "static"])
def test_an_open_plan_gives_the_place_to_another_member_of_the_stratum(tmp_path, scored, draw):
    plan = quiet_plan(tmp_path / "a.tar", draw=draw, fraction=1.5)
    loader, before = Loader(plan, 60, 8, workers=1), np.array([plan.epoch(e) for e in range(200)])
    list(loader)
    state, gone = loader.state_dict(), [0, 3, 6, 4]
    withdraw(scored, key=[f"{n:03}" for n in gone])
    after, lost = np.array([plan.epoch(e) for e in range(200)]), np.isin(before, gone)
    assert np.array_equal(after[~lost], before[~lost])
    assert np.array_equal(after % 3, before % 3)
    assert not np.isin(after, gone).any()
    assert np.abs(np.bincount(after.ravel(), minlength=40) / 200 - plan.rates()).max() < 0.25
    resumed = Loader(scored.plan(plan.version), 60, 8, workers=0)
    resumed.load_state_dict(state)
    assert next(iter(loader)).rows.tolist() == next(iter(resumed)).rows.tolist() == list(after[1])


def test_a_stratum_that_is_gone_whole_leaves_its_places_to_all(scored):
    withdraw(scored, key=[f"{n:03}" for n in range(0, 40, 3)])
    plan = scored.plan("default@1")
    assert (len(plan.epoch(0)), plan.rates().sum()) == (15, pytest.approx(15))
    assert np.all(np.asarray(plan.epoch(0)) % 3)
    withdraw(scored, source="a.tar")
    with pytest.raises(TailwiseError, match="Every sample of this plan has been withdrawn"):
        plan.epoch(0)[0]


def test_captions_and_vectors_are_in_no_file_of_the_pool_or_its_plans(tmp_path, cleaning, server):
    noise = swapped(3) | {4: {"txt": "a secret white square"}}
    source = write_patches(tmp_path / "a.tar", range(48), noise)
    pool = tailwise.curate(source, **cleaning, delta=0.5, index="hnsw")
    tailwise.curate(write_patches(tmp_path / "b.tar", range(48, 60)), pool=pool)
    vectors = [pool.vectors(name)[4] for name in ("image", "pair_image")]
    secrets = [b"a secret", *(vector.tobytes() for vector in vectors)]
    others = pool.table(["caption", "status"], slice(5, None))
    assert all(holds(pool, secret) for secret in secrets)
    withdraw(pool, key="4")
    assert not any(holds(pool, secret) for secret in secrets)
    assert not pool.vectors("text")[4].any()
    assert pool.table(["caption", "new_caption", "score"], [4]).to_pylist() == [
        dict.fromkeys(["caption", "new_caption", "score"])
    ]
    assert not list(pool.path.glob("parts/index-*"))
    assert tailwise.curate(pool=pool).table(["caption", "status"], slice(5, None)) == others
    assert pool.plan().rates()[4] == 0


@pytest.mark.filterwarnings("ignore:.*copied into the pool", "ignore:k is lowered")
def test_the_same_picture_or_url_does_not_come_back_by_any_way(tmp_path, encoder):
    url = json.dumps({"url": "https://example.com/1.jpg"})
    members = [
        *sample_files(0, "a").items(),
        ("a.json", url),
        ("copy.jpg", picture(0)),
        ("b.jpg", picture(1)),
    ]
    source = tmp_path / "a.tgz"
    source.write_bytes(gzip.compress(write_tar(tmp_path / "plain", members).read_bytes()))
    pool = tailwise.curate(source, pool=tmp_path / "pool", encoder=encoder)
    assert withdraw(pool, url="https://example.com/1.jpg")["copies"] == 1
    source.touch()
    again = [("x.jpg", picture(0)), ("x.txt", "caption 0"), ("y.jpg", picture(2)), ("y.json", url)]
    tailwise.add(source, write_tar(tmp_path / "b.tar", [*again, ("z.jpg", picture(3))]), pool=pool)
    with tailwise.Stream(pool) as stream:
        assert stream.push(picture(0), "caption 0").reason == "withdrawn"
    assert (withdrawn(pool), len(pool)) == ([0, 1, 3, 4, 6], 7)
    assert not any(holds(pool, secret) for secret in (picture(0), b"caption 0", b"example.com"))
    assert holds(pool, picture(1))


def test_a_picture_that_only_shares_its_stamp_stays(tmp_path):
    first, second = (bytes([n]) + bytes(4000) for n in (1, 2))
    pool = tailwise.add(
        write_tar(tmp_path / "a.tar", [("a.bmp", first), ("b.bmp", second)]), pool=tmp_path / "pool"
    )
    assert withdraw(pool, key="a")["withdrawn"] == 1


def test_the_command_takes_a_list_and_names_the_exports_that_hold_the_samples(tmp_path, scored):
    for version in 1, 2:
        tailwise.export(scored.plan(f"default@{version}"), "webdataset", tmp_path / f"out{version}")
    (tmp_path / "uids.txt").write_text(f"\ufeff{uid(35)}\r\n\r\n{uid(99)}\r\n")
    done = run("withdraw", "--uid", "@uids.txt", cwd=tmp_path)
    assert ("out2" in done.stdout, "out1" in done.stdout) == (True, False)
    assert "1 of the names are not in the pool" in done.stderr
    assert withdrawn(scored) == [35]


def test_what_is_unknown_or_ambiguous_changes_nothing(tmp_path, pool):
    tailwise.add(write_tar(tmp_path / "b.tar", [("3.jpg", picture(99))]), pool=pool)
    for names, message in [
        ({"key": "3"}, "several sources"),
        ({"key": "x"}, "not in the pool"),
        ({"hash": "abc"}, "no SHA-256"),
        ({}, "Name what"),
    ]:
        with pytest.raises(TailwiseError, match=message):
            withdraw(pool, **names)
    assert withdrawn(pool) == []


@pytest.mark.filterwarnings("ignore:.*(copied into the pool|has changed)")
def test_a_row_that_has_left_its_compressed_tar_wipes_no_other_picture(tmp_path):
    for numbers in range(5), range(1, 5):
        packed = gzip.compress(write_shard(tmp_path / "plain", numbers).read_bytes())
        (tmp_path / "a.tgz").write_bytes(packed)
        pool = tailwise.add(tmp_path / "a.tgz", pool=tmp_path / "pool")
    withdraw(pool, key=["0", "2"])
    assert not tailwise.verify(pool, decode=True)["problems"]
    assert not holds(pool, picture(2))


def test_a_withdrawn_folder_stays_so_for_shards_that_come_later(tmp_path):
    pool = tailwise.add(write_shard(tmp_path / "bad/0.tar", [0]), pool=tmp_path / "pool")
    withdraw(pool, source=tmp_path / "bad")
    tailwise.add(
        write_shard(tmp_path / "bad/1.tar", [1]), write_shard(tmp_path / "ok.tar", [2]), pool=pool
    )
    assert withdrawn(pool) == [0, 1]


@pytest.mark.parametrize("flags", [["--key", ""], ["--key", "@empty.txt"], ["--url", " "]])
def test_an_empty_selector_never_stands_for_the_whole_source(tmp_path, scored, flags):
    (tmp_path / "empty.txt").write_text("\n")
    done = run("withdraw", "--source", "a.tar", *flags, cwd=tmp_path)
    assert (done.returncode, "names nothing" in done.stderr) == (2, True)
    for names in {"source": "a.tar", "key": []}, {"source": "", "key": "003"}:
        with pytest.raises(TailwiseError, match="names nothing"):
            withdraw(scored, **names)
    assert withdrawn(scored) == []


@pytest.mark.parametrize("kind", ["url", "uid", "hash"])
def test_a_source_narrows_every_selector(tmp_path, kind):
    def name(n):
        digest = hashlib.sha256(picture(n)).hexdigest()
        return {"url": f"https://example.com/{n}", "uid": uid(n), "hash": digest}[kind]

    def shard(path, numbers):
        records = [(f"{n}.json", json.dumps({kind: name(n)})) for n in numbers]
        return write_tar(path, [*((f"{n}.jpg", picture(n)) for n in numbers), *records])

    sources = shard(tmp_path / "a.tar", [0, 1]), shard(tmp_path / "b.tar", [2, 3])
    pool = tailwise.add(sources, pool=tmp_path / "pool")
    with pytest.warns(tailwise.TailwiseWarning, match="1 of the names are not in the pool"):
        withdraw(pool, source="a.tar", **{kind: [name(1), name(2)]})
    assert withdrawn(pool) == [1]
    with pytest.warns(tailwise.TailwiseWarning, match="has changed"):
        tailwise.add(shard(tmp_path / "a.tar", [4, 0, 1]), pool=pool)
    assert [key for key, status in rows(pool, "key", "status") if status == "kept"] == list("2340")


def test_a_short_uid_that_two_data_sets_use_needs_its_source(tmp_path):
    for n in range(2):
        members = [("a.jpg", picture(n)), ("a.json", '{"uid": 17}')]
        pool = tailwise.add(write_tar(tmp_path / f"{n}.tar", members), pool=tmp_path / "pool")
    with pytest.raises(TailwiseError, match="The uid '17' is in several sources"):
        withdraw(pool, uid="17")
    assert withdraw(pool, uid="17", source="1.tar")["withdrawn"] == 1


@pytest.mark.filterwarnings("ignore:.*(copied into the pool|has changed)")
def test_rows_that_move_into_the_places_of_withdrawn_ones_stay(tmp_path):
    def kept():
        return [text for text, status in rows(pool, "caption", "status") if status == "kept"]

    pool = tailwise.add(write_parquet(tmp_path / "a.parquet", range(6)), pool=tmp_path / "pool")
    withdraw(pool, key=["1", "2"])
    tailwise.add(write_parquet(tmp_path / "a.parquet", [0, 3, 4, 5]), pool=pool)
    assert kept() == [f"caption {n}" for n in (0, 3, 4, 5)]
    assert withdraw(pool, key="3")["withdrawn"] == 2  # its row of now, and its earlier one
    assert kept() == [f"caption {n}" for n in (0, 3, 4)]
    tailwise.add(write_parquet(tmp_path / "a.parquet", [2, 0, 3, 4]), pool=pool)
    assert kept() == [f"caption {n}" for n in (0, 3, 4)]


@pytest.mark.parametrize("moved", ["data", "data/bad", "data/bad/inner"])
def test_a_withdrawn_folder_stays_so_where_it_is_moved_to(tmp_path, moved):
    shard = write_shard(tmp_path / "data/bad/inner/0.tar", [0])
    pool = tailwise.add(shard, write_shard(tmp_path / "ok.tar", [1]), pool=tmp_path / "pool")
    withdraw(pool, source=tmp_path / "data/bad")
    (tmp_path / moved).rename(tmp_path / "new")
    tailwise.relocate(tmp_path / moved, tmp_path / "new", pool)
    folder = tmp_path / "new" / shard.parent.relative_to(tmp_path / moved)
    tailwise.add(
        write_shard(folder / "1.tar", [2]), write_shard(tmp_path / "b.tar", [3]), pool=pool
    )
    assert withdrawn(pool) == [0, 2]


@pytest.mark.filterwarnings("ignore:.*(copied into the pool|holds the same samples)")
def test_a_copy_of_a_compressed_tar_does_not_bring_erased_bytes_back(tmp_path):
    source = compressed(write_shard(tmp_path / "s.tar", range(4)))
    pool = tailwise.add(source, pool=tmp_path / "pool")
    withdraw(pool, key="2")
    tailwise.add(shutil.copy(source, tmp_path / "copy.tar.gz"), pool=pool)
    assert (holds(pool, picture(2)), holds(pool, picture(1))) == (False, True)
    with pytest.raises(TailwiseError, match="has no 'nothing' for --caption-field"):
        tailwise.add(
            compressed(write_shard(tmp_path / "b.tar", [2, 9])), pool=pool, caption_field="nothing"
        )
    assert not holds(pool, picture(2))


@pytest.mark.parametrize("order", ["shuffle", "shards"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_withdrawal_reaches_a_job_whose_version_was_pruned(tmp_path, order, workers):
    source = write_shard(tmp_path / "a.tar", range(20))
    version = quiet_plan(source, method="random", fraction=1, order=order).version
    pool = tailwise.Pool(tmp_path / "pool")
    loader = Loader(pool.plan(version), 5, 8, workers=workers)
    assert 7 in fed_rows(loader)
    tailwise.prune(version, pool=pool)
    withdraw(pool, key="7")
    loader.set_epoch(0)
    for _ in range(2):
        fed = fed_rows(loader)
        assert (len(fed), set(fed)) == (20, set(range(20)) - {7})


@pytest.mark.filterwarnings("ignore:.*copied into the pool")
@pytest.mark.parametrize("order", ["shuffle", "shards"])
def test_a_job_outlasts_the_erasure_of_pictures_in_the_middle_of_an_epoch(tmp_path, order):
    source = compressed(write_shard(tmp_path / "a.tar", range(80)))
    plan = quiet_plan(source, method="random", fraction=1, order=order)
    dataset, batches = tailwise.Dataset(plan), iter(Loader(plan, 8, 8, workers=0))
    next(batches)
    withdraw(tmp_path / "pool", key=list(map(str, range(40))))
    assert min(fed_rows(batches)) >= 40
    assert int(dataset[3][1].removeprefix("caption ")) >= 40


def test_a_stand_in_is_never_a_sample_that_the_plan_does_not_draw():
    plan = tailwise.Plan.from_gains([5, 1, 0, 0, 0, 0, 0, 0], samples=2)
    assert set(plan.epoch(0).stand_ins(0, 0)) == {0, 1}


def test_an_export_that_is_being_written_is_listed(tmp_path, scored, monkeypatch):
    write_tar_file, listed = shards.ShardWriter.__call__, []

    def withdrawing(self, part):
        written = write_tar_file(self, part)
        listed.extend(withdraw(scored, key=f"{part[2].rows[0]:03}")["exports"])
        return written

    monkeypatch.setattr(shards.ShardWriter, "__call__", withdrawing)
    tailwise.export(scored.plan(), "webdataset", tmp_path / "out")
    assert [export["path"] for export in listed] == [str(tmp_path / "out")]


def test_a_plan_that_was_open_at_the_withdrawal_exports_no_erased_caption(tmp_path, scored):
    plan = scored.plan()
    withdraw(scored, key="003")
    tailwise.export(plan, "parquet", tmp_path / "out.parquet")
    exported = pq.read_table(tmp_path / "out.parquet")
    assert exported["caption"].to_pylist()[2:5] == ["caption 2", None, "caption 4"]


def test_a_report_that_was_being_made_at_the_withdrawal_is_made_again(pool, monkeypatch):
    make_page = page.page

    def withdrawing(*arguments):
        text = make_page(*arguments)
        withdraw(pool, key=list(map(str, range(1, 20))))
        return text

    assert holds(pool, b"caption 17")
    monkeypatch.setattr(page, "page", withdrawing)
    tailwise.report(pool)
    assert not holds(pool, b"caption 17")
