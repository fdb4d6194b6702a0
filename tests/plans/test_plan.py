import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailwise import Plan, TailwiseError
from tailwise.plans.epoch import Epoch, Strata
from tailwise.plans.kernels import permute
from tailwise.plans.quotas import expected_quotas
from tailwise.plans.settings import PlanSettings

DRAWS = ("rotate", "independent", "static")


def clusters_of(*sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


pools = st.lists(st.integers(1, 60), min_size=1, max_size=12).map(lambda s: clusters_of(*s))
options = st.fixed_dictionaries(
    {
        "alpha": st.floats(0, 1.5),
        "fraction": st.floats(0.05, 2),
        "max_repeat": st.none() | st.integers(2, 5),
        "seed": st.integers(0, 2**63 - 1),
    }
)
LONG_TAIL = clusters_of(*(3000 // np.arange(1, 200)))


def times_drawn(plan, epoch):
    return np.bincount(plan.epoch(epoch), minlength=plan.pool_rows)


@pytest.mark.parametrize("size", [2**k + d for k in (1, 2, 4, 5, 10, 11) for d in (-1, 0, 1)])
def test_the_shuffle_is_a_bijection(size):
    assert sorted(permute(i, size, np.uint64(7)) for i in range(size)) == list(range(size))


def test_the_shuffle_of_a_small_stratum_favours_no_order():
    keys = np.random.default_rng(0).integers(2**64, size=24_000, dtype=np.uint64)
    orders = Counter(tuple(permute(i, 4, key) for i in range(4)) for key in keys)
    assert len(orders) == 24
    assert 880 < min(orders.values()) <= max(orders.values()) < 1120


@given(pools, options, st.sampled_from(DRAWS), st.integers(0, 50))
def test_an_epoch_meets_each_quota_and_spreads_it_evenly(clusters, options, draw, number):
    plan = Plan.from_clusters(clusters, draw=draw, **options)
    epoch, drawn = plan.epoch(number), times_drawn(plan, number)
    assert len(epoch) == max(1, round(options["fraction"] * len(clusters)))
    assert (np.bincount(clusters, drawn) == epoch.counts).all()
    assert drawn.max() <= (options["max_repeat"] or len(epoch))
    assert all(np.ptp(drawn[clusters == c]) <= 1 for c in range(len(plan.sizes)))


@given(pools, options)
def test_rotation_has_shown_every_member_once_the_draws_add_up_to_the_size(clusters, options):
    plan = Plan.from_clusters(clusters, **options)
    shown = np.zeros(len(clusters), int)
    for epoch in range(12):
        shown += times_drawn(plan, epoch)
        for members in (shown[clusters == c] for c in range(len(plan.sizes))):
            assert np.ptp(members) <= 1
            assert members.all() == (members.sum() >= len(members))


def test_static_repeats_one_draw_in_a_new_order():
    plan = Plan.from_clusters(LONG_TAIL, draw="static")
    assert (times_drawn(plan, 0) == times_drawn(plan, 5)).all()
    assert (times_drawn(plan, 0) == plan.rates()).all()
    assert np.mean(plan.epoch(0)[:] == plan.epoch(5)[:]) < 0.01


def test_independent_draws_overlap_as_chance_has_it():
    plan = Plan.from_clusters(np.zeros(20_000, int), draw="independent")
    assert (times_drawn(plan, 0) * times_drawn(plan, 1)).mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("draw", "error"), [("rotate", 0.02), ("independent", 0.17)])
def test_rates_are_the_long_run_draws(draw, error):
    plan = Plan.from_clusters(clusters_of(200, 30, 3, 1), draw=draw)
    mean = np.mean([times_drawn(plan, epoch) for epoch in range(200)], axis=0)
    assert mean == pytest.approx(plan.rates(), abs=error)
    assert plan.rates().sum() == pytest.approx(plan.epoch_length)


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("max_repeat", [4, None])
def test_copies_are_nearly_a_round_apart(draw, max_repeat):
    plan = Plan.from_clusters(
        np.append(LONG_TAIL, [300, 301, 301]), draw=draw, max_repeat=max_repeat
    )
    for number in range(3):
        rows = np.asarray(plan.epoch(number))
        order = np.argsort(rows, kind="stable")
        gaps = np.diff(order)[np.diff(rows[order]) == 0]
        assert len(gaps) > 1000
        assert gaps.min() >= 0.8 * len(rows) / (2 * np.bincount(rows).max())


@pytest.mark.parametrize("seed", range(20))
def test_a_cluster_of_two_with_a_quota_of_eight_is_spread_through_the_epoch(seed):
    rows = Plan.from_clusters([0] * 2 + [1] * 30, alpha=0, samples=16, seed=seed).epoch(0)[:]
    for row in 0, 1:
        places = np.flatnonzero(rows == row)
        assert len(places) == 4
        assert np.diff(places).min() > 1


def test_a_sample_meets_new_batch_mates_when_its_turn_comes_again():
    plan = Plan.from_clusters(np.zeros(4000, int), fraction=1)
    places = [np.argsort(plan.epoch(epoch)) for epoch in (0, 1)]
    assert abs(np.corrcoef(*places)[0, 1]) < 0.06


def test_a_seed_is_not_an_epoch_in_disguise():
    first, second = (Plan.from_clusters(LONG_TAIL, draw="independent", seed=s) for s in (0, 1))
    assert np.mean(first.epoch(1)[:] == second.epoch(0)[:]) < 0.01


def test_an_epoch_indexes_like_an_array():
    epoch = Plan.from_clusters(np.tile(LONG_TAIL, 9), fraction=0.6).epoch(2)
    rows = np.asarray(epoch)
    assert list(epoch) == rows.tolist()
    for index in 0, -1, np.int64(77), slice(5, None, 7), slice(None, None, -3), [9, 2, 9, -4], []:
        assert np.array_equal(epoch[index], rows[index])
    for wrong in len(epoch), -len(epoch) - 1, 1.5:
        with pytest.raises(IndexError):
            epoch[wrong]


@pytest.mark.parametrize(
    ("draw", "rows"),
    [
        ("rotate", [69, 71, 51, 79, 0, 72, 16, 79, 76, 29, 2, 79]),
        ("independent", [46, 76, 68, 79, 22, 78, 24, 79, 73, 35, 23, 79]),
        ("static", [48, 78, 79, 70, 58, 54, 10, 77, 79, 49, 18, 74]),
    ],
)
def test_the_order_is_the_same_on_every_machine_and_release(draw, rows):
    plan = Plan.from_clusters([0] * 70 + [1] * 9 + [2], samples=12, draw=draw, seed=3)
    assert list(pickle.loads(pickle.dumps(plan)).epoch(4)) == rows


def test_more_than_2_to_the_24_samples_keep_their_proportions():
    clusters = np.zeros(2**24 + 1000, np.int8)
    clusters[-1000:] = 1
    plan = Plan.from_clusters(clusters, alpha=0.5, samples=100_000)
    expected = 100_000 * 1000**0.5 / (1000**0.5 + 2**12)
    assert clusters[plan.epoch(0)].sum() == pytest.approx(expected, abs=1)


def test_an_epoch_of_billions_needs_no_pass_over_its_samples():
    sizes = np.array([5 * 10**9, 10**9, 3])
    members = np.broadcast_to(np.int64(2**33), sizes.sum())
    strata = Strata(members, sizes, expected_quotas(sizes, 0.2, 3 * 10**9, 4))
    epoch = Epoch(strata, PlanSettings(), 1000)
    assert len(epoch) == 3 * 10**9
    assert epoch[-3:].tolist() == [2**33] * 3


def test_left_out_rows_and_empty_clusters_are_never_drawn():
    plan = Plan.from_clusters([-1, 0, 0, 5, -1, 5], alpha=0, fraction=1)
    assert sorted(plan.epoch(0)) == [1, 2, 3, 5]
    assert plan.quotas.tolist() == [2, 0, 0, 0, 0, 2]


@pytest.mark.parametrize(
    ("clusters", "options", "message"),
    [
        ([0] * 5 + [-1] * 5, {"samples": 10, "max_repeat": 1}, "10 samples cannot be drawn from 5"),
        ([-1, -1], {}, "no sample to draw"),
        ([], {}, "one whole number for each row"),
        ([0.5], {}, "one whole number for each row"),
        ([10**12], {}, "past the limit"),
        ([0], {"alpha": float("nan")}, "alpha is nan"),
        ([0], {"fraction": 0}, "fraction is 0"),
        ([0], {"draw": "often"}, "rotate, independent, static"),
        ([0], {"max_repeat": 0}, "max_repeat is 0"),
    ],
)
def test_an_impossible_plan_says_why(clusters, options, message):
    with pytest.raises(TailwiseError, match=message):
        Plan.from_clusters(clusters, **options)
