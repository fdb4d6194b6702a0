import numpy as np
import pytest
from making import blobs, unit

from tailwise.vectors.matching import match
from tailwise.vectors.rows import UnitRows


def near(axis, other, cosine):
    return cosine * np.eye(16)[axis] + (1 - cosine**2) ** 0.5 * np.eye(16)[other]


def test_a_worn_copy_matches_a_lone_picture_and_a_look_alike_does_not_match_a_crowd():
    held_out = UnitRows(np.array([near(0, 9, 1), near(1, 9, 1), near(1, 2, 0.9), near(1, 3, 0.9)]))
    rows = np.float32([near(0, 8, 0.87), near(0, 8, 0.8), near(1, 8, 0.92), near(1, 8, 0.96)])
    found, matched = match(rows, held_out, np.arange(4), 0.95)
    assert found.ids.ravel().tolist() == [0, 0, 1, 1]
    assert matched.tolist() == [True, False, False, True]


@pytest.mark.parametrize("copies", [2, 3, 20])
def test_a_set_that_repeats_its_pictures_gives_the_same_matches(copies):
    pictures = blobs([6] * 20 + [1] * 40, spread=0.04)[0]
    noise = np.random.default_rng(1).normal(size=pictures.shape)
    worn = unit(pictures + 0.07 * noise)
    once = match(worn, UnitRows(pictures), np.arange(160), 0.95)[1]
    repeated = UnitRows(np.repeat(pictures, copies, 0))
    assert 40 < once.sum() < 160
    assert np.array_equal(match(worn, repeated, np.arange(160 * copies), 0.95)[1], once)
