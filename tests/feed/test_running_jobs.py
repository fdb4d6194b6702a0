"""A job goes on while its pool, its sources and its surroundings change."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch
from isolation import isolated
from making import compressed, fed_rows, quiet_plan, write_parquet, write_shard
from torch.utils.data import DataLoader

import tailwise
from tailwise import Dataset, Loader, Sampler, TailwiseWarning
from tailwise.feed import failures

pytestmark = pytest.mark.filterwarnings("ignore:.*copied into the pool")

WHOLE = {"method": "random", "fraction": 1}


def with_loader(plan):
    return (text for batch in Loader(plan, 2, 8, workers=0) for text in batch.captions)


def with_workers(plan):
    return (text for batch in Loader(plan, 2, 8, workers=2) for text in batch.captions)


def with_dataset(plan):
    loader = DataLoader(Dataset(plan, lambda _: 0), 2, sampler=Sampler(plan))
    return (text for _, captions in loader for text in captions)


@pytest.fixture(params=[with_loader, with_workers, with_dataset])
def undisturbed_by(request):
    def check(plan, change):
        expected = [f"caption {row}" for row in plan.epoch(0)]
        captions = request.param(plan)
        first = next(captions)
        change()
        assert [first, *captions] == expected

    return check


def test_a_job_goes_on_when_its_parquet_source_grows(tmp_path, undisturbed_by):
    plan = quiet_plan(write_parquet(tmp_path / "a.parquet", range(40)), **WHOLE)
    undisturbed_by(plan, lambda: quiet_plan(write_parquet(tmp_path / "a.parquet", range(50))))


def test_a_job_goes_on_when_its_pool_is_moved_and_still_hears_of_withdrawals(
    tmp_path, undisturbed_by
):
    plan = quiet_plan(compressed(write_shard(tmp_path / "a.tar", range(40))), **WHOLE)
    undisturbed_by(plan, lambda: (tmp_path / "pool").rename(tmp_path / "moved"))
    tailwise.withdraw(tmp_path / "moved", key="7")
    assert 7 not in fed_rows(Loader(plan, 2, 8, workers=0))


@pytest.mark.parametrize("order", ["shuffle", "shards"])
def test_a_job_waits_for_a_source_to_be_relocated(tmp_path, undisturbed_by, monkeypatch, order):
    monkeypatch.setattr(failures, "RELOCATION_SECONDS", 60)
    plan = quiet_plan(write_shard(tmp_path / "a.tar", range(40)), **WHOLE, order=order)
    places = tmp_path / "a.tar", tmp_path / "b.tar"
    later = threading.Timer(0.3, tailwise.relocate, [*places, tmp_path / "pool"])
    undisturbed_by(plan, lambda: (places[0].rename(places[1]), later.start()))
    later.join()


def test_a_job_does_not_follow_another_pool_in_the_same_place(tmp_path):
    loader = Loader(quiet_plan(write_shard(tmp_path / "a.tar", range(8)), **WHOLE), 2, 8, workers=0)
    subprocess.run(["rm", "-r", tmp_path / "pool"], check=True)
    tailwise.withdraw(
        tailwise.add(write_shard(tmp_path / "b.tar", [9]), pool=tmp_path / "pool"), key="9"
    )
    with pytest.warns(TailwiseWarning, match="later withdrawals and exclusions do not reach it"):
        assert sorted(fed_rows(loader)) == list(range(8))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stop_iteration_in_a_transform_is_an_error(tmp_path, workers):
    plan, stop = (
        quiet_plan(write_shard(tmp_path / "a.tar", range(8)), **WHOLE),
        lambda _: next(iter([])),
    )
    for loader in (
        Loader(plan, 2, 8, transform=stop, workers=workers),
        Loader(plan, 2, 8, tokenizer=stop, workers=workers),
        DataLoader(Dataset(plan, stop), sampler=Sampler(plan), num_workers=workers),
    ):
        with pytest.raises(tailwise.TailwiseError, match="raised StopIteration"):
            list(loader)


def test_rows_labels_and_tokens_that_are_kept_hold_no_file_open(tmp_path):
    plan = quiet_plan(
        write_shard(tmp_path / "a.tar", range(8)), method="random", samples=300, max_repeat=None
    )
    loader = Loader(plan, 1, 8, tokenizer=lambda _: {"ids": torch.ones(3)}, workers=1)
    before = psutil.Process().num_fds()
    kept = [(batch.rows, batch.labels, batch.tokens) for batch in loader]
    assert len(kept) == 300
    assert psutil.Process().num_fds() < before + 30


JOB = """
import multiprocessing, signal, sys, time
import tailwise

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    stopped = []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    loader = tailwise.Loader(tailwise.Pool("pool").plan(), 2, 8, workers=1)
    for step, batch in enumerate(loader):
        if step == 0:
            print("training", flush=True)
            while not stopped:
                time.sleep(0.01)
            time.sleep(0.3)
    print("saved", loader.state_dict()["epoch"])
"""


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_workers_outlast_a_sigterm_to_the_whole_job_and_end_with_it(tmp_path, start):
    quiet_plan(write_shard(tmp_path / "a.tar", range(40)), **WHOLE)
    (tmp_path / "job.py").write_text(JOB)
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    job = psutil.Popen([sys.executable, "job.py", start], cwd=tmp_path, **options)
    assert job.stdout.readline() == "training\n"
    family = job.children(recursive=True)
    os.killpg(job.pid, signal.SIGTERM)
    assert (job.communicate(timeout=60)[0], job.returncode) == ("saved 1\n", 0)
    alive = psutil.wait_procs(family, 1)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


IN_A_CONTAINER = """
import tailwise
plan = tailwise.Pool("pool").plan()
print(sum(len(batch.images) for batch in list(tailwise.Loader(plan, 256, 224, workers=2))))
try:
    list(tailwise.Loader(plan, 256, 224, transform=lambda image: image, workers=2))
except tailwise.TailwiseError as error:
    print(error)
"""


def test_a_read_only_install_with_no_home_and_little_shared_memory_feeds(tmp_path):
    quiet_plan(
        write_shard(tmp_path / "a.tar", range(8)), method="random", samples=1024, max_repeat=None
    )
    package = Path(tailwise.__file__).parent
    setup = f"mount -t tmpfs -o size=64m none /dev/shm && mount --bind -o ro {package} {package}"
    homeless = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    done = subprocess.run(
        isolated([sys.executable, "-c", IN_A_CONTAINER], setup),
        cwd=tmp_path,
        env=homeless | {"HOME": str(package)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith("1024\n"), done.stderr
    assert "--shm-size" in done.stdout
