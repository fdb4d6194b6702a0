import json
import threading
import time

import numpy as np
import pytest
from colours import chat, colour, patch, swapped, train_clip, write_patches
from making import ROUNDING, column, encoded, part_files, plain_gains, rows, write_folder

import tailwise
from tailwise import TailwiseError, TailwiseWarning
from tailwise.api.summary import summarise
from tailwise.images import framing

NOISE = swapped(3, 12, 21)


@pytest.fixture
def shard(tmp_path):
    return write_patches(tmp_path / "a.tar", range(48), NOISE)


def delta(pool):
    return summarise(pool)["cleaning"]["delta"]


def having(pool, name, value):
    return np.flatnonzero(column(pool, name) == value).tolist()


def test_misfits_are_recaptioned_checked_again_and_else_dropped(tmp_path, cleaning, server):
    odd = {5: {"txt": " "}, 6: {}, 7: {"cls": "1"}}
    server.fault = lambda name: chat("a red square") if name == colour(12) else None
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(48), NOISE | odd), **cleaning)
    assert having(pool, "reason", "recaptioned") == [3, 5, 6, 21]
    assert having(pool, "status", "dropped") == [12]
    assert len(server.asked) == 5
    assert rows(pool, "caption", "original_caption", "new_caption")[3:8] == [
        ("A yellow patch.", "a white square", "A yellow patch."),
        ("a cyan square", "a cyan square", None),
        ("A magenta patch.", "", "A magenta patch."),
        ("A white patch.", None, "A white patch."),
        (None, None, None),
    ]
    score, original, new = rows(pool, "score", "original_score", "new_score")[3]
    assert original < delta(pool) <= score == new
    assert pool.vectors("text")[3].astype(float) @ pool.vectors("pair_image")[3] == pytest.approx(
        new
    )
    assert tailwise.Dataset(pool.plan())[3][1] == "A yellow patch."
    assert np.flatnonzero(pool.plan().rates() == 0).tolist() == [12]


def test_gain_is_against_earlier_accepted_samples_with_their_final_captions(
    shard, cleaning, server
):
    server.fault = lambda name: chat("a red square") if name == colour(12) else None
    pool = tailwise.curate(shard, **cleaning)
    kept = column(pool, "status") == "kept"
    image, text = (plain_gains(pool.vectors(name)[kept]) for name in ("image", "text"))
    assert column(pool, "image_gain")[kept] == pytest.approx(image, abs=ROUNDING)
    assert column(pool, "text_gain")[kept] == pytest.approx(text, abs=ROUNDING)
    assert column(pool, "gain")[kept] == pytest.approx((image + text) / 2, abs=ROUNDING)
    assert np.isnan(column(pool, "gain")[12])


def test_a_clean_pool_is_left_alone(tmp_path, cleaning, server):
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(48)), **cleaning)
    assert set(rows(pool, "status", "reason")) == {("kept", None)}
    assert not server.asked


def test_of_several_captions_those_that_fit_stay(tmp_path, cleaning):
    several = {0: {"json": json.dumps({"captions": ["blue", "a red square", "", "red"]})}}
    pool = tailwise.curate(write_patches(tmp_path / "a.tar", range(48), several), **cleaning)
    assert rows(pool, "caption", "captions", "original_caption", "reason")[0] == (
        "a red square",
        ["a red square", "red"],
        "blue",
        "some captions removed",
    )


def test_each_picture_is_decoded_once_for_both_encoders(shard, cleaning, monkeypatch):
    decoded, decode = [], framing.decode
    monkeypatch.setattr(framing, "decode", lambda d, **o: decoded.append(d) or decode(d, **o))
    tailwise.curate(shard, report=False, **cleaning | {"captioner": "none"})
    assert len(decoded) == len(set(decoded)) == 48


@pytest.mark.parametrize("shared", [False, True])
def test_cleaning_later_gives_the_pool_of_cleaning_at_once(tmp_path, shard, cleaning, shared):
    cleaning["encoder"] = cleaning["pair_encoder" if shared else "encoder"]
    at_once = tailwise.curate(shard, **cleaning)
    later = tailwise.curate(shard, pool=tmp_path / "later", encoder=cleaning["encoder"])
    vectors = part_files(later, "image_vectors")
    assert tailwise.curate(**cleaning | {"pool": later}).table() == at_once.table()
    assert part_files(later, "image_vectors") == vectors
    assert tailwise.Dataset(later.plan("default@1"))[3][1] == "a white square"


