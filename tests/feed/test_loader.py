import gc
import json
import random
import shutil
import threading

import numpy as np
import psutil
import pytest
import torch
from making import damage, picture, quiet_plan, write_shard, write_tar
from PIL import Image

import tailwise
from tailwise import Loader, Plan, TailwiseError, TailwiseWarning
from tailwise.images.decode import decode


@pytest.fixture
def plan(tmp_path):
    """30 draws an epoch from 60 samples in three classes."""
    return quiet_plan(write_shard(tmp_path / "a.tar", range(60)), method="classes")


def samples(*ranks):
    """One pass of these ranks' loaders: all that each sample holds, in the epoch's order."""
    return [
        (int(batch.rows[i]), batch.captions[i], batch.images[i].numpy().tobytes())
        for step in zip(*ranks, strict=True)
        for i in range(len(step[0].rows))
        for batch in step
    ]


def loaders(plan, world, global_batch=6, **options):
    options = {"size": 8, "workers": 0, "world_size": world} | options
    return [Loader(plan, global_batch // world, rank=rank, **options) for rank in range(world)]


def jittered(image):
    return np.add(image, [random.random(), np.random.rand(), torch.rand(1).item()])


@pytest.mark.parametrize("workers", [0, 2])
def test_each_pass_is_the_next_epoch_with_each_rows_own_sample(plan, workers):
    loader = Loader(plan, 7, (40, 48), crop="center", workers=workers)
    for epoch in range(3):
        batches = list(loader)
        assert len(batches) == len(loader) == 4
        assert torch.cat([b.rows for b in batches]).tolist() == plan.epoch(epoch)[:28].tolist()
        images, captions, labels, rows, *_ = batches[0]
        assert (images.dtype, images.shape) == (torch.uint8, (7, 3, 40, 48))
        assert captions == [f"caption {row}" for row in rows]
        assert torch.equal(labels, rows % 3)
        assert np.array_equal(images.permute(0, 2, 3, 1), [decode(picture(int(r))) for r in rows])


@pytest.mark.parametrize("transform", [None, jittered])
def test_global_batches_are_the_same_on_any_ranks_and_workers(plan, transform):
    expected = samples(*loaders(plan, 1, transform=transform))
    for world, workers in (2, 0), (3, 2):
        assert samples(*loaders(plan, world, workers=workers, transform=transform)) == expected


@pytest.mark.parametrize("steps", [0, 1, 3, 5])
@pytest.mark.parametrize("world", [1, 3])
def test_a_resumed_run_equals_the_unbroken_one_for_two_more_epochs(plan, steps, world):
    (unbroken,) = loaders(plan, 1)
    expected = [sample for _ in range(4) for sample in samples(unbroken)]
    stopped = loaders(plan, 2, workers=2)[1]
    stopped.set_epoch(1)
    batches = iter(stopped)
    for _ in range(steps):
        next(batches)
    state, resumed = json.loads(json.dumps(stopped.state_dict())), loaders(plan, world)
    for loader in resumed:
        loader.load_state_dict(state)
    assert [s for _ in range(3) for s in samples(*resumed)] == expected[30 + 6 * steps :]


def test_a_state_from_after_the_loop_begins_the_next_epoch(plan):
    (first,), (second,) = loaders(plan, 1), loaders(plan, 1)
    list(first)
    second.load_state_dict(first.state_dict())
    assert second.epoch == 1
    assert samples(second) == samples(first)


def test_a_restarted_job_is_told_its_version_once_the_pool_has_grown(tmp_path, plan):
    state = Loader(plan, 6).state_dict()
    newer = quiet_plan(write_shard(tmp_path / "b.tar", range(60, 90)))
    with pytest.raises(TailwiseError, match=r'pool.plan\("default@1"\)'):
        Loader(newer, 6).load_state_dict(state)
    (resumed,) = loaders(tailwise.Pool(tmp_path / "pool").plan(state["plan"]), 1)
    resumed.load_state_dict(state)
    assert samples(resumed) == samples(*loaders(plan, 1))


@pytest.mark.parametrize("draw", ["rotate", "independent", "static"])
def test_captions_take_turns_and_copies_get_their_own_crops(tmp_path, draw):
    members = [(f"{n}.jpg", picture(n)) for n in range(4)]
    members += [(f"{n}.json", json.dumps({"captions": list("abcde")})) for n in range(4)]
    plan = quiet_plan(write_tar(tmp_path / "a.tar", members), method="random", samples=4, draw=draw)
    (loader,) = loaders(plan, 1, 2)
    seen = [sample for _ in range(5) for sample in samples(loader)]
    assert sorted(s[:2] for s in seen) == [(row, text) for row in range(4) for text in "abcde"]
    twice = samples(*loaders(quiet_plan(tmp_path / "a.tar", samples=8), 1, 2))
    assert len({s[1] + str(s[0]) for s in twice}) == len({s[2] for s in twice}) == 8


def test_a_transform_gets_the_whole_picture_or_the_crop_and_a_tokenizer_the_captions(plan):
    whole = next(iter(Loader(plan, 2, transform=lambda image: image, tokenizer="|".join)))
    assert (whole.images.shape, whole.tokens) == ((2, 3, 40, 48), "|".join(whole.captions))
    flip = {"transform": lambda image: image.transpose(Image.FLIP_LEFT_RIGHT)}
    plain, flipped = (next(iter(Loader(plan, 2, 8, **options))) for options in ({}, flip))
    assert torch.equal(flipped.images, plain.images.flip(-1))


def test_loading_leaves_the_training_loops_random_streams_alone(plan):
    def draws(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        work()
        return jittered(0).tolist()

    assert draws(lambda: samples(*loaders(plan, 1, transform=jittered))) == draws(list)


def test_spawned_workers_give_the_same_batches(plan):
    method = torch.multiprocessing.get_start_method()
    torch.multiprocessing.set_start_method("spawn", force=True)
    try:
        assert samples(*loaders(plan, 1, workers=1)) == samples(*loaders(plan, 1))
    finally:
        torch.multiprocessing.set_start_method(method, force=True)


def test_a_failing_picture_is_replaced_from_its_stratum_the_same_way_each_time(tmp_path, plan):
    expected, lost = samples(*loaders(plan, 1)), plan.epoch(0)[7]
    damage(tmp_path / "a.tar", picture(lost))
    three, one = loaders(plan, 3, workers=2), loaders(plan, 1)
    with pytest.warns(TailwiseWarning, match=f"{lost} in .*a.tar has changed"):
        seen, again = samples(*three), samples(*one)
    assert seen == again
    assert seen[:7] + seen[8:] == expected[:7] + expected[8:]
    row, caption, _ = seen[7]
    assert (row != lost, row % 3, caption) == (True, lost % 3, f"caption {row}")
    assert [loader.replaced for loader in three] == [0, 1, 0]


@pytest.mark.filterwarnings("ignore:.*replaced from their strata")
def test_many_failures_stop_the_run_with_the_cause(tmp_path):
    members = [(f"{n}.jpg", picture(n) if n % 2 else "<html>") for n in range(100)]
    plan = quiet_plan(write_tar(tmp_path / "a.tar", members), method="random", fraction=1)
    with pytest.raises(TailwiseError, match=r"Over 1% of the pictures fail.*not a picture"):
        samples(*loaders(plan, 1, workers=1))
    assert len(samples(*loaders(plan, 1, max_failures=1))) == 96
    shutil.move(tmp_path / "a.tar", tmp_path / "gone.tar")
    with pytest.raises(TailwiseError, match=r"a\.tar cannot be read"):
        samples(*loaders(plan, 1, max_failures=1))


def test_fifty_short_epochs_leave_memory_threads_and_open_files_flat(plan):
    def use():
        gc.collect()
        family = [psutil.Process(), *psutil.Process().children()]
        files, memory = np.sum([(p.num_fds(), p.memory_full_info().uss) for p in family], 0)
        return np.array([len(family), threading.active_count(), files, memory / 2**20])

    loader, uses = Loader(plan, 6, 224, workers=2), []
    for epoch in range(55):
        assert loader.epoch <= epoch
        for step, batch in enumerate(loader):
            if epoch % 3 == 1 and step == 1:
                assert batch.rows.tolist() == plan.epoch(epoch)[6:12].tolist()
                break
        uses += [use()] if epoch in (5, 54) else []
    assert np.all(uses[1] - uses[0] <= [0, 0, 2, 20])


def test_normalize_scales_bytes_as_clip_expects():
    images = torch.randint(0, 256, (2, 3, 4, 4), dtype=torch.uint8)
    mean, std = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0.5, 0.25, 1])
    expected = (images / 255 - mean[:, None, None]) / std[:, None, None]
    got = tailwise.normalize(images, "cpu", mean=mean.tolist(), std=std.tolist())
    assert torch.allclose(got, expected, atol=1e-6)
    with pytest.raises(TailwiseError, match="takes uint8"):
        tailwise.normalize(got)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_batches_are_pinned_and_normalised_on_the_gpu(plan):
    batch = next(iter(Loader(plan, 4)))
    assert batch.images.is_pinned()
    on_gpu = tailwise.normalize(batch.images, "cuda")
    assert torch.allclose(on_gpu.cpu(), tailwise.normalize(batch.images), atol=1e-5)


def test_mistakes_are_refused_with_the_remedy(plan):
    with pytest.raises(TailwiseError, match="needs a plan from a pool"):
        Loader(Plan.from_clusters([0, 1]), 1)
    with pytest.raises(TailwiseError, match="does not fill a batch"):
        Loader(plan, 31)
    with pytest.raises(TailwiseError, match="give the Loader a size"):
        next(iter(Loader(plan, 9, transform=lambda image: np.zeros(random.randint(1, 99)))))
