import os
import pickle

import numpy as np
import pytest
from making import picture, write_folder, write_shard
from torch.utils.data import DataLoader

import tailwise
from tailwise import Dataset, Sampler, TailwiseError, TailwiseWarning
from tailwise.images.decode import decode


def test_a_row_gives_its_own_picture_caption_and_label(pool):
    image, caption = Dataset(pool.plan())[7]
    labelled = Dataset(pool.plan(), transform=lambda image: image.size, target="label")
    assert (image, caption) == (decode(picture(7)), "caption 7")
    assert labelled[np.int64(8)] == ((48, 40), 2)
    assert (len(labelled), labelled.classes) == (40, ["0", "1", "2"])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_loader_workers_give_the_plans_epochs(pool, start):
    plan = pool.plan()
    sampler = Sampler(plan)
    loader = DataLoader(
        Dataset(plan, transform=np.array),
        batch_size=4,
        sampler=sampler,
        num_workers=2,
        multiprocessing_context=start,
        persistent_workers=True,
    )
    for epoch in range(2):
        sampler.set_epoch(epoch)
        samples = [sample for batch in loader for sample in zip(*batch, strict=True)]
        for row, (image, caption) in zip(plan.epoch(epoch), samples, strict=True):
            assert caption == f"caption {row}"
            assert np.array_equal(image, decode(picture(row)))


def test_a_dataset_sent_to_a_worker_is_small_and_stays_on_its_version(pool):
    sent = pickle.dumps(Dataset(pool.plan()))
    tailwise.make_plan(pool, seed=5)
    assert len(sent) < 1000
    assert pickle.loads(sent).plan.version == "default@1"


def test_a_state_of_an_older_version_names_the_version_to_open(pool):
    state = Sampler(pool.plan()).state_dict()
    with pytest.raises(TailwiseError, match=r'pool.plan\("default@1"\)'):
        Sampler(tailwise.make_plan(pool, seed=5)).load_state_dict(state)


def test_old_offsets_of_a_changed_shard_are_never_read_as_valid(tmp_path, pool):
    write_shard(tmp_path / "a.tar", range(100, 140))
    with pytest.raises(TailwiseError, match=r"3 in .*a\.tar has changed since it was added"):
        Dataset(pool.plan())[3]


def test_an_old_plan_follows_a_source_that_has_moved(tmp_path, pool):
    (tmp_path / "a.tar").rename(tmp_path / "moved.tar")
    with pytest.raises(TailwiseError, match=r"a\.tar cannot be read"):
        Dataset(pool.plan())[3]
    with pytest.warns(TailwiseWarning, match="has moved to"):
        tailwise.curate(tmp_path / "moved.tar", pool=pool)
    assert pool.plan().version == "default@1"
    assert Dataset(pool.plan())[3][1] == "caption 3"


def test_a_file_name_that_is_not_utf_8_is_still_read(tmp_path, pool):
    folder = write_folder(tmp_path / "photos", {os.fsdecode(b"caf\xe9.jpg"): picture(77)})
    assert Dataset(tailwise.curate(folder, pool=pool).plan())[40][0] == decode(picture(77))