def test_growth_cleans_like_before_and_leaves_the_old_rows_be(tmp_path, shard, cleaning, server):
    pool = tailwise.curate(shard, **cleaning)
    fixed = ["caption", "status", "gain", "cluster"]
    before, old_delta, gains = pool.table(fixed), delta(pool), part_files(pool, "gains")
    noisy = write_patches(tmp_path / "b.tar", range(48, 64), swapped(*range(48, 60)))
    tailwise.curate(noisy, pool=pool)
    assert having(pool, "reason", "recaptioned") == [3, 12, 21, *range(48, 60)]
    assert (delta(pool), len(server.asked)) == (old_delta, 15)
    assert pool.table(fixed, slice(48)) == before
    assert part_files(pool, "gains")[:1] == gains
    assert tailwise.curate(pool=pool, clean=True).plan().version == "default@2"


def test_a_new_delta_rebuilds_what_follows_and_loses_no_caption(shard, cleaning, server):
    pool = tailwise.curate(shard, **cleaning)
    first, derived = pool.table(), delta(pool)
    tailwise.curate(pool=pool, delta=-1)
    assert not having(pool, "reason", "recaptioned")
    assert column(pool, "text_gain") == pytest.approx(
        plain_gains(pool.vectors("text")), abs=ROUNDING
    )
    assert delta(tailwise.curate(pool=pool)) == -1
    for version, caption in (1, "A yellow patch."), (2, "a white square"):
        assert tailwise.Dataset(pool.plan(f"default@{version}"))[3][1] == caption
    assert tailwise.curate(pool=pool, delta="auto").table() == first
    assert (delta(pool), len(server.asked)) == (derived, 3)
    assert rows(tailwise.curate(pool=pool, clean=False), "caption")[3] == ("a white square",)


def test_without_a_captioner_misfits_are_dropped(tmp_path, cleaning):
    shard = write_patches(tmp_path / "a.tar", range(48), NOISE | {5: {"txt": ""}})
    summary = summarise(tailwise.curate(shard, **cleaning | {"captioner": "none"}))
    assert summary["reasons"] == {"caption does not fit the picture": 3, "has no caption": 1}
    assert summary["plans"]["default"]["samples"] == summary["kept"] == 44


@pytest.mark.parametrize(
    ("count", "message"),
    [(48, r"would fail \d+% of the pool(.|\n)*shuffled"), (5, "from 5 captions")],
)
def test_where_no_delta_can_be_trusted_the_scores_are_shown(tmp_path, cleaning, count, message):
    shard = write_patches(tmp_path / "a.tar", range(count), swapped(*range(40)))
    with pytest.raises(TailwiseError, match=message) as refusal:
        tailwise.curate(shard, **cleaning)
    assert "own caption" in str(refusal.value)
    assert "--delta" in str(refusal.value)
    pool = tailwise.Pool(cleaning["pool"])
    assert set(column(pool, "status")) == {"pending"}
    tailwise.curate(pool=pool, delta=0.5)
    assert len(having(pool, "reason", "recaptioned")) == min(count, 40)


def test_the_delta_of_a_quick_look_is_not_kept(shard, cleaning):
    assert summarise(tailwise.curate(shard, limit=24, **cleaning))["cleaning"]["derived_from"] == 24
    assert summarise(tailwise.curate(shard, **cleaning))["cleaning"]["derived_from"] == 48


@pytest.mark.filterwarnings("ignore:The plan leaves out 3 samples that are pending")
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((503, "busy, secret-key"), "HTTP 503"),
        ((401, "secret-key is wrong"), "put its key in TAILWISE_CAPTIONER_KEY"),
        ((200, {"choices": []}), "not in the form"),
        (chat(""), "an empty answer"),
        (None, "ReadTimeout"),
    ],
)
def test_a_failing_server_leaves_rows_waiting_and_its_key_unstored(
    shard, cleaning, server, monkeypatch, answer, cause
):
    monkeypatch.setenv("TAILWISE_CAPTIONER_KEY", "secret-key")
    server.fault = lambda name: answer or time.sleep(1)
    with pytest.warns(TailwiseWarning, match=f"3 samples are still waiting.*{cause}") as notes:
        pool = tailwise.curate(shard, **cleaning, captioner_timeout=5 if answer else 0.2)
    assert having(pool, "status", "pending") == [3, 12, 21]
    assert np.flatnonzero(pool.plan().rates() == 0).tolist() == [3, 12, 21]
    clusters = column(pool, "cluster")

    server.fault = lambda name: None
    tailwise.curate(pool=pool, captioner_timeout=30)
    assert having(pool, "reason", "recaptioned") == [3, 12, 21]
    assert pool.plan().rates().all()
    order = [*np.delete(np.arange(48), [3, 12, 21]), 3, 12, 21]
    assert column(pool, "image_gain")[order] == pytest.approx(
        plain_gains(pool.vectors()[order]), abs=ROUNDING
    )
    assert np.array_equal(column(pool, "cluster")[order[:45]], clusters[order[:45]])
    assert server.keys == {"Bearer secret-key"}
    assert not any("secret-key" in str(note.message) for note in notes)
    assert not any(b"secret-key" in f.read_bytes() for f in pool.path.rglob("*") if f.is_file())


