import multiprocessing
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from making import command, part_files, picture, rows, write_folder, write_shard, write_tar

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.api.run import Run
from tailwise.api.summary import summarise
from tailwise.sources.picture_bytes import Picture
from tailwise.steps import cluster_fit, decoding
from tailwise.store.manifest import Manifest
from tailwise.store.writer import writing
from tailwise.tasks import Engine
from tailwise.vectors import cpu_rounds


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("count", [1, 5, 50])
def test_tiny_pools_of_bare_pictures_work(tmp_path, encoder, count):
    folder = write_folder(tmp_path / "photos", {f"{n}.png": picture(n) for n in range(count)})
    before = files(folder)
    pool = tailwise.curate(folder, pool=tmp_path / "pool", encoder=encoder)
    plan = pool.plan("default")
    dataset = tailwise.Dataset(plan)
    assert rows(pool, "status", "caption", "label") == [("kept", None, None)] * count
    assert [dataset[row][1] for row in tailwise.Sampler(plan)] == [""] * max(1, round(count / 2))
    assert summarise(pool)["plans"]["default"]["samples"] == count
    assert files(folder) == before


def test_unreadable_pictures_are_dropped_and_later_rows_keep_their_own_vectors(tmp_path, pool):
    contents = [picture(0), picture(1, size=(400, 400))[:2000], b"<html>", b"", picture(4)]
    shard = write_tar(tmp_path / "b.tar", [(f"{n}.jpg", c) for n, c in enumerate(contents)])
    tailwise.curate(shard, pool=pool)
    assert rows(pool, "status", "reason")[40:] == [
        ("kept", None),
        ("dropped", "picture is damaged or cut short"),
        ("dropped", "not a picture"),
        ("dropped", "picture is an empty file"),
        ("kept", None),
    ]
    vectors = pool.vectors()
    assert vectors[[40, 44]] == pytest.approx(vectors[[0, 4]], abs=0.02)
    assert not vectors[41:44].any()
    assert pool.table(["cluster"], rows=[41, 42, 43])["cluster"].null_count == 3
    assert (pool.plan().rates() > 0).tolist() == [True] * 41 + [False] * 3 + [True]


def test_a_pool_with_no_readable_picture_says_so(tmp_path, encoder):
    folder = write_folder(tmp_path / "photos", {"a.jpg": "<html>"})
    with pytest.raises(TailwiseError, match=r"All samples .* are dropped"):
        tailwise.curate(folder, pool=tmp_path / "pool", encoder=encoder)


def test_a_finished_run_does_no_work_and_loads_no_model(tmp_path, pool, encoder):
    before = files(pool.path / "parts"), (pool.path / "manifest.json").stat().st_mtime_ns
    arguments = command("curate", tmp_path / "a.tar", "--pool", pool.path, "--encoder", encoder)
    arguments.insert(1, "-Ximporttime")
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "default@1" in done.stdout
    assert not {"torch", "numba"} & {line.split()[-1] for line in done.stderr.splitlines()}
    assert (files(pool.path / "parts"), (pool.path / "manifest.json").stat().st_mtime_ns) == before


def test_a_killed_run_goes_on_from_its_last_part_to_the_same_result(tmp_path, encoder):
    shard, path = write_shard(tmp_path / "a.tar", range(1500)), tmp_path / "killed"
    embedded = 0
    options = "--encoder", encoder, "--alpha", 0, "--clusters", 30, "--device", "cpu"
    with subprocess.Popen(command("curate", shard, "--pool", path, *options)) as job:
        while job.poll() is None and not embedded:
            time.sleep(0.005)
            with suppress(TailwiseError, KeyError):
                embedded = Manifest.read(path).columns["image_vectors"].rows
        job.kill()
    statuses = [status for (status,) in rows(tailwise.Pool(path), "status")]
    assert 0 < statuses.count("kept") == 1500 - statuses.count("pending") < 1500

    spans = []

    def recording(task, parts):
        spans.extend(parts)
        return map(task, parts)

    with writing(path) as writer:
        Run(writer, {"encoder": encoder}, Engine(threads=recording, device="cpu")).embed()
    assert spans[0].start == statuses.count("kept")
    resumed = tailwise.curate(shard, pool=path, device="cpu")
    unbroken = tailwise.curate(
        shard, pool=tmp_path / "unbroken", encoder=encoder, alpha=0, clusters=30, device="cpu"
    )
    assert not Manifest.read(path).asked
    assert resumed.table() == unbroken.table()
    assert np.array_equal(resumed.vectors(), unbroken.vectors())
    assert list(resumed.plan().epoch(1)) == list(unbroken.plan().epoch(1))


