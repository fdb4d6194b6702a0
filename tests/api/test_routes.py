"""No route from a plan to a trainer gives a sample that is excluded, dropped or left out."""

import json
import pickle
import tarfile

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import transformers
from colours import swapped, train_clip, write_patches
from making import column, fed_rows, picture, quiet_plan, write_folder, write_shard, write_tar
from torch.utils.data import DataLoader, DistributedSampler, random_split

import tailwise
from tailwise import Dataset, Loader, Sampler, TailwiseError, TailwiseWarning
from tailwise.steps import exclude
from tailwise.training.gradients import Gradients

EXCLUDED = [3, 11, 25]
KEPT = set(range(40)) - set(EXCLUDED)


@pytest.fixture
def whole(pool):
    """The pool, with a plan that draws every row in each epoch."""
    tailwise.make_plan(pool, method="random", fraction=1)
    return pool


def exclude_some(pool, numbers=EXCLUDED):
    held_out = write_shard(pool.path.parent / f"eval-{numbers[0]}.tar", numbers)
    tailwise.score(pool, exclude=held_out, duplicate_cosine=0.9999)


def test_the_bare_name_never_draws_what_was_excluded_later(tmp_path, whole):
    before = np.asarray(whole.plan().epoch(0))
    exclude_some(whole)
    plan = whole.plan("default")
    after = np.asarray(plan.epoch(0))
    assert np.array_equal(after == before, ~np.isin(before, EXCLUDED))
    assert set(after) == set(Sampler(plan)) == set(plan.members()) == KEPT
    assert set(fed_rows(Loader(plan, 8, 8, workers=1))) == KEPT
    assert set(pickle.loads(pickle.dumps(plan)).epoch(0)) == KEPT
    assert whole.explain("3")[0]["rates"] == {"default@2+": 0}
    with pytest.raises(TailwiseError, match="Row 3 is dropped or left out"):
        Dataset(plan)[3]


def test_no_export_of_the_bare_name_holds_what_was_excluded_later(tmp_path, whole):
    exclude_some(whole)
    out = {
        name: tmp_path / name
        for name in ("webdataset", "parquet", "dynamics-json", "infogrowth-json")
    }
    with pytest.warns(TailwiseWarning, match="This format holds|rates are cut|no text gain"):
        _ = [tailwise.export(whole.plan(), format, path) for format, path in out.items()]
    with tarfile.open(out["webdataset"] / "epoch-0/00000.tar") as tar:
        assert {
            json.load(tar.extractfile(m))["row"] for m in tar if m.name.endswith("json")
        } == KEPT
    assert set(np.flatnonzero(pq.read_table(out["parquet"])["rate"])) == KEPT
    chances = json.loads(out["dynamics-json"].read_text())
    assert {int(key) for key, chance in chances.items() if chance} == KEPT
    assert {int(entry["image"]) for entry in json.loads(out["infogrowth-json"].read_text())} == KEPT


def test_a_version_named_by_its_number_keeps_its_epochs_and_says_so(whole):
    before = list(whole.plan().epoch(0))
    exclude_some(whole)
    with pytest.warns(TailwiseWarning, match=r"3 samples .* excluded picture.* default@2\+"):
        assert list(whole.plan("default@2").epoch(0)) == before


@pytest.mark.parametrize("workers", [0, 1])
def test_a_running_job_follows_an_exclusion_and_resumes_without_those_samples(whole, workers):
    loader = Loader(whole.plan(), 8, 8, workers=workers)
    assert len(set(fed_rows(loader))) == 40
    exclude_some(whole)
    batches = iter(loader)
    first, state = next(batches), loader.state_dict()
    rest = fed_rows(batches)
    assert {*first.rows.tolist(), *rest} == KEPT
    resumed = Loader(whole.plan(state["plan"]), 8, 8, workers=0)
    resumed.load_state_dict(state)
    assert fed_rows(resumed) == rest


def test_an_exclusion_that_was_stopped_half_way_lets_nothing_through(whole, monkeypatch):
    exclude_some(whole)
    running = Loader(whole.plan(), 8, 8, workers=0)
    monkeypatch.setattr(exclude.Exclude, "_embedded_sets", lambda *_: exit(1))
    with pytest.raises(SystemExit):
        exclude_some(whole, [7])
    assert set(fed_rows(running)) == KEPT
    with pytest.raises(TailwiseError, match="not been compared with the evaluation sets"):
        whole.plan()


def test_a_run_that_resumes_leaves_out_what_was_excluded_meanwhile(tmp_path, whole, monkeypatch):
    seen, step = [], Gradients.__call__

    def watching(self, batch, *rest):
        if len(seen) == 12 and not whole.explain("3")[0]["excluded_match"]:
            raise KeyboardInterrupt
        seen.extend(batch.rows.tolist())
        return step(self, batch, *rest)

    monkeypatch.setattr(Gradients, "__call__", watching)
    with pytest.raises(KeyboardInterrupt):
        tiny.train("classifier", whole, tmp_path / "run", samples=240)
    exclude_some(whole)
    assert tiny.train("classifier", whole, tmp_path / "run", samples=240)["plan"] == "default@2+"
    assert set(seen[12:]) == KEPT