@pytest.mark.filterwarnings("ignore:The plan leaves out")
def test_a_server_that_is_down_is_not_asked_about_every_row(tmp_path, cleaning, server):
    server.fault = lambda name: (400, "no such model")
    shard = write_patches(tmp_path / "a.tar", range(200), swapped(*range(190)))
    with pytest.warns(TailwiseWarning, match="190 samples are still waiting.*no such model"):
        tailwise.curate(shard, **cleaning, delta=0.5, captioner_requests=4)
    assert len(server.asked) < 30


def test_requests_run_side_by_side_and_passing_faults_are_retried(shard, cleaning, server):
    together = threading.Barrier(3, timeout=20)

    def fault(name):
        if server.asked.count(name) == 1:
            together.wait()
            return 429, "slow down"
        return None

    server.fault = fault
    assert having(tailwise.curate(shard, **cleaning), "reason", "recaptioned") == [3, 12, 21]
    assert not together.broken


def test_the_time_is_told_after_a_trial_and_before_the_rest(tmp_path, cleaning, server, capsys):
    told = []
    server.fault = lambda name: (
        told.append(capsys.readouterr().err) or time.sleep(0.4 * (len(told) == 1))
    )
    shard = write_patches(tmp_path / "a.tar", range(48), swapped(*range(10)))
    tailwise.curate(shard, **cleaning, delta=0.5, captioner_requests=1)
    assert "10 samples need a new caption. By a trial of 1" in told[1]
    assert "will take about" in told[1]


def test_a_server_with_several_models_needs_one_named(shard, cleaning, server):
    server.models = ["one", "two"]
    with pytest.raises(TailwiseError, match=r"\(one, two\).*--captioner-model"):
        tailwise.curate(shard, **cleaning)
    pool = tailwise.curate(pool=cleaning["pool"], captioner_model="two")
    assert having(pool, "reason", "recaptioned") == [3, 12, 21]


def test_generated_captions_are_replaced_only_on_request(shard, cleaning, server):
    pool = tailwise.curate(shard, **cleaning)
    server.fault = chat
    other = {"pool": pool, "captioner": server.url, "captioner_model": "other"}
    with pytest.warns(TailwiseWarning, match="3 captions from earlier captioners stay"):
        assert rows(tailwise.curate(**other), "caption")[3] == ("A yellow patch.",)
    for _ in range(2):
        assert rows(tailwise.curate(**other, rebuild=True), "caption")[3] == ("Yellow",)
    assert len(server.asked) == 6
    assert column(pool, "text_gain") == pytest.approx(
        plain_gains(pool.vectors("text")), abs=ROUNDING
    )
    assert tailwise.Dataset(pool.plan("default@1"))[3][1] == "A yellow patch."


def test_another_pair_encoder_gets_its_own_delta_and_keeps_the_captions(
    tmp_path, shard, cleaning, server
):
    pool = tailwise.curate(shard, **cleaning, delta=0.5)
    other = train_clip(tmp_path / "other", seed=1)
    with pytest.raises(TailwiseError, match=r"cannot be mixed .* --pair-encoder"):
        tailwise.curate(pool=pool, pair_encoder=other)
    tailwise.curate(pool=pool, pair_encoder=other, rebuild=True)
    assert summarise(pool)["cleaning"]["derived_from"] == 48
    assert (having(pool, "reason", "recaptioned"), len(server.asked)) == ([3, 12, 21], 3)
    assert column(pool, "text_gain") == pytest.approx(
        plain_gains(pool.vectors("text")), abs=ROUNDING
    )


@pytest.mark.parametrize(
    "url", ["http://me:secret@host/v1", "http://host/v1?key=secret", "localhost:8000", "ftp://host"]
)
def test_a_url_with_a_secret_or_no_server_is_refused_before_it_is_stored(shard, cleaning, url):
    with pytest.raises(TailwiseError, match="URL") as refusal:
        tailwise.curate(shard, **cleaning | {"captioner": url})
    assert "secret" not in str(refusal.value)
    assert not cleaning["pool"].exists()


