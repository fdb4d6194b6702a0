import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailwise.plans.quotas import ONE, epoch_quotas, expected_quotas

sizes = st.lists(st.integers(0, 50) | st.integers(0, 10**9), min_size=1, max_size=40)
sizes = sizes.filter(any).map(np.array)
alphas = st.floats(0, 2)
shares = st.floats(0.001, 1)
caps = st.none() | st.integers(1, 6)


def total_for(sizes, share, cap):
    return max(1, int(share * sizes.sum() * (cap or 3)))


def share_out_slowly(sizes, alpha, total, cap):
    quotas, free = np.zeros(len(sizes)), sizes > 0
    while free.any():
        weights = np.where(free, sizes.astype(float) ** alpha, 0)
        quotas[free] = ((total - quotas[~free].sum()) * weights / weights.sum())[free]
        over = free & (quotas > cap * sizes)
        if not over.any():
            break
        quotas[over], free = cap * sizes[over], free & ~over
    return quotas


@given(sizes, alphas, shares)
def test_quotas_follow_the_papers_formula(sizes, alpha, share):
    total = total_for(sizes, share, None)
    weights = np.where(sizes > 0, sizes.astype(float) ** alpha, 0)
    quotas = expected_quotas(sizes, alpha, total, None) / ONE
    assert quotas == pytest.approx(total * weights / weights.sum(), abs=1e-5)


@given(sizes, alphas, shares, st.integers(1, 6))
def test_what_a_cap_takes_goes_to_the_other_clusters(sizes, alpha, share, cap):
    total = total_for(sizes, share, cap)
    quotas = expected_quotas(sizes, alpha, total, cap)
    assert (quotas <= cap * sizes * ONE).all()
    assert quotas / ONE == pytest.approx(share_out_slowly(sizes, alpha, total, cap), abs=1e-4)


@given(sizes, alphas, shares, caps, st.integers(0, 10**7), st.integers(0, ONE - 1))
def test_every_epoch_adds_up_to_exactly_its_length(sizes, alpha, share, cap, epoch, offset):
    total = total_for(sizes, share, cap)
    quotas = expected_quotas(sizes, alpha, total, cap)
    counts, earlier = epoch_quotas(quotas, epoch, offset)
    assert counts.sum() == total
    assert earlier.sum() == epoch * total
    assert (np.abs(counts - quotas / ONE) < 1).all()


@given(sizes, shares)
def test_alpha_zero_is_even_and_alpha_one_is_random_sampling(sizes, share):
    total, filled = total_for(sizes, share, None), sizes > 0
    even, plain = (expected_quotas(sizes, alpha, total, None) / ONE for alpha in (0, 1))
    assert even == pytest.approx(filled * total / filled.sum(), abs=1e-5)
    assert not even[~filled].any()
    assert plain == pytest.approx(sizes / sizes.sum() * total, abs=1e-5)


@given(sizes, alphas, shares, caps)
def test_a_larger_cluster_never_gets_a_smaller_quota(sizes, alpha, share, cap):
    quotas = expected_quotas(sizes, alpha, total_for(sizes, share, cap), cap)
    assert (quotas[:, None] >= quotas)[sizes[:, None] > sizes].all()


@given(sizes, alphas, shares, st.sampled_from([0, 7, ONE - 2]))
def test_a_cursor_is_the_sum_of_the_earlier_quotas(sizes, alpha, share, first):
    quotas = expected_quotas(sizes, alpha, total_for(sizes, share, 4), 4)
    steps = [epoch_quotas(quotas, epoch, 12345) for epoch in range(first, first + 3)]
    assert (steps[0][1] + steps[0][0] + steps[1][0] == steps[2][1]).all()


def test_a_quota_of_three_tenths_is_met_three_epochs_in_ten():
    quotas = np.array([round(0.3 * ONE), ONE - round(0.3 * ONE)])
    met = [epoch_quotas(quotas, epoch, 0)[0][0] for epoch in range(100)]
    assert 29 <= sum(met) <= 31
    assert all(2 <= sum(met[i : i + 10]) <= 4 for i in range(90))
