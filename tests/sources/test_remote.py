import gzip
import json

import buckets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from making import picture, pictures, rows, run, uploaded, write_folder, write_shard

import tailwise
from tailwise import TailwiseError, TailwiseWarning, remote
from tailwise.remote import Remote

COLUMNS = ("key", "captions", "label_name", "status", "reason")


@pytest.fixture
def shards(tmp_path):
    for n in range(3):
        write_shard(tmp_path / f"shards/{n:05}.tar", range(20 * n, 20 * n + 20))
    return tmp_path / "shards"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE", 0.2)


def contents(prefix):
    remote.forget()
    return {
        n: Remote(f"{prefix}/{n}").read(0, size) for n, (size, _) in Remote(prefix).files().items()
    }


def test_curating_and_feeding_go_through_dropped_connections(
    tmp_path, shards, bucket, link, encoder
):
    local = tailwise.curate(shards, pool=tmp_path / "local", encoder=encoder, order="shards")
    uploaded(shards, bucket)
    link.break_every = 3
    pool = tailwise.curate(bucket + "/{00000..00002}.tar", pool=tmp_path / "pool", encoder=encoder)
    assert pool.table().drop_columns("source").equals(local.table().drop_columns("source"))
    assert np.array_equal(pool.vectors(), local.vectors())
    assert pool.plan().settings.order == "shards"
    before = link.broken
    ours, theirs = (tailwise.Loader(own.plan(), 5, 16, workers=2) for own in (pool, local))
    for _ in range(2):
        for got, wanted in zip(ours, theirs, strict=True):
            assert got.captions == wanted.captions
            assert got.images.equal(wanted.images)
    assert 0 < before < link.broken
    assert not ours.replaced
    stored = b"".join(file.read_bytes() for file in pool.path.rglob("*") if file.is_file())
    assert buckets.SECRET.encode() not in stored


@pytest.mark.filterwarnings("ignore::tailwise.TailwiseWarning")
@pytest.mark.parametrize(
    "name",
    ["shards", "shards/", "shards/*1.tar", "a.tgz", "classes", "list/t.csv", "inside.parquet"],
)
def test_each_kind_of_source_reads_as_it_does_from_a_disk(tmp_path, bucket, name):
    files = {f"classes/{c}/{n} #?.jpg": picture(n) for n, c in enumerate(["a", "a-b", "a", "b"])}
    files |= {"classes/a/0 #?.txt": "zero", "classes/b/empty.jpg": b"", "classes/.x/1.jpg": b"1"}
    files |= {
        "list/t.csv": "filepath,caption\nin/1.jpg,one\nin/2.jpg,lost\n",
        "list/in/1.jpg": picture(1),
    }
    shard = write_shard(tmp_path / "own/shards/00001.tar", range(5))
    root = write_folder(tmp_path / "own", files | {"a.tgz": gzip.compress(shard.read_bytes())})
    failed = {"key": ["9"], "status": ["failed_to_download"]}
    pq.write_table(pa.table(failed), root / "shards/00001.parquet")
    pq.write_table(pa.table({"image": [picture(3)], "text": ["three"]}), root / "inside.parquet")
    local = tailwise.add(f"{root}/{name}", pool=tmp_path / "local")
    pool = tailwise.add(f"{uploaded(root, bucket)}/{name}", pool=tmp_path / "pool")
    assert rows(pool, *COLUMNS) == rows(local, *COLUMNS)
    assert pictures(pool) == pictures(local)
    assert any(pictures(pool))


def test_neighbours_are_read_together_and_known_shards_not_again(
    tmp_path, shards, bucket, link, encoder
):
    pool = tailwise.add(uploaded(shards, bucket), pool=tmp_path / "pool")
    link.requests = 0
    tailwise.embed(pool, encoder=encoder)
    assert link.requests == 3
    link.received = 0
    tailwise.add(bucket, pool=pool)
    assert link.received < (shards / "00000.tar").stat().st_size / 4


def test_changed_and_deleted_objects_are_noticed(tmp_path, shards, bucket):
    pool = tailwise.add(uploaded(shards, bucket), pool=tmp_path / "pool")
    Remote(f"{bucket}/00000.tar").upload(write_shard(tmp_path / "short.tar", [100]))
    Remote(f"{bucket}/00001.tar").delete()
    changed, deleted = tailwise.verify(pool)["problems"]
    assert "20 of 20 pictures fail" in changed
    assert "has changed since" in changed
    assert "00001.tar cannot be read: No such file" in deleted
    with pytest.warns(TailwiseWarning, match="has changed|is missing"):
        tailwise.add(bucket, pool=pool)
    assert [status for (status,) in rows(pool, "status")] == ["dropped"] * 40 + ["kept"] * 21