@pytest.mark.parametrize("rule", ["relabel", "drop", "keep"])
def test_labels_are_put_right_by_the_vote_also_in_later_data(tmp_path, clip, rule):
    def folder(name, numbers):
        files = {f"{colour(n + (n % 50 == 7))}/{n}.png": encoded(patch(n), "PNG") for n in numbers}
        return write_folder(tmp_path / name, files)

    options = {"pool": tmp_path / "pool", "encoder": clip, "wrong_labels": rule}
    if rule == "keep":
        with pytest.warns(TailwiseWarning, match="Nothing was cleaned"):
            pool = tailwise.curate(folder("a", range(200)), **options)
        assert not pool.table(["reason"])["reason"].drop_null()
        return
    tailwise.curate(folder("a", range(200)), **options)
    pool = tailwise.curate(folder("b", range(200, 216)), folder("c", [257]), pool=options["pool"])
    dataset = tailwise.Dataset(pool.plan(), target="label")
    for row, (key, status, label, original) in enumerate(
        rows(pool, "key", "status", "label", "original_label")
    ):
        number = int(key.partition("/")[2].removesuffix(".png"))
        assert dataset.classes[original] == key.partition("/")[0]
        assert status == ("dropped" if number % 50 == 7 and rule == "drop" else "kept")
        if status == "kept":
            assert dataset.classes[label] == dataset.classes[dataset[row][1]] == colour(number)
    assert np.nanmedian(column(pool, "entropy_gain")) == 0


def labelled(path, numbers):
    """One label in twenty is wrong."""
    return write_patches(path, numbers, {n: {"cls": str((n + (n % 20 == 7)) % 8)} for n in numbers})


@pytest.mark.filterwarnings("ignore:.* is missing")
def test_rows_that_were_away_at_the_vote_get_theirs_when_they_are_back(tmp_path, clip):
    shards = [labelled(tmp_path / f"{n}.tar", range(n, n + 120)) for n in (0, 120)]
    pool = tailwise.curate(shards, pool=tmp_path / "pool", encoder=clip, pair_encoder=clip)
    shards[1].rename(tmp_path / "away")
    tailwise.curate(pool=pool, clean=True)
    (tmp_path / "away").rename(shards[1])
    assert having(tailwise.curate(pool=pool), "reason", "relabelled") == list(range(7, 240, 20))


def test_no_plan_is_made_from_duplicates_of_a_sample_since_dropped(tmp_path, clip):
    shard = write_patches(tmp_path / "a.tar", range(64), swapped(0))
    options = {"duplicates": "drop", "duplicate_cosine": 0.8}
    pool = tailwise.curate(shard, pool=tmp_path / "pool", encoder=clip, **options)
    tailwise.clean(pool, pair_encoder=clip, captioner="none", delta=0.5)
    with pytest.raises(TailwiseError, match="Run `tailwise score`"):
        tailwise.make_plan(pool)
    assert having(tailwise.curate(pool=pool), "status", "kept") == list(range(1, 9))


@pytest.mark.filterwarnings("ignore:The 6 captions from earlier")
def test_a_rebuild_follows_the_servers_model_and_loses_nothing_if_it_fails(shard, cleaning, server):
    pool = tailwise.curate(shard, **cleaning)
    server.models, server.fault = ["better"], lambda name: (404, "not loaded")
    with pytest.warns(TailwiseWarning, match="3 samples are still waiting"):
        tailwise.clean(pool, captioner=server.url, rebuild=True)
    assert rows(pool, "caption")[3] == ("A yellow patch.",)
    server.fault = chat
    assert rows(tailwise.clean(pool, captioner=server.url, rebuild=True), "caption")[3] == (
        "Yellow",
    )
    assert not having(tailwise.clean(pool, captioner="none"), "status", "dropped")
    tailwise.clean(pool, captioner="none", rebuild=True)
    assert having(pool, "status", "dropped") == [3, 12, 21]


def test_a_run_stopped_while_it_indexes_keeps_all_its_options(shard, cleaning, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr("tailwise.steps.add.index", stop)
        with pytest.raises(KeyboardInterrupt):
            tailwise.curate(shard, **cleaning)
    pool = tailwise.curate(shard, pool=cleaning["pool"])
    assert summarise(pool)["vectors"]["encoder"] == cleaning["encoder"]
    assert having(pool, "reason", "recaptioned") == [3, 12, 21]
