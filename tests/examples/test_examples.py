import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from colours import write_patches
from making import TWO_RANKS

import tailwise

EXAMPLES = Path(__file__).parents[2] / "examples"


def losses(name, pool, *flags, launcher=()):
    """Each rank's (epoch, loss) at each step."""
    arguments = [sys.executable, *launcher, EXAMPLES / f"{name}.py", "--pool", pool, *flags]
    environment = os.environ | {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": ""}
    printed = subprocess.check_output(arguments, text=True, env=environment)
    steps = re.findall(r"epoch (\d+), rank (\d): loss (\d+\.\d+)", printed)
    return [[(int(e), float(loss)) for e, r, loss in steps if r == rank] for rank in "01"]


@pytest.mark.parametrize("name", ["train_classifier", "with_lightning", "with_accelerate"])
def test_two_ranks_learn_from_half_of_each_epoch_each(demo, name):
    first, second = losses(name, demo["pool"], launcher=TWO_RANKS)
    assert first != second
    for steps in first, second:
        epochs, values = np.transpose(steps)
        assert epochs.tolist() == np.repeat(range(6), 500 // 64).tolist()
        assert values[-7:].mean() < 0.85 * values[:7].mean()


@pytest.mark.parametrize(
    "name", ["train_classifier", "with_torchdata", "with_lightning", "with_accelerate"]
)
def test_a_second_run_goes_on_from_the_checkpoint_in_mid_epoch(tmp_path, demo, name):
    flags = "--batch-size=48", f"--checkpoint={tmp_path}/run"
    (first, _), (second, _) = (losses(name, demo["pool"], *flags, f"--epochs={n}") for n in (1, 2))
    assert second[:2] == first[8:]
    assert [epoch for epoch, _ in second] == [0] * 2 + [1] * 10


def printed(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py", *arguments], text=True)


def test_a_users_scorer_gives_a_column_to_plan_by_and_to_train_with(tmp_path, demo):
    pool = tailwise.Pool(shutil.copytree(demo["pool"], tmp_path / "pool"))
    output = printed("own_scorer", "--pool", pool)
    assert "Scored 1,000 samples. Plan(colourful@1: 250 of 500" in output
    median = np.median(pool.table("colourfulness").column(0))
    assert float(output.split()[-1]) >= round(median, 2) > 0


def test_a_users_encoder_curates_a_pool(tmp_path):
    source = write_patches(tmp_path / "a.tar", range(48))
    assert "Vectors of shape (48, 512)" in printed("own_encoder", source, "--pool", tmp_path / "p")
    vectors = np.asarray(tailwise.Pool(tmp_path / "p").vectors(), np.float32)
    nearest = (vectors @ vectors.T - np.eye(48)).argmax(1)
    assert np.mean(nearest % 8 == np.arange(48) % 8) > 0.8  # of the same colour
