"""The ranks that an epoch is split among are the data-parallel ones."""

import pytest
import torch.distributed as dist
from making import fed_rows, quiet_plan, write_shard
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore

import tailwise
from tailwise import Loader, Sampler, TailwiseError


@pytest.fixture
def plan(tmp_path):
    return quiet_plan(write_shard(tmp_path / "a.tar", range(48)), method="random", fraction=1)


@pytest.fixture
def sixth_of_eight():
    """A process group in which this process is rank 5, and the others are not needed."""
    dist.init_process_group("fake", rank=5, world_size=8, store=FakeStore())
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("mesh", "rank", "count"),
    [
        ({"dp": 2, "tp": 4}, 1, 2),
        ({"pp": 2, "dp_shard": 4}, 1, 4),
        ({"dp_replicate": 2, "dp_shard": 2, "cp": 2}, 2, 4),
        ({"replicate": 2, "shard": 4}, 5, 8),
        ({"tp": 8}, 0, 1),
    ],
)
def test_the_processes_of_one_replica_get_the_same_samples(plan, sixth_of_eight, mesh, rank, count):
    sampler = Sampler(plan)
    made = init_device_mesh("cpu", tuple(mesh.values()), mesh_dim_names=tuple(mesh))
    assert list(sampler) == plan.epoch(0)[rank::count].tolist()
    del made


@pytest.mark.parametrize(
    "split", [lambda: init_device_mesh("cpu", (2, 4)), lambda: dist.new_group([4, 5])]
)
def test_groups_that_do_not_say_what_they_are_for_need_the_ranks(plan, sixth_of_eight, split):
    made = split()
    with pytest.raises(TailwiseError, match="as rank= and world_size="):
        Sampler(plan)
    assert list(Sampler(plan, rank=1, world_size=2)) == plan.epoch(0)[1::2].tolist()
    del made


def test_plain_srun_gives_each_task_its_share(tmp_path, plan, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setenv("SLURM_NTASKS", "3")  # a batch script has it too, and is one process
    assert len(Sampler(plan)) == 48
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "3")
    assert fed_rows(Loader(plan, 4, 8, workers=0)) == plan.epoch(0)[2::3].tolist()
    with pytest.raises(TailwiseError, match="would each train alone"):
        tailwise.train("classifier-tiny", tmp_path / "run", pool=tmp_path / "pool")


def test_a_length_from_before_the_ranks_started_is_not_left_standing(plan, monkeypatch):
    early, told, unasked = (Loader(plan, 4, 8, workers=0, world_size=n) for n in (None, 2, None))
    assert (len(early), len(told), bool(unasked)) == (12, 6, True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(TailwiseError, match="length was taken for 1 rank, and there are now 2"):
        list(early)
    assert len(list(told)) == len(list(unasked)) == 6
