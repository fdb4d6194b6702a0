"""Each HTTP request to object storage is tried again by itself, with patience of its own."""

import time
from collections import Counter

import pytest
import s3fs

from tailwise import remote
from tailwise.remote import Remote, StorageError

PATIENCE = 0.3
PART_BYTES = 5 * 2**20  # the least that S3 allows


@pytest.fixture
def six_objects(tmp_path, bucket, link):
    (tmp_path / "one").write_bytes(b"1")
    for n in range(6):
        Remote(f"{bucket}/{n}.jpg").upload(tmp_path / "one")
    link.asked.clear()
    return Remote(bucket)


@pytest.fixture(autouse=True)
def small_scale(six_objects, monkeypatch):
    """Pages of two keys and small parts stand in for millions of keys and gigabytes.

    The objects are uploaded first and with full patience, since the server may still be starting.
    """
    monkeypatch.setattr(remote, "PATIENCE", PATIENCE)
    monkeypatch.setattr(s3fs.core, "calculate_chunksize", lambda *_, **__: PART_BYTES)
    pages = s3fs.S3FileSystem._list_pages
    monkeypatch.setattr(
        s3fs.S3FileSystem, "_list_pages", lambda *given, **more: pages(*given, **more, MaxKeys=2)
    )


def busy_once(link, marker, delay):
    """Each request with `marker` in its first line gets one 503, after `delay` seconds."""

    def is_busy(line):
        first_try = marker in line and link.asked.count(line) == 1
        time.sleep(delay * first_try)
        return first_try

    link.is_busy = is_busy


@pytest.mark.parametrize("delay", [0, 1.5 * PATIENCE])
def test_a_listing_repeats_only_the_pages_that_failed(six_objects, link, delay):
    busy_once(link, "continuation-token", delay)
    assert list(six_objects.files()) == [f"{n}.jpg" for n in range(6)]
    assert list(Counter(link.asked).values()) == [1, 2, 2]


def test_a_listing_ends_though_every_other_reply_breaks_off(six_objects, link):
    link.break_every = 2
    assert len((six_objects / "*.jpg").glob()) == 6


def test_a_slow_upload_repeats_only_the_part_that_failed(tmp_path, bucket, link):
    data = b"a" * PART_BYTES + b"b" * PART_BYTES + b"c"
    (tmp_path / "large").write_bytes(data)
    busy_once(link, "partNumber=2", 1.5 * PATIENCE)
    (target := Remote(f"{bucket}/large")).upload(tmp_path / "large")
    assert sorted(Counter(line for line in link.asked if "partNumber" in line).values()) == [
        1,
        1,
        2,
    ]
    assert target.read(0, len(data) + 1) == data


def test_a_page_that_keeps_failing_stops_the_listing_without_a_restart(six_objects, link):
    link.is_busy = lambda line: "continuation-token" in line
    with pytest.raises(StorageError, match=r"cannot be reached: HTTP 503.* rerun"):
        six_objects.files()
    assert link.asked.count(link.asked[0]) == 1
