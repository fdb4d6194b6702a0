import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailwise.plans.quotas import ONE, expected_quotas
from tailwise.plans.traits import Scored, Traits

NONE = np.empty(0, int)


def rates(sizes, total, variety=1, cohesion=1, alpha=0.2, cap=1):
    sizes = np.array(sizes)
    traits = Traits(*(np.ones(len(sizes)) * trait for trait in (variety, cohesion)))
    return expected_quotas(sizes, alpha, total, cap, traits) / ONE / sizes


def test_variety_is_the_square_of_a_cluster_s_mean_gain_over_the_usual():
    clusters = np.array([0, 1, 2, 3, 3, 3, 4, 5, -1])
    gains = np.array([0.4, 0.4, 0.9, 0.1, 0.3, np.nan, 0, np.nan, 9])
    parts = [Scored(clusters[some], gains[some], NONE, NONE) for some in (slice(4), slice(4, 9))]
    assert Traits.of(parts, 7).variety == pytest.approx([1, 1, 1, 0.25, 0.01, 1, 1])
    assert Traits.of([Scored(clusters, 0 * gains, NONE, NONE)], 6).variety.tolist() == [1] * 6


def test_cohesion_is_the_square_of_the_share_of_neighbours_that_are_inside():
    links = [(0, 0)] * 5 + [(0, -1), (-1, 0), (-1, -1)] + [(1, 0)] * 4 + [(2, 2)] + [(2, 1)] * 15
    parts = [Scored(NONE, np.empty(0), *np.transpose(some)) for some in (links[:10], links[10:])]
    assert Traits.of(parts, 4).cohesion == pytest.approx([1, 0.5**2, 0.25**2, 1])


@pytest.mark.parametrize(("alpha", "ratio"), [(0, 0.25), (0.5, 0.5), (1, 1), (2, 1)])
def test_variety_counts_less_as_alpha_rises(alpha, ratio):
    plain, copies = rates([100, 100], 20, variety=[1, 0.25], alpha=alpha)
    assert copies / plain == pytest.approx(ratio, abs=1e-4)


def test_a_loose_cluster_loses_its_boost_and_no_more():
    sizes, cohesion = [800, 100, 50, 50], [1, 1, 1, 0.01]
    before, after = rates(sizes, 100), rates(sizes, 100, cohesion=cohesion)
    assert before[3] == pytest.approx(before[2])
    assert after[3] == pytest.approx(0.1)
    assert all(after[:3] > before[:3])
    assert rates(sizes, 100, cohesion=cohesion[::-1]) == pytest.approx(before, abs=1e-6)
    partly = rates(sizes, 100, cohesion=[1, 1, 1, 0.5])
    assert partly[3] / partly[2] == pytest.approx(0.5**0.8)


@given(
    st.lists(st.tuples(st.integers(1, 10**6), st.floats(0.01, 1), st.floats(1e-12, 1)), min_size=1),
    st.floats(0, 1),
    st.floats(0, 1),
    st.integers(1, 4),
)
def test_quotas_fill_the_epoch_between_their_floors_and_caps(clusters, alpha, share, cap):
    sizes, variety, cohesion = map(np.array, zip(*clusters, strict=True))
    total = max(1, round(share * cap * sizes.sum()))
    before, after = (rates(sizes, total, variety, c, alpha, cap) for c in (1, cohesion))
    assert after @ sizes == pytest.approx(total, rel=1e-12)
    assert all(after <= cap)
    assert all(after >= np.minimum(before, total / sizes.sum()) - 1e-5)