def test_the_bare_name_never_draws_what_cleaning_or_a_changed_source_dropped(tmp_path, cleaning):
    source = write_patches(tmp_path / "a.tar", range(40), swapped(5))
    options = cleaning | {"clean": False, "method": "random", "fraction": 1}
    pool = tailwise.curate(source, **options)
    tailwise.clean(pool, captioner="none", delta=0.5)
    with pytest.warns(TailwiseWarning, match="has changed"):
        tailwise.add(write_patches(source, range(38), swapped(5)), pool=pool)
    assert set(pool.plan().epoch(0)) == set(range(38)) - {5}


@pytest.mark.parametrize(
    "misuse",
    [
        lambda dataset: list(DataLoader(dataset, shuffle=True)),
        lambda dataset: list(DataLoader(dataset)),
        lambda dataset: DistributedSampler(dataset, 2, 0),
        lambda dataset: random_split(dataset, [0.5, 0.5]),
    ],
    ids=["shuffled", "in order", "distributed", "split"],
)
def test_a_dataset_without_its_sampler_is_refused(pool, misuse):
    with pytest.raises(TailwiseError, match=r"would ignore the plan.*tailwise.Sampler"):
        misuse(Dataset(pool.plan(), np.array))


def test_hugging_faces_trainer_is_not_served_the_pool(tmp_path, pool):
    arguments = transformers.TrainingArguments(tmp_path / "out", use_cpu=True, report_to=[])
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), arguments, None, Dataset(pool.plan()))
    with pytest.raises(TailwiseError, match="would ignore the plan"):
        trainer.train()


@pytest.mark.parametrize("options", [{"where": "label == 1"}, {"method": "density"}])
def test_a_dataset_gives_no_row_that_its_plan_leaves_out(pool, options):
    plan = tailwise.make_plan(pool, **options)
    with pytest.raises(TailwiseError, match="is dropped or left out"):
        Dataset(plan)[np.flatnonzero(plan.rates() == 0)[0]]


@pytest.mark.parametrize("option", [{"where": "cluster != 1"}, {"top": "cluster:0.5"}])
def test_a_filter_on_cluster_numbers_stops_at_a_refit_and_not_at_growth(tmp_path, pool, option):
    tailwise.make_plan(pool, **option)
    tailwise.curate(write_shard(tmp_path / "b.tar", range(40, 44)), pool=pool)
    for again in {"refit": True, "cluster_seed": 1}, {}, option:
        with pytest.raises(TailwiseError, match="fitted anew, so the numbers in --"):
            tailwise.curate(pool=pool, **again)
    assert pool.plan().version == "default@3"
    tailwise.make_plan(pool, where="cluster != 2", top="none")
    with pytest.raises(TailwiseError, match="fitted anew"):
        tailwise.curate(pool=pool, where="cluster != 3", refit=True, cluster_seed=2)


def test_a_plan_is_made_again_when_any_column_that_its_filter_reads_changes(tmp_path, clip):
    source = write_patches(tmp_path / "a.tar", range(40))
    pool = tailwise.add(source, pool=tmp_path / "pool")
    tailwise.embed(pool, encoder=clip, pair_encoder=clip)
    tailwise.make_plan(pool, method="random", top="score:0.25")
    assert tailwise.make_plan(pool).version == "default@1"
    tailwise.embed(pool, pair_encoder=train_clip(tmp_path / "other", seed=1), rebuild=True)
    plan = tailwise.make_plan(pool)
    assert plan.version == "default@2"
    assert set(plan.members()) == set(np.argsort(column(pool, "score"))[-10:])


def test_a_sample_with_only_a_class_gets_its_name_as_a_caption_on_every_route(tmp_path):
    quiet_plan(
        write_tar(tmp_path / "a.tar", [("0.jpg", picture(0)), ("0.txt", "a dog")]), method="random"
    )
    plan = quiet_plan(write_folder(tmp_path / "b", {"red_fox/1.jpg": picture(1)}), fraction=1)
    expected = {"a dog", "a photo of a red fox."}
    assert set(next(iter(Loader(plan, 2, 8, workers=0))).captions) == expected
    assert {Dataset(plan)[row][1] for row in range(2)} == expected
    tailwise.export(plan, "webdataset", tmp_path / "out")
    with tarfile.open(tmp_path / "out/epoch-0/00000.tar") as tar:
        assert {
            tar.extractfile(m).read().decode() for m in tar if m.name.endswith("txt")
        } == expected
    assert Dataset(plan, template="{c}, a {c}")[1][1] == "red fox, a red fox"
    assert Dataset(plan, template=None)[1][1] == ""
    with pytest.warns(TailwiseWarning, match="1 sample in this plan has no caption and no class"):
        quiet_plan(write_folder(tmp_path / "c", {"2.jpg": picture(2)}))


def test_a_list_of_probabilities_gives_0_to_what_its_reader_still_finds_in_the_shard(tmp_path):
    names = ["train/0", "train/1", "val/2"]
    source = write_tar(tmp_path / "a.tar", [(f"{k}.jpg", picture(n)) for n, k in enumerate(names)])
    quiet_plan(source, method="random")
    tailwise.withdraw(tmp_path / "pool", key="train/1")
    plan = quiet_plan(source, fraction=1, draw="independent")
    tailwise.export(plan, "dynamics-json", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == dict(
        zip(names, [1, 0, 0], strict=True)
    )
