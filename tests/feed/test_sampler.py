import numpy as np
import pytest
from accelerate.data_loader import prepare_data_loader
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from tailwise import Plan, Sampler, TailwiseError

CLUSTERS = np.repeat([0, 1, 2], [80, 20, 2])
PLAN = Plan.from_clusters(CLUSTERS)


def interleaved(samplers):
    return [row for step in zip(*samplers, strict=True) for row in step]


@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 9))
def test_ranks_split_an_epoch_with_no_overlap_and_equal_lengths(world, batch, epoch):
    ranks = [Sampler(PLAN, batch_size=batch, rank=r, world_size=world) for r in range(world)]
    for sampler in ranks:
        sampler.set_epoch(epoch)
    used = 51 - 51 % (world * batch)
    assert [len(sampler) for sampler in ranks] == [used // world] * world
    assert interleaved(ranks) == PLAN.epoch(epoch)[:used].tolist()


def test_trainers_see_a_distributed_sampler_on_torchruns_ranks(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    sampler = Sampler(PLAN)
    assert isinstance(sampler, DistributedSampler)
    assert list(sampler) == PLAN.epoch(0)[1::3].tolist()


@pytest.mark.parametrize("steps", range(9))
@pytest.mark.parametrize("world", [1, 3])
def test_resume_on_other_ranks_continues_the_same_order(steps, world):
    first = Sampler(PLAN, batch_size=3, rank=0, world_size=2)
    first.set_epoch(4)
    list(first)  # as a loader's workers would, it runs ahead
    state = first.state_dict(consumed=3 * steps)
    ranks = [Sampler(PLAN, batch_size=6 // world, rank=r, world_size=world) for r in range(world)]
    for sampler in ranks:
        sampler.load_state_dict(state)
    for epoch, start in (4, 6 * steps), (5, 0):
        for sampler in ranks:
            sampler.set_epoch(epoch)
        assert interleaved(ranks) == PLAN.epoch(epoch)[start:48].tolist()


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_resumes_without_counting_prefetched_batches(workers):
    def loader():
        return StatefulDataLoader(range(102), 5, sampler=Sampler(PLAN), num_workers=workers)

    first, second = loader(), loader()
    first.sampler.set_epoch(2)
    batches = iter(first)
    seen = [next(batches) for _ in range(3)]
    second.load_state_dict(first.state_dict())
    assert np.concatenate([*seen, *second]).tolist() == list(PLAN.epoch(2))
    second.sampler.set_epoch(3)
    assert np.concatenate(list(second)).tolist() == list(PLAN.epoch(3))


def test_a_state_of_another_plan_is_refused():
    with pytest.raises(TailwiseError, match="belongs to plan"):
        Sampler(Plan.from_clusters(CLUSTERS, seed=1)).load_state_dict(Sampler(PLAN).state_dict())


def test_without_set_epoch_each_whole_pass_is_the_next_epoch():
    loader = DataLoader(range(102), 5, sampler=Sampler(PLAN))
    for epoch in range(3):
        assert np.array_equal(np.concatenate(list(loader)), PLAN.epoch(epoch))


def test_an_epoch_too_short_for_one_batch_is_refused():
    with pytest.raises(TailwiseError, match="does not fill a batch"):
        Sampler(PLAN, batch_size=32, rank=0, world_size=2)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("drop_last", [False, True])
def test_torchdata_resumes_at_the_end_of_an_epoch_with_the_next(workers, drop_last):
    first, second = (
        StatefulDataLoader(
            range(102), 5, sampler=Sampler(PLAN), num_workers=workers, drop_last=drop_last
        )
        for _ in range(2)
    )
    list(first)
    second.load_state_dict(first.state_dict())
    second.sampler.set_epoch(1)
    assert np.concatenate(list(second)).tolist() == list(PLAN.epoch(1))[: 51 - drop_last]


def test_accelerate_may_split_a_sampler_once_and_never_twice():
    def prepared(process, **ranks):
        loader = DataLoader(range(102), 5, sampler=Sampler(PLAN, **ranks), drop_last=True)
        return prepare_data_loader(loader, num_processes=2, process_index=process)

    with pytest.raises(TailwiseError, match="a second time"):
        list(prepared(0, rank=0, world_size=2))
    ranks = [prepared(rank, rank=0, world_size=1) for rank in range(2)]
    for epoch in range(2):
        assert np.concatenate(interleaved(ranks)).tolist() == PLAN.epoch(epoch)[:50].tolist()