def test_clustering_stopped_while_assigning_keeps_its_fit(pool, monkeypatch):
    monkeypatch.setattr(cpu_rounds, "PART_VALUES", 32 * 16)
    monkeypatch.setattr(cluster_fit, "COMMIT_ROWS", 16)
    expected = tailwise.cluster(pool, clusters=9, device="cpu").table()
    tailwise.cluster(pool, clusters=5)

    def interrupted(task, parts, threads):
        for part in parts:
            yield task(part)
            if isinstance(task, cpu_rounds.Assign):
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), writing(pool.path) as writer:
        Run(writer, {"clusters": 9}, Engine(threads=interrupted, device="cpu")).cluster(4, False)
    (first,) = part_files(pool, "clusters")
    with pytest.raises(TailwiseError, match="no clusters yet"):
        tailwise.make_plan(pool)
    assert tailwise.curate(pool=pool, device="cpu").table() == expected
    assert part_files(pool, "clusters")[0] == first


@pytest.mark.parametrize("real", [False, True])
def test_equal_bytes_are_encoded_once_and_nothing_else_changes(
    tmp_path, encoder, monkeypatch, real
):
    files = {f"{n:03}.jpg": picture(n * n % 13) if n % 10 else b"junk" for n in range(70)}
    folder = write_folder(tmp_path / "photos", files)
    options = {"encoder": "facebook/dinov2-small" if real else encoder, "embed_size": 56}
    decoded, framed = [], decoding.framed
    monkeypatch.setattr(decoding, "framed", lambda data, f: decoded.append(data) or framed(data, f))
    once = tailwise.embed(tailwise.add(folder, pool=tmp_path / "once"), device="cpu", **options)
    assert sorted(decoded) == sorted(set(files.values()))
    monkeypatch.setattr(Picture, "digest", lambda self: self.key)
    each = tailwise.embed(tailwise.add(folder, pool=tmp_path / "each"), device="cpu", **options)
    assert len(decoded) == 70 + len(set(files.values()))
    assert once.table() == each.table()
    assert np.array_equal(once.vectors(), each.vectors())


@pytest.mark.parametrize(
    "need", [{"method": "infogrowth"}, {"duplicates": "drop"}, {"where": "gain > 0"}]
)
def test_without_score_gains_wait_until_something_needs_them(tmp_path, encoder, need):
    shard, options = (
        write_shard(tmp_path / "a.tar", range(40)),
        {"pool": tmp_path / "pool", "score": False},
    )
    pool = tailwise.curate(shard, encoder=encoder, **options)
    assert (pool.table()["gain"].null_count, pool.plan().epoch_length) == (40, 20)
    assert tailwise.curate(**options, **need).table()["gain"].null_count == 0


def test_stages_run_in_another_process_give_the_same_pool(tmp_path, pool, encoder):
    far = tailwise.add(tmp_path / "a.tar", pool=tmp_path / "far")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as workers, writing(far.path) as writer:

        def remote(task, parts, threads=1):
            return workers.map(task, parts)

        run = Run(writer, {"encoder": encoder}, Engine(threads=remote))
        run.embed()
        run.cluster(memory=1, refit=False)
    assert tailwise.score(far).table() == pool.table()


def test_growth_keeps_the_settings_and_leaves_old_plans_as_they_were(tmp_path, pool):
    old = tailwise.make_plan(pool, alpha=0.5, samples=30, max_repeat=3)
    epoch, vectors = list(old.epoch(3)), part_files(pool, "image_vectors")
    for n in range(1, 9):  # enough to have the first parts joined
        tailwise.add(write_shard(tmp_path / f"{n}.tar", range(40 + 8 * n, 48 + 8 * n)), pool=pool)
    assert rows(pool, "status")[39:41] == [("kept",), ("pending",)]
    assert pool.vectors().shape == (104, 32)
    assert not summarise(pool)["plans"]["default"]["current"]

    new = tailwise.curate(pool=pool).plan()
    assert (new.version, new.settings, new.pool_rows) == ("default@3", old.settings, 104)
    assert summarise(pool)["clusters"]["k"] == 25
    assert part_files(pool, "image_vectors")[:1] == vectors
    again = pool.plan("default@2")
    assert list(again.epoch(3)) == epoch
    assert [tailwise.Dataset(again)[row][1] for row in epoch] == [f"caption {n}" for n in epoch]
    assert summarise(tailwise.cluster(pool, clusters="auto"))["clusters"]["k"] == 41


def test_the_k_of_a_quick_look_is_not_kept(tmp_path, encoder):
    shard = write_shard(tmp_path / "a.tar", range(100))
    look = tailwise.curate(shard, pool=tmp_path / "pool", encoder=encoder, limit=10)
    assert summarise(look)["quick_look"]
    assert summarise(tailwise.curate(shard, pool=look))["clusters"]["k"] == 40


