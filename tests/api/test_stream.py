import numpy as np
import pytest
from colours import colour, patch, swapped, write_patches
from making import column, encoded, picture, plain_gains, rows

import tailwise
from tailwise import TailwiseError
from tailwise.api import stream as streaming
from tailwise.api.summary import summarise


def test_each_push_gets_its_verdict_and_gain(tmp_path, cleaning):
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(48), swapped(3)), **cleaning)
    with tailwise.Stream(pool) as stream:
        good = stream.push(patch(48), "a red square")
        noisy, broken, copy = stream.push_many(
            [(patch(49), "a blue square"), {"image": b"<html>", "key": "x"}, (patch(48), "red")]
        )
    assert (good.row, good.key, good.status, good.reason) == (48, "48", "kept", None)
    assert (noisy.reason, noisy.caption) == ("recaptioned", "A lime patch.")
    assert (broken.status, broken.reason, broken.gain) == ("dropped", "not a picture", None)
    assert copy.duplicate_of == good.duplicate_of is not None
    kept = column(pool, "status") == "kept"
    expected = np.mean([plain_gains(pool.vectors(name)[kept]) for name in ("image", "text")], 0)
    assert [good.gain, noisy.gain, copy.gain] == pytest.approx(expected[-3:], abs=1e-5)


def test_pushed_pictures_reach_training_also_after_the_pool_has_moved(tmp_path, encoder):
    (tmp_path / "0.png").write_bytes(encoded(patch(0), "PNG"))
    for first in True, False:
        with tailwise.Stream(tmp_path / "pool", **{"encoder": encoder} if first else {}) as stream:
            stream.push(tmp_path / "0.png", label="cat", key="k")
            stream.push_many((picture(n + 9 * first), None, "dog") for n in range(5))
    pool = tailwise.curate(pool=(tmp_path / "pool").rename(tmp_path / "moved"), clusters=3)
    assert rows(pool, "key", "occurrence", "label_name")[5:7] == [("5", 0, "dog"), ("k", 1, "cat")]
    assert column(pool, "gain") == pytest.approx(plain_gains(pool.vectors()), abs=1e-5)
    assert tailwise.Dataset(pool.plan(), target="label")[6] == (patch(0), 0)


def test_a_new_stream_waits_until_it_can_derive_its_delta(cleaning, monkeypatch):
    monkeypatch.setattr(streaming, "CAPTIONS_FOR_DELTA", 40)
    samples = [(patch(n), f"a {colour(n + 3 * (n == 1))} square") for n in range(40)]
    with tailwise.Stream(**cleaning) as stream:
        assert {verdict.status for verdict in stream.push_many(samples[:39])} == {"pending"}
        assert stream.push(*samples[39]).status == "kept"
    pool = tailwise.Pool(cleaning["pool"])
    assert rows(pool, "reason")[:3] == [(None,), ("recaptioned",), (None,)]
    assert not np.isnan(column(pool, "gain")).any()


@pytest.mark.parametrize("sample", [(7,), (b"", 7), {"picture": b""}, b"bytes", (b"", "a", 1.5)])
def test_a_wrong_sample_is_refused_with_its_whole_batch(pool, sample):
    with tailwise.Stream(pool) as stream:
        with pytest.raises(TailwiseError, match="Nothing of this batch was added"):
            stream.push_many([(picture(0),), sample])
        assert stream.push(picture(0)).row == 40
    with pytest.raises(TailwiseError, match="closed"):
        stream.push(picture(0))


def test_options_take_effect_once_as_the_stream_opens(tmp_path, cleaning, make_encoder):
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(48)), **cleaning, delta=0.5)
    with pytest.raises(TailwiseError, match="cannot be mixed"):
        tailwise.Stream(pool, encoder=make_encoder(1))
    with tailwise.Stream(pool, delta="auto") as stream:
        assert [stream.push(patch(n), colour(n)).status for n in (50, 51)] == ["kept"] * 2
    assert summarise(pool)["cleaning"]["derived_from"] == 48
