import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import (
    blobs,
    column,
    picture,
    rows,
    uid,
    unit,
    write_folder,
    write_scored_shard,
    write_shard,
    write_tar,
)

import tailwise
from tailwise import TailwiseError, TailwiseWarning

# As CLIP's are: the groups share one direction.
VECTORS, GROUPS = blobs([40] * 5, 64, spread=0.03)
VECTORS = unit(VECTORS + 1.5 * unit(np.ones(64)))
TURNED = VECTORS @ np.linalg.qr(np.random.default_rng(1).normal(size=(64, 64)))[0]


def clip_retrieval(folder, parts, vectors=VECTORS, name=str, texts=None):
    for part, numbers in parts.items():
        for kind, values in ("img_emb", vectors), ("text_emb", texts), ("metadata", None):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            if values is not None:
                np.save(folder / kind / f"{kind}_{part}.npy", 3 * values[numbers].astype("e"))
        names = {"image_path": list(map(name, numbers)), "caption": [f"c{n}" for n in numbers]}
        pq.write_table(pa.table(names), folder / f"metadata/metadata_{part}.parquet")
    return folder


def curate(tmp_path, *sources, **options):
    return tailwise.curate(*sources, pool=tmp_path / "pool", **options)


def assert_vectors(pool, expected, which=slice(None)):
    assert np.abs(pool.vectors()[which] - expected).max() < 0.001


def test_vectors_in_another_order_are_joined_by_key_and_the_missing_come_later(tmp_path):
    order = np.random.default_rng(0).permutation(200)
    folder = clip_retrieval(tmp_path / "emb", {2: order[:90], 10: order[90:180]})
    with pytest.warns(TailwiseWarning, match="20 samples are dropped.*has no vector"):
        pool = curate(tmp_path, write_shard(tmp_path / "a.tar", range(200)), embeddings=folder)
    assert_vectors(pool, VECTORS[order[:180]], order[:180])
    assert set(np.flatnonzero(column(pool, "status") == "dropped")) == set(order[180:])
    clip_retrieval(folder, {11: order[180:]})
    assert_vectors(curate(tmp_path), VECTORS)
    assert (
        len(set(zip(column(pool, "cluster"), GROUPS, strict=True)))
        == len(set(column(pool, "cluster")))
        >= 5
    )
    assert len(next(iter(tailwise.Loader(pool.plan(), 100, 8, workers=0))).rows) == 100