def test_a_changed_setting_rebuilds_its_column_and_those_after_it_only(pool):
    vectors, clusters = part_files(pool, "image_vectors"), part_files(pool, "clusters")
    assert tailwise.curate(pool=pool, seed=1).plan().version == "default@2"
    assert part_files(pool, "clusters") == clusters
    merged = summarise(pool)["clusters"]["count"]
    assert tailwise.curate(pool=pool, merge=0.3).plan().version == "default@3"
    assert summarise(pool)["clusters"]["count"] < merged
    assert pool.plan().sizes.sum() == 40
    assert part_files(pool, "image_vectors") == vectors


@pytest.mark.parametrize("change", ["encoder", "embed_size"])
def test_vectors_of_another_model_or_size_replace_the_old_only_on_request(
    pool, make_encoder, change
):
    option, before = {change: make_encoder(1) if change == "encoder" else 42}, pool.vectors()
    with pytest.raises(TailwiseError, match=r"cannot be mixed .* --rebuild"):
        tailwise.curate(pool=pool, **option)
    assert np.array_equal(pool.vectors(), before)
    for _ in range(2):
        assert tailwise.curate(pool=pool, rebuild=True, **option).plan().version == "default@2"
    assert np.abs(pool.vectors() - before).max() > 0.05


@pytest.mark.parametrize("growing", [False, True])
def test_unreadable_pictures_stay_dropped_through_a_rebuild(tmp_path, pool, growing):
    tailwise.curate(write_tar(tmp_path / "b.tar", [("0.jpg", "<html>")]), pool=pool)
    more = [write_shard(tmp_path / "c.tar", [41])] if growing else []
    tailwise.curate(more, pool=pool, embed_size=42, rebuild=True)
    assert summarise(pool)["reasons"] == {"not a picture": 1}
    assert pool.plan().sizes.sum() == 40 + growing


def test_naming_the_size_that_was_used_changes_nothing(pool):
    assert tailwise.curate(pool=pool, embed_size=28).plan().version == "default@1"


def test_classes_and_random_need_only_add(tmp_path):
    numbers = [*range(0, 90, 3), 1, 4, 2]
    pool = tailwise.add(write_shard(tmp_path / "a.tar", numbers), pool=tmp_path / "pool")
    with pytest.raises(TailwiseError, match="no clusters yet"):
        tailwise.make_plan(pool)
    with pytest.warns(TailwiseWarning, match="33 pictures in this plan have not been opened"):
        classes = tailwise.make_plan(pool, "by-class", method="classes", alpha=0, samples=24)
    with pytest.warns(TailwiseWarning):
        random = tailwise.make_plan(pool, "plain", method="random", samples=11)
    assert classes.quotas.tolist() == [12, 8, 4]
    assert random.rates() == pytest.approx([1 / 3] * 33)


def test_samples_without_a_label_are_counted_out_of_a_class_plan(tmp_path, pool):
    tailwise.curate(write_folder(tmp_path / "more", {"a.jpg": picture(99)}), pool=pool)
    with pytest.raises(TailwiseError, match="In default@2, 1 sample has no label"):
        tailwise.Dataset(pool.plan(), target="label")
    with pytest.warns(TailwiseWarning, match="leaves out 1 sample that has no label"):
        assert tailwise.make_plan(pool, method="classes").rates()[40] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpah": 1}, "no option 'alpah'"),
        ({"merge": 70}, "merge is 70"),
        ({"fraction": 0.5, "samples": 9}, "not both"),
        ({"name": "../x"}, "cannot be named"),
        ({"limit": 0}, "limit is 0"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(TailwiseError, match=message):
        tailwise.curate(write_shard(tmp_path / "a.tar", [0]), pool=tmp_path / "pool", **options)
    assert not (tmp_path / "pool").exists()


@pytest.mark.parametrize("embedded", [True, False])
def test_a_missing_shard_is_dropped_until_it_is_back(tmp_path, pool, embedded):
    shard = write_shard(tmp_path / "b.tar", range(40, 50))
    (tailwise.curate if embedded else tailwise.add)(shard, pool=pool)
    shard.rename(tmp_path / "away")
    with pytest.warns(TailwiseWarning, match="b.tar is missing"):
        tailwise.curate(pool=pool)
    assert summarise(pool)["reasons"] == {"its source is missing": 10}
    assert pool.plan().sizes.sum() == 40

    (tmp_path / "away").rename(shard)
    drawn = tailwise.curate(pool=pool).plan().rates() > 0
    assert (drawn.sum(), len(pool)) == (50, 50 if embedded else 60)
    assert pool.vectors()[drawn].any(1).all()


def test_a_pool_whose_sources_are_all_away_is_left_as_it_is(tmp_path, pool):
    (tmp_path / "a.tar").unlink()
    with pytest.raises(TailwiseError, match="None of the pool's sources is there"):
        tailwise.curate(pool=pool)
    assert tailwise.make_plan(pool, alpha=0).sizes.sum() == 40


def test_deriving_the_same_k_again_is_no_work(pool):
    assert tailwise.curate(pool=pool, clusters="auto").plan().version == "default@1"
