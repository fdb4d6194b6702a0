"""Runs that are stopped at any moment. TAILWISE_KILLS=100 tries more moments."""

import errno
import gzip
import os
import signal

import numpy as np
import pytest
from colours import Server, swapped, write_patches
from making import quiet_plan, write_shard
from stopping import exit_code

import tailwise

KILLS = int(os.environ.get("TAILWISE_KILLS", 6))


def outcome(pool):
    pool = tailwise.Pool(pool)
    assert not tailwise.verify(pool)["problems"]
    return pool.table().to_pylist(), [list(pool.plan().epoch(e)) for e in range(3)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, encoder, clip):
    """The options of a run through every stage, its outcome, and its number of commits."""
    folder = tmp_path_factory.mktemp("unbroken")
    labels = {n: {"cls": str(n % 8)} for n in range(100, 200)}
    first = write_patches(folder / "a.tar", range(100), swapped(3, 40, 41, 77))
    second = write_patches(folder / "b.tar", range(100, 200), labels)
    second.write_bytes(gzip.compress(second.read_bytes()))
    with Server() as server:
        options = {"sources": [first, second], "exclude": write_patches(folder / "eval.tar", [5])}
        options |= {"encoder": encoder, "pair_encoder": clip, "captioner": server.url}
        options |= {"duplicate_cosine": 0.9999, "method": "combined"}
        assert exit_code(options | {"pool": folder / "pool"}) == 0
        yield options, outcome(folder / "pool"), int((folder / "commits").read_text())
        server.shutdown()


def finished(options):
    assert exit_code(options) == 0
    return outcome(options["pool"])


@pytest.mark.parametrize("number", range(KILLS))
def test_a_killed_or_interrupted_run_ends_as_the_unbroken_one(tmp_path, unbroken, number):
    options, expected, commits = unbroken
    options, random = options | {"pool": tmp_path / "pool"}, np.random.default_rng(number)
    commit = 1 + int((number + random.random()) / KILLS * (commits - 2))
    how = signal.SIGINT if number % 6 == 2 else signal.SIGKILL
    assert exit_code(options, commit=commit, delay=0.02 * random.random() ** 2, how=how) != 0
    assert finished(options) == expected


@pytest.mark.parametrize("size", [2**12, 2**16])
def test_a_run_that_finds_no_room_ends_as_the_unbroken_one(tmp_path, unbroken, size):
    options = unbroken[0] | {"pool": tmp_path / "pool"}
    assert exit_code(options, largest_file=size) == errno.EFBIG
    assert finished(options) == unbroken[1]


def test_a_training_job_is_undisturbed_while_the_pool_grows(tmp_path):
    plan = quiet_plan(write_shard(tmp_path / "a.tar", range(12)), method="random")
    loader = tailwise.Loader(plan, 6, 8, workers=1)
    for epoch in range(12):
        (batch,) = loader
        assert batch.captions == [f"caption {row}" for row in plan.epoch(epoch)]
        quiet_plan(write_shard(tmp_path / f"{epoch}.tar", [100 + epoch]))
        tailwise.prune(pool=tmp_path / "pool", keep=1)