@pytest.mark.parametrize(
    "name", ["/old/machine/photos/c{0}/{1}.jpg", "c{0}\\{1}", "{2}/c{0}/{1}.jpg"]
)
def test_paths_that_began_elsewhere_still_find_their_pictures(tmp_path, name):
    photos = write_folder(
        tmp_path / "photos", {f"c{n % 2}/{n // 2}.jpg": picture(n) for n in range(20)}
    )
    folder = clip_retrieval(
        tmp_path / "emb", {0: range(20)}, name=lambda n: name.format(n % 2, n // 2, photos)
    )
    assert_vectors(
        curate(tmp_path, photos, embeddings=folder), VECTORS[[*range(0, 20, 2), *range(1, 20, 2)]]
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_datacomp_is_joined_by_uid_from_the_array_that_is_named(tmp_path, save):
    save(tmp_path / "x.npz", b32_img=TURNED, l14_img=VECTORS[::-1], l14_txt=TURNED[::-1])
    pq.write_table(pa.table({"uid": list(map(uid, range(200)))[::-1]}), tmp_path / "x.parquet")
    source = write_scored_shard(tmp_path / "a.tar", range(50))
    with pytest.raises(TailwiseError, match=r"b32_img, l14_img, l14_txt.*--embeddings-array"):
        curate(tmp_path, source, embeddings=tmp_path / "x.npz")
    with pytest.warns(TailwiseWarning, match="150 of the 200 given vectors belong to no"):
        curate(tmp_path, source, embeddings=tmp_path / "x.npz", embeddings_array="l14_img")
    pool = curate(tmp_path, write_scored_shard(tmp_path / "b.tar", range(50, 80)))
    assert_vectors(pool, VECTORS[:80])
    assert np.allclose(column(pool, "score"), np.sum(VECTORS * TURNED, 1)[:80], atol=1e-4)


def test_vectors_and_metadata_alone_are_cleaned_planned_and_exported(tmp_path):
    texts = np.where(np.arange(200)[:, None] < 5, TURNED, VECTORS)
    folder = clip_retrieval(tmp_path / "emb", {10: range(100, 200), 2: range(100)}, texts=texts)
    with pytest.raises(TailwiseError, match="Give --captioner none"):
        curate(tmp_path, embeddings=folder, delta=0.8)
    pool = curate(tmp_path, captioner="none", method="combined")
    assert rows(pool, "key", "caption") == [(str(n), f"c{n}") for n in range(200)]
    assert (column(pool, "status") == "dropped").tolist() == [n < 5 for n in range(200)]
    assert not np.isnan(column(pool, "text_gain")[5:]).any()
    assert tailwise.export(pool.plan(), "parquet", tmp_path / "out.parquet")["samples"] == 200
    assert not tailwise.verify(pool)["problems"]
    with pytest.raises(TailwiseError, match="needs pictures"):
        tailwise.Loader(pool.plan(), 4)


def test_a_plain_array_needs_no_model_and_no_source(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(VECTORS[:150], np.float64) * 1e30)
    np.save(tmp_path / "b.npy", VECTORS[150:])
    script = "import sys, tailwise; tailwise.curate(embeddings='a.npy'); print(*sys.modules)"
    assert (
        b"transformers"
        not in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()
    )
    assert_vectors(curate(tmp_path, embeddings=tmp_path / "b.npy"), VECTORS)


def test_a_join_by_position_takes_equal_lengths_and_names_vectors_with_no_direction(tmp_path):
    vectors, source = VECTORS[:30].copy(), write_shard(tmp_path / "a.tar", range(30))
    vectors[1, 0], vectors[2, 5], vectors[3] = np.nan, -np.inf, 0
    np.save(tmp_path / "v.npy", vectors[:29])
    with pytest.raises(TailwiseError, match="29 vectors would be joined by position to 30"):
        curate(tmp_path, source, embeddings=tmp_path / "v.npy")
    np.save(tmp_path / "v.npy", vectors)
    with pytest.warns(TailwiseWarning, match="1 sample is dropped|joined by position: 0, 1, 2"):
        pool = curate(tmp_path, embeddings=tmp_path / "v.npy")
    faults = [f"its vector {fault}" for fault in ("holds a NaN", "is infinite", "is zero")]
    assert column(pool, "reason").tolist() == [None, *faults, *[None] * 26]
    assert np.isfinite(column(pool, "gain")[4:]).all()


def test_vectors_of_the_same_width_from_another_model_or_size_are_refused(tmp_path, make_encoder):
    old = clip_retrieval(tmp_path / "old", {0: range(100)})
    pool = curate(tmp_path, write_shard(tmp_path / "a.tar", range(100)), embeddings=old)
    tailwise.add(write_shard(tmp_path / "b.tar", range(100, 200)), pool=pool)
    blurred = unit(VECTORS + 0.3 * TURNED)
    for vectors, numbers, sign in (
        (TURNED, range(100, 200), "chance"),
        (blurred, range(200), "same pictures"),
    ):
        with pytest.raises(TailwiseError, match=f"another model or resolution.*{sign}"):
            curate(tmp_path, embeddings=clip_retrieval(tmp_path / "new", {0: numbers}, vectors))
    with pytest.raises(TailwiseError, match="cannot be mixed"):
        curate(tmp_path, encoder=make_encoder(0))
    with pytest.raises(TailwiseError, match="None of the 100 vectors"):
        curate(tmp_path)
    assert_vectors(
        curate(tmp_path, embeddings=clip_retrieval(tmp_path / "good", {0: range(100, 200)})),
        VECTORS,
    )
    assert_vectors(curate(tmp_path, embeddings=tmp_path / "new", rebuild=True), blurred)
    assert curate(tmp_path, encoder=make_encoder(0), rebuild=True).vectors().shape == (200, 32)


def test_two_downloads_with_the_same_keys_never_share_vectors(tmp_path):
    shards, folders = [], []
    for first in 0, 100:
        members = [(f"{n}.jpg", picture(first + n)) for n in range(100)]
        shards.append(write_tar(tmp_path / f"{first}.tar", members))
        folders.append(clip_retrieval(tmp_path / f"{first}", {0: range(100)}, VECTORS[first:]))
    with pytest.raises(TailwiseError, match="belong to several pictures"):
        tailwise.curate(shards, pool=tmp_path / "both", embeddings=folders[0])
    with pytest.raises(TailwiseError, match="belong to several pictures"):
        tailwise.curate(shards[0], pool=tmp_path / "one", embeddings=f"{folders[0]}::{folders[1]}")
    curate(tmp_path, shards[0], embeddings=folders[0])
    with pytest.warns(TailwiseWarning, match="100 samples are dropped"):
        curate(tmp_path, shards[1])
    assert_vectors(curate(tmp_path, embeddings=folders[1]), VECTORS)


@pytest.mark.filterwarnings("ignore:.*(are dropped|1 sample is dropped|has changed|belong to no)")
def test_a_repacked_download_keeps_to_its_own_vectors_and_a_gap_holds_up_no_other(tmp_path):
    members = [[(f"{n}.jpg", picture(first + n)) for n in range(50)] for first in (0, 100)]
    first = clip_retrieval(tmp_path / "first", {0: range(49)})
    curate(tmp_path, write_tar(tmp_path / "a.tar", members[0]), embeddings=first)
    second = clip_retrieval(tmp_path / "second", {0: range(50)}, VECTORS[100:])
    pool = curate(tmp_path, write_tar(tmp_path / "b.tar", members[1]), embeddings=second)
    assert_vectors(pool, [np.zeros(64), *VECTORS[100:150]], slice(49, 100))
    curate(tmp_path, write_tar(tmp_path / "a.tar", members[0][::-1]))
    assert not pool.vectors()[100:].any()
    assert_vectors(curate(tmp_path, embeddings=first), VECTORS[48::-1], slice(101, None))


@pytest.mark.filterwarnings("ignore:.*joined by position")
def test_a_join_by_position_follows_the_shards_names_or_refuses_a_doubtful_order(tmp_path):
    (tmp_path / "v").mkdir()
    for n in range(12):
        write_shard(tmp_path / f"s/{n}.tar", [n])
        np.save(tmp_path / f"v/{n}.npy", VECTORS[n : n + 1])
    pool = curate(tmp_path, tmp_path / "s", embeddings=tmp_path / "v")
    assert_vectors(pool, VECTORS[column(pool, "key").astype(int)])
    np.save(tmp_path / "all.npy", VECTORS[:12])
    tailwise.add(
        source := write_shard(tmp_path / "a.tar", range(12)), pool=tmp_path / "quick", limit=5
    )
    for sources, place in (tmp_path / "s", "unpadded"), (source, "quick"):
        with pytest.raises(TailwiseError, match="order is in doubt"):
            tailwise.curate(sources, pool=tmp_path / place, embeddings=tmp_path / "all.npy")
