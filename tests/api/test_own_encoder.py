import numpy as np
import pytest
import torch
from colours import patch, write_patches
from making import rows, run, unit, write_tar

import tailwise
from tailwise import TailwiseError


class Thumbnail:
    def __init__(self, seed=0):
        self.mixing = np.random.default_rng(seed).normal(size=(48, 16))

    def encode(self, pictures):
        pixels = np.stack([np.ravel(picture.resize((4, 4))) for picture in pictures])
        return (pixels - 128.0) @ self.mixing


@pytest.fixture
def pool(tmp_path):
    source = write_patches(tmp_path / "a.tar", range(40))
    return tailwise.curate(source, pool=tmp_path / "pool", encoder=Thumbnail())


def expected(numbers, seed=0):
    return pytest.approx(unit(Thumbnail(seed).encode(list(map(patch, numbers)))), abs=1e-3)


def test_an_object_embeds_sources_evaluation_sets_and_streams(tmp_path, pool, clip):
    more, held_out = (write_patches(tmp_path / f"{n}.tar", [n]) for n in (40, 5))
    options = {"exclude": held_out, "duplicate_cosine": 0.9999, "pair_encoder": clip}
    tailwise.curate(more, pool=pool, encoder=Thumbnail(), **options)
    with tailwise.Stream(pool, encoder=Thumbnail()) as stream:
        assert stream.push(patch(41), "a lime square").score > 0.5
    assert np.asarray(pool.vectors()) == expected(range(42))
    assert [n for n, (status,) in enumerate(rows(pool, "status")) if status != "kept"] == [5]


def test_the_command_needs_the_object_only_for_new_pictures(tmp_path, pool):
    done = run("curate", "--pool", pool.path, "--fraction", "0.25")
    assert "Thumbnail (a Python object), 16 wide" in done.stdout, done.stderr
    done = run("curate", write_patches(tmp_path / "b.tar", [40]), "--pool", pool.path)
    assert "Give that object again" in done.stderr


def test_the_same_class_with_other_weights_replaces_the_vectors_only_on_request(pool):
    with pytest.raises(TailwiseError, match="cannot be mixed"):
        tailwise.embed(pool, encoder=Thumbnail(1))
    tailwise.curate(pool=pool, encoder=Thumbnail(1), rebuild=True)
    assert np.asarray(pool.vectors()) == expected(range(40), seed=1)


def test_a_picture_without_a_sound_vector_is_dropped_with_the_reason(tmp_path):
    class Failing(Thumbnail):
        def encode(self, pictures):
            sound = [[1 if picture.width > 32 else np.nan] for picture in pictures]
            return torch.tensor(super().encode(pictures) * sound).bfloat16()

    sources = (
        write_patches(tmp_path / "a.tar", [0]),
        write_tar(tmp_path / "b.tar", [("1.jpg", "x")]),
    )
    pool = tailwise.embed(tailwise.add(sources, pool=tmp_path / "pool"), encoder=Failing())
    reasons = [("the encoder gives it a vector of zeros or NaN",), ("not a picture",)]
    assert rows(pool, "reason") == reasons


class InTraining(Thumbnail):
    def encode(self, pictures):
        return torch.nn.BatchNorm1d(16)(torch.tensor(super().encode(pictures)).float())


class OneNumber:
    def encode(self, pictures):
        return [1] * len(pictures)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (len, "an object with a method"),
        (Thumbnail, "an object with a method"),
        (InTraining(), "eval"),
        (OneNumber(), r"of shape \(4,\)"),
    ],
)
def test_an_object_that_is_no_encoder_is_refused_and_the_vectors_stay(pool, encoder, message):
    with pytest.raises(TailwiseError, match=message):
        tailwise.curate(pool=pool, encoder=encoder, rebuild=True)
    assert np.asarray(tailwise.curate(pool=pool).vectors()) == expected(range(40))
