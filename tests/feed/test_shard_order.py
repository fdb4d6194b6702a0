import gc
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import picture, quiet_plan, write_folder, write_shard

import tailwise
from tailwise import Loader, Plan, TailwiseError, TailwiseWarning
from tailwise.feed import cache, jobs
from tailwise.plans import kernels, windows
from tailwise.plans.epoch import Strata
from tailwise.plans.settings import PlanSettings
from tailwise.versions import pieces


def both_orders(clusters, piece_rows, **options):
    plan = Plan.from_clusters(clusters, **options)
    places = np.zeros(len(clusters), np.uint32)
    places[plan.strata.members] = 1 + np.arange(len(plan.strata.members))
    firsts = np.arange(0, len(clusters), piece_rows)
    arrays = vars(plan.strata) | {"places": places, "pieces": np.stack([firsts] * 3)}
    settings = PlanSettings(**vars(plan.settings) | {"order": "shards"})
    return plan, Plan(Strata(**arrays), settings, len(clusters))


def draws(epoch):
    return Counter(zip(*epoch.draws(np.arange(len(epoch))), strict=True))


def zipf(rows):
    return np.random.default_rng(0).zipf(1.3, rows).clip(max=3000) - 2  # some are -1


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """600 samples in some 150 pieces."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2**14)
    for n in range(3):
        write_shard(tmp_path / f"shards/{n}.tar", range(200 * n, 200 * n + 200))
    return quiet_plan(tmp_path / "shards", method="classes", order="shards")


@pytest.mark.parametrize("size", [1, 2, 15, 16, 17, 1023, 1024, 1025, 2**32 - 1, 2**32, 2**32 + 1])
def test_a_permutation_is_undone(size):
    key = np.uint64(size * 0x9E3779B9 % 2**64)
    for index in {*range(min(size, 1100)), size // 2, size - 1}:
        assert kernels.unpermute(kernels.permute(index, size, key), size, key) == index


@given(
    st.integers(10, 3000),
    st.integers(1, 40),
    st.sampled_from([0.05, 0.5, 1.7]),
    st.sampled_from(["rotate", "independent", "static"]),
    st.integers(0, 9),
)
def test_it_draws_what_the_shuffle_draws_with_the_same_captions(rows, piece, fraction, draw, epoch):
    shuffled, sharded = both_orders(zipf(rows), piece, fraction=fraction, draw=draw)
    assert draws(sharded.epoch(epoch)) == draws(shuffled.epoch(epoch))


def test_any_positions_give_the_rows_of_the_whole_and_the_order_is_pinned():
    epoch = both_orders(zipf(100_000), 20)[1].epoch(3)
    some = np.random.default_rng(0).integers(len(epoch), size=500)
    assert np.array_equal(epoch[some], np.asarray(epoch)[some])
    assert epoch[::9000].tolist() == [69120, 66771, 23558, 4399, 20575]


@pytest.mark.parametrize("ranks", [2, 8, 24])
def test_ranks_keep_to_pieces_of_their_own(ranks):
    epoch = both_orders(zipf(400_000), 20)[1].epoch(0)
    read = sum(len(np.unique(epoch[rank::ranks] // 20)) for rank in range(ranks))
    assert read < len(np.unique(epoch[:] // 20)) + windows.LANES[-1]


def test_batches_mix_many_pieces_and_hold_no_copies():
    rows = np.asarray(both_orders(zipf(1_000_000), 80)[1].epoch(0))
    batches = rows[: len(rows) // 1024 * 1024].reshape(-1, 1024)
    assert np.bincount(rows).max() == 4
    assert np.mean([len(np.unique(batch // 80)) for batch in batches]) > 800
    assert np.mean([1024 - len(np.unique(batch)) for batch in batches]) < 0.1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_gives_each_row_s_picture_and_resumes_on_other_ranks(plan, tmp_path, workers):
    whole = list(loader := Loader(plan, 12, 16, crop="center", workers=workers))
    assert np.concatenate([b.rows for b in whole]).tolist() == plan.epoch(0)[:].tolist()
    plain = quiet_plan(
        tmp_path / "shards", name="all", method="random", fraction=1, order="shuffle"
    )
    (every,) = Loader(plain, 600, 16, crop="center", workers=0)
    for batch in whole:
        assert batch.images.equal(every.images[every.rows.argsort()][batch.rows])
    state = loader.state_dict() | {"epoch": 0, "consumed": 7 * 12}
    for rank in range(3):
        resumed = Loader(plan, 4, 16, crop="center", workers=0, rank=rank, world_size=3)
        resumed.load_state_dict(state)
        for got, wanted in zip(resumed, whole[7:], strict=True):
            assert got.images.equal(wanted.images[rank::3])


def test_each_piece_is_read_about_once_and_the_cache_holds_a_window(plan, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "SAMPLES_AHEAD", 8)
    monkeypatch.setattr(jobs, "SAMPLES_BETWEEN_CLEARINGS", 1)
    reads, plain = [], cache.read_range
    monkeypatch.setattr(cache, "read_range", lambda *at: reads.append(at) or plain(*at))
    loader, count = (
        Loader(plan, 4, 16, workers=0, cache=tmp_path / "cache"),
        plan.strata.pieces.shape[1],
    )
    held = [len(list((tmp_path / "cache").glob("*/*"))) for _ in loader]
    assert 0 < max(held) < count / 2
    assert count / 2 < sum(path.endswith(".tar") for path, *_ in reads) < count + 8
    del loader
    gc.collect()
    assert not os.listdir(tmp_path / "cache")


def test_the_cache_of_a_killed_job_is_cleared_and_that_of_a_live_one_is_not(plan, tmp_path):
    write_folder(tmp_path / "cache", {f"{cache.PREFIX}old/7": "piece", "mine/7": "not ours"})
    loaders = [Loader(plan, 4, cache=tmp_path / "cache") for _ in range(2)]
    assert len(names := os.listdir(tmp_path / "cache")) == 1 + len(loaders)
    assert "mine" in names
    with pytest.raises(TailwiseError, match="cannot be written"):
        Loader(plan, 4, cache=tmp_path / "cache/mine/7")


def test_withdrawn_and_lost_pictures_are_replaced(plan, tmp_path):
    first = plan.epoch(0)[0]
    tailwise.withdraw(plan.pinned.root, key=str(first))
    assert first not in np.concatenate([b.rows for b in Loader(plan, 10, 16, workers=0)])
    (tmp_path / "shards/0.tar").unlink()
    with pytest.warns(TailwiseWarning, match=r"0\.tar cannot be read"):
        rows = np.concatenate([b.rows for b in Loader(plan, 10, 16, workers=0, max_failures=1)])
    assert (len(rows), rows.min() >= 200) == (300, True)


def test_pictures_with_a_file_each_come_in_this_order_too(tmp_path):
    folder = write_folder(tmp_path / "photos", {f"{n}.jpg": picture(n) for n in range(200)})
    plan = quiet_plan(folder, method="random", order="shards")
    assert np.concatenate([b.rows for b in Loader(plan, 10, 16)]).tolist() == list(plan.epoch(0))
