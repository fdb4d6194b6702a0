import json
import subprocess
import sys

import open_clip
import pytest
import torch
from making import TWO_RANKS, quiet_plan, write_shard

import tailwise
from tailwise import TailwiseError
from tailwise.api.open_clip_run import train
from tailwise.feed.open_clip_data import TrainData

TOWER = {"layers": 1, "width": 16}
MODEL = {
    "embed_dim": 8,
    "vision_cfg": TOWER | {"image_size": 16, "patch_size": 8, "head_width": 16},
    "text_cfg": TOWER | {"context_length": 8, "heads": 1},
}

# open_clip gives DistributedDataParallel device_ids, which it refuses without a GPU.
ON_CPUS = """
import torch, tailwise.cli.main
ddp = torch.nn.parallel.DistributedDataParallel
start = ddp.__init__
ddp.__init__ = lambda *args, device_ids, **options: start(*args, **options)
tailwise.cli.main.main()
"""


@pytest.fixture
def flags(tmp_path):
    """Those of a tiny model, beside a pool whose epochs have 20 of 40 samples."""
    quiet_plan(write_shard(tmp_path / "a.tar", range(40)), method="classes")
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": MODEL}))
    usual = "--name run --batch-size 5 --workers 1 --precision fp32 --device cpu"
    return [*usual.split(), f"--model=local-dir:{tmp_path}", f"--logs={tmp_path}/logs"]


@pytest.fixture
def seen(monkeypatch):
    """The batches that open_clip's own loop takes."""
    batches, data = [], TrainData
    own = data.__iter__
    monkeypatch.setattr(data, "__iter__", lambda s: (batches.append(b) or b for b in own(s)))
    return batches


def tokens(plan, *epochs):
    captions = [f"caption {row}" for epoch in epochs for row in plan.epoch(epoch)]
    return open_clip.tokenize(captions, context_length=8)


@pytest.mark.parametrize("more", [[], ["--aug-cfg", "use_timm=True"]])
def test_open_clip_trains_two_epochs_with_a_different_draw_in_each(tmp_path, flags, seen, more):
    validation = f"--val-data={tmp_path}/a.tar", "--val-num-samples=40"
    assert train(tmp_path / "pool", None, [*flags, "--epochs=2", *validation, *more]) == 0
    plan = tailwise.Pool(tmp_path / "pool").plan()
    assert set(plan.epoch(0)) != set(plan.epoch(1))
    assert torch.equal(torch.cat([batch["text"] for batch in seen]), tokens(plan, 0, 1))
    assert seen[0]["image"].shape == (5, 3, 16, 16)
    assert -2 < seen[0]["image"].min() < 0 < seen[0]["image"].max() < 2.3
    assert "image_to_text_R@1" in (tmp_path / "logs/run/checkpoints/results.jsonl").read_text()


def test_the_same_command_resumes_on_its_own_version_after_the_pool_grew(tmp_path, flags, seen):
    (tmp_path / "on_cpus.py").write_text(ON_CPUS)
    launch = [sys.executable, *TWO_RANKS, "-m", "on_cpus", "open-clip", "--", "--resume=latest"]
    subprocess.run([*launch, *flags, "--epochs=1"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "logs/run/tailwise.json").read_text())["plan"] == "default@1"
    quiet_plan(write_shard(tmp_path / "b.tar", range(40, 80)))
    resuming = [*flags, "--resume=latest", "--epochs=2"]
    with pytest.raises(TailwiseError, match="began with default@1"):
        train(tmp_path / "pool", "default@2", resuming)
    assert train(tmp_path / "pool", "default", resuming) == 0
    began = tailwise.Pool(tmp_path / "pool").plan("default@1")
    assert torch.equal(torch.cat([batch["text"] for batch in seen]), tokens(began, 1))


def test_a_resumed_run_leaves_out_what_was_excluded_since(tmp_path, flags, seen, encoder):
    pool = tailwise.embed(tmp_path / "pool", encoder=encoder)
    assert train(pool.path, None, [*flags, "--epochs=1"]) == 0
    row = int(pool.plan().epoch(1)[0])
    tailwise.score(pool, exclude=write_shard(tmp_path / "b.tar", [row]), duplicate_cosine=0.99999)
    seen.clear()
    assert train(pool.path, None, [*flags, "--resume=latest", "--epochs=2"]) == 0
    assert row not in pool.plan().epoch(1)
    assert torch.equal(torch.cat([batch["text"] for batch in seen]), tokens(pool.plan(), 1))


@pytest.mark.parametrize("flag", ["--train-data=a.tar", "--train-num-samples=99"])
def test_flags_that_the_plan_replaces_are_refused_before_the_name_is_used(tmp_path, flags, flag):
    with pytest.raises(TailwiseError, match="Leave"):
        train(tmp_path / "pool", None, [*flags, flag])
    assert not (tmp_path / "logs").exists()
