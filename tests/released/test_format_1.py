"""A pool that release 0.1.0 made opens as it did then. make_pool.py says what it holds."""

import json
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from colours import write_patches
from making import part_files
from released.make_pool import HOME, METHODS, described, loader_of

import tailwise
from tailwise.api.summary import summarise
from tailwise.store.manifest import Manifest

pytestmark = pytest.mark.filterwarnings("ignore::tailwise.TailwiseWarning")


@pytest.fixture
def old_pool(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tailwise.Pool(tmp_path / "pool")


@pytest.fixture
def observed(tmp_path, old_pool):
    return json.loads((tmp_path / "observed.json").read_text())


def epochs_of(pool, versions):
    return {v: [list(pool.plan(v).epoch(number)) for number in range(3)] for v in versions}


def resumed_batches(pool, state):
    loader = loader_of(pool.plan(state["plan"]))
    loader.load_state_dict(state)
    return described([*loader, *loader])


def test_reading_gives_the_same_table_and_epochs_and_writes_nothing(tmp_path, old_pool, observed):
    manifest = (old_pool.path / "manifest.json").read_bytes()
    assert {version.partition("@")[0] for version in observed["epochs"]} > set(METHODS)
    assert old_pool.table().equals(pq.read_table(tmp_path / "table.parquet"))
    assert epochs_of(old_pool, observed["epochs"]) == observed["epochs"]
    assert (old_pool.path / "manifest.json").read_bytes() == manifest


def test_a_saved_state_resumes_with_the_same_batches(tmp_path, old_pool, observed):
    tailwise.relocate(HOME, tmp_path, old_pool)
    assert resumed_batches(old_pool, observed["state"]) == observed["batches"]
    assert not tailwise.verify(old_pool, decode=True)["problems"]


def test_it_grows_and_keeps_its_rows_versions_and_withdrawals(tmp_path, old_pool, observed):
    tailwise.relocate(HOME, tmp_path, old_pool)
    columns, data, model = (
        ["key", "caption", "label", "reason"],
        tmp_path / "data",
        tmp_path / "model",
    )
    before = old_pool.table(columns)
    sources = [data / "a.tar", data / "b.tar.gz", data / "classes"]
    sources.append(write_patches(data / "c.tar", [3, 5, *range(100, 108)]))
    tailwise.curate(sources, pool=old_pool, encoder=model, pair_encoder=model)

    after = old_pool.table(columns)
    assert after[: len(before)].equals(before)
    reasons = ["withdrawn", "matches an excluded picture", *[None] * 8]
    assert after["reason"][len(before) :].to_pylist() == reasons
    assert old_pool.plan().version == "default@2"
    assert old_pool.plan().rates()[-8:].all()
    assert epochs_of(old_pool, observed["epochs"]) == observed["epochs"]
    assert resumed_batches(old_pool, observed["state"]) == observed["batches"]
    assert not tailwise.verify(old_pool, decode=True)["problems"]


def test_the_first_write_upgrades_it_and_its_old_files_get_checksums(tmp_path, old_pool):
    tailwise.relocate(HOME, tmp_path, old_pool)
    assert json.loads((old_pool.path / "manifest.json").read_text())["tailwise_format"] == 2
    vectors = next(old_pool.path.glob("parts/image-*.npy"))
    content = bytearray(vectors.read_bytes())
    content[-2] ^= 1
    vectors.write_bytes(content)
    (problem,) = tailwise.verify(old_pool)["problems"]
    assert vectors.name in problem


def test_a_picture_that_it_excluded_later_stays_only_in_the_numbered_version(old_pool):
    with pytest.warns(tailwise.TailwiseWarning, match="early@1 keeps its epochs"):
        assert 5 in old_pool.plan("early@1").members()
    assert 5 not in old_pool.plan("early").members()


def rewrite_manifest(pool, change):
    record = json.loads((pool.path / "manifest.json").read_text())
    change(record["columns"])
    (pool.path / "manifest.json").write_text(json.dumps(record))


def without_withdrawals_since(columns):
    """The pool's steps and plans date from before its withdrawals."""
    columns["blocked"]["made_by"]["rows"] = 0


def currency(pool):
    summary = summarise(pool)
    plans = summary["plans"]
    return summary["gains"]["current"], plans["default"]["current"], plans["early"]["current"]


def test_what_was_up_to_date_or_not_stays_so_through_the_upgrade(tmp_path, old_pool):
    assert currency(old_pool) == (False, False, False)
    rewrite_manifest(old_pool, without_withdrawals_since)
    record = json.loads((path := next(old_pool.path.glob("parts/plan-filtered-*"))).read_text())
    record["facts"]["inputs"]["filtered"] = part_files(old_pool, "metadata")
    path.write_text(json.dumps(record))
    assert currency(old_pool) == (True, True, False)
    tailwise.relocate(HOME, tmp_path, old_pool)
    assert tailwise.make_plan(old_pool, "filtered").version == "filtered@1"
    assert currency(old_pool) == (True, True, False)


@pytest.mark.parametrize("delta", [0.5, 0.4])
def test_its_clusters_are_fitted_anew_only_if_their_rules_had_changed(tmp_path, old_pool, delta):
    rewrite_manifest(old_pool, lambda c: c["clean"]["made_by"]["settings"].update(delta=delta))
    before = part_files(old_pool, "clusters")
    tailwise.relocate(HOME, tmp_path, old_pool)
    tailwise.curate(pool=old_pool, encoder=tmp_path / "model", pair_encoder=tmp_path / "model")
    assert (part_files(old_pool, "clusters") == before) == (delta == 0.5)


def test_an_upgrade_that_is_stopped_before_its_commit_changes_nothing(old_pool, monkeypatch):
    before = old_pool.table()
    with monkeypatch.context() as patched, pytest.raises(SystemExit):  # noqa: PT012
        patched.setattr(Manifest, "write", lambda *_: exit(1))
        tailwise.prune(pool=old_pool)
    assert old_pool.table() == before
    tailwise.prune(pool=old_pool)
    assert old_pool.table() == before
    assert len([*old_pool.path.glob("parts/plan-default-*.json")]) == 1