def test_an_outage_stops_the_work_and_drops_or_replaces_nothing(
    tmp_path, shards, bucket, link, encoder, impatient
):
    pool = tailwise.curate(uploaded(shards, bucket), pool=tmp_path / "pool", encoder=encoder)
    before, link.break_every = pool.table(), 1
    with pytest.raises(TailwiseError, match="cannot be reached"):
        tailwise.curate(pool=pool)
    with pytest.raises(TailwiseError, match="cannot be reached"):
        next(iter(loader := tailwise.Loader(pool.plan(), 5, 16, workers=0)))
    with pytest.warns(TailwiseWarning, match="The report lacks pictures"):
        tailwise.report(pool)
    assert pool.table().equals(before)
    assert not loader.replaced


def test_a_pool_follows_its_shards_into_a_bucket(tmp_path, shards, bucket, encoder):
    pool = tailwise.curate(shards, pool=tmp_path / "pool", encoder=encoder)
    wanted = pictures(pool)
    assert tailwise.relocate(shards, uploaded(shards, bucket), pool)["sources"] == 3
    assert pictures(pool) == wanted
    with pytest.warns(TailwiseWarning, match="a request to object storage for each picture"):
        tailwise.Loader(pool.plan(), 5)
    assert tailwise.make_plan(pool).settings.order == "shards"
    assert tailwise.withdraw(pool, source=f"{bucket}/00001.tar")["withdrawn"] == 20


def test_exports_reach_a_bucket_as_they_do_a_disk(tmp_path, pool, bucket, link):
    link.break_every = 7
    for place in tmp_path / "out", bucket:
        tailwise.export(pool.plan(), "webdataset", f"{place}/w", shard_size=3, epochs="0-1")
        tailwise.export(pool.plan(), "webdataset", f"{place}/w", shard_size=8, overwrite=True)
        done = tailwise.export(pool.plan(), "parquet", f"{place}/p.parquet")
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert contents(bucket) == {str(f.relative_to(tmp_path / "out")): f.read_bytes() for f in files}
    assert done["bytes"] == (tmp_path / "out/p.parquet").stat().st_size
    for out, message in (f"{bucket}/w", "--overwrite"), (bucket, "no part of an export"):
        with pytest.raises(TailwiseError, match=message):
            tailwise.export(pool.plan(), "webdataset", out)


def test_a_stopped_export_is_marked_and_may_be_run_again(tmp_path, pool, bucket):
    (tmp_path / "a.tar").rename(tmp_path / "away.tar")
    with pytest.raises(TailwiseError, match="cannot be read"):
        tailwise.export(pool.plan(), "webdataset", bucket)
    assert list(contents(bucket)) == ["unfinished"]
    (tmp_path / "away.tar").rename(tmp_path / "a.tar")
    tailwise.export(pool.plan(), "webdataset", bucket)
    assert json.loads(contents(bucket)["tailwise.json"])["plan"] == "default@1"
    assert "unfinished" not in contents(bucket)


def test_an_export_never_goes_over_a_source(tmp_path, shards, bucket, encoder):
    plan = tailwise.curate(uploaded(shards, bucket), pool=tmp_path / "pool", encoder=encoder).plan()
    for format, out in ("webdataset", bucket), ("parquet", f"{bucket}/00000.tar"):
        with pytest.raises(TailwiseError, match="into or over the source"):
            tailwise.export(plan, format, out, overwrite=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s3://data/none.tar"], "Nothing is found at 's3://data/none.tar'"),
        (["s3://no-bucket/a.tar"], "Nothing is found"),
        (["s3://me:hunter2@data/a.tar"], "password"),
        (["https://127.0.0.1/a.tar?token=hunter2"], "Download or mount"),
        (["--embeddings", "s3://data/v.npy"], "takes local files"),
        (["a.tar", "--pool", "s3://data/pool"], "A pool cannot lie in object storage"),
    ],
)
def test_a_wrong_url_gets_one_message_without_its_secret(tmp_path, link, arguments, message):
    write_shard(tmp_path / "a.tar", [1])
    done = run("curate", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr
    assert "hunter2" not in done.stderr


def test_wrong_credentials_are_not_taken_for_missing_shards(tmp_path, shards, bucket, monkeypatch):
    pool = tailwise.add(uploaded(shards, bucket), pool=tmp_path / "pool")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(TailwiseError, match=r"cannot be reached.*credentials"):
        tailwise.add(bucket, pool=pool)
