"""Objects and prefixes in object storage, with as much of Path's manner as sources need."""

import errno
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from tailwise.errors import TailwiseError, needing, require
from tailwise.tasks import prefetch, spans

URL = re.compile(r"(\w+)://")
PROTOCOL = "s3"
CONNECTIONS = 32
PATIENCE, FIRST_PAUSE, LONGEST_PAUSE = 60, 0.05, 5  # seconds
PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
DOWNLOAD_BYTES, DOWNLOADS = 2**23, 8


class StorageError(TailwiseError):
    """The storage did not answer, or refused. That says nothing about a sample."""


def is_remote(path: object) -> bool:
    return str(path).startswith(f"{PROTOCOL}://")


@dataclass(frozen=True)
class Remote:
    """What exists is known from listings, which stand until `forget`."""

    url: str

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Remote":
        return Remote(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Remote":
        return self if self.url.count("/") == 2 else Remote(self.url.rpartition("/")[0])

    @property
    def parents(self) -> list["Remote"]:
        return [] if self.parent == self else [self.parent, *self.parent.parents]

    def with_suffix(self, suffix: str) -> "Remote":
        return Remote(self.url.removesuffix(self.suffix) + suffix)

    def resolve(self) -> "Remote":
        return self

    def exists(self) -> bool:
        return self.is_dir() or self.is_file()

    def is_file(self) -> bool:
        return self.parent != self and self.name in _listing(self.parent.url)

    def is_dir(self) -> bool:
        """A prefix is known by its own listing, since a team may be allowed none above it."""
        return not (self.suffix and self.is_file()) and bool(_listing(self.url))

    def survey(self) -> tuple[int, str]:
        """An object's size, and a fingerprint that changes with its content."""
        if not self.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url)
        return _listing(self.parent.url)[self.name]

    def files(self) -> dict[str, tuple[int, str]]:
        """The survey of every object below a prefix, by relative name, in a folder's order."""
        return _below(self.url)

    def glob(self) -> list["Remote"]:
        """What this URL matches as a pattern."""
        keys = _ask(self.url, lambda store: store.glob(self.url))
        return [Remote(f"{PROTOCOL}://{key}") for key in sorted(keys)]

    def read(self, start: int, stop: int) -> bytes:
        """Fewer bytes where the object ends sooner."""
        try:
            return bytes(
                _ask(self.url, lambda store: store.cat_file(self.url, start=start, end=stop))
            )
        except StorageError as error:
            if _status(error.__cause__) == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return b""
            raise

    def download(self, path: Path) -> None:
        """In ranges, so that a broken connection costs one of them."""
        ranges = spans(0, self.survey()[0], DOWNLOAD_BYTES)
        blocks = prefetch(lambda s: self.read(s.start, s.stop), ranges, DOWNLOADS, DOWNLOADS)
        with path.open("wb") as file:
            file.writelines(blocks)

    def upload(self, path: Path) -> None:
        """The object appears whole, or not at all."""
        _ask(self.url, lambda store: store.put_file(str(path), self.url))

    def delete(self) -> None:
        _ask(self.url, lambda store: store.rm_file(self.url))


Place: TypeAlias = Path | Remote


def place(text: str | os.PathLike[str] | Remote) -> Place:
    """What a user has typed or a pool has recorded."""
    text = str(text) if isinstance(text, Remote) else os.fspath(text)
    if not (found := URL.match(text)):
        return Path(text).expanduser()
    key = text[found.end() :].rstrip("/")
    require(
        "@" not in key.partition("/")[0],
        "A URL with a name or a password in it is refused, since a pool records its sources. Give "
        "s3://BUCKET/KEY, and the credentials as for the AWS command line.",
    )
    require(
        found[1].lower() == PROTOCOL and key,
        f"{text.partition('?')[0]} is a URL, and not one like s3://BUCKET/KEY. Download or mount "
        "it, and give its path.",
    )
    return Remote(f"{PROTOCOL}://{key}")


def is_within(inner: Place | str, outer: Place | str) -> bool:
    return f"{inner}/".startswith(f"{str(outer).rstrip('/')}/")


def forget() -> None:
    _listing.cache_clear()
    _below.cache_clear()


@lru_cache(256)
def _listing(url: str) -> dict[str, tuple[int, str]]:
    """The names of prefixes end in a slash."""
    try:
        entries = _ask(url, lambda store: store.ls(url, detail=True))
    except FileNotFoundError:
        return {}
    start = len(url) - len(f"{PROTOCOL}://") + 1
    inside = (entry for entry in entries if entry["name"][start:])
    return {
        e["name"][start:] + ("/" if e["type"] == "directory" else ""): _survey(e) for e in inside
    }


@lru_cache(1)
def _below(url: str) -> dict[str, tuple[int, str]]:
    entries = _ask(url, lambda store: store.find(url, detail=True))
    start = len(url) - len(f"{PROTOCOL}://") + 1
    names = sorted(entries, key=lambda name: name.split("/"))
    return {n[start:]: _survey(entries[n]) for n in names if n[start:] and not n.endswith("/")}


def _survey(entry: dict[str, Any]) -> tuple[int, str]:
    return entry["size"], f"{entry['size']} {entry.get('ETag')}"


class _Patience:
    """Paces the tries of one request. It is made at the first failure, however late that comes."""

    def __init__(self) -> None:
        self._deadline, self._pause = time.monotonic() + PATIENCE, FIRST_PAUSE

    def next_pause(self) -> float | None:
        """The seconds to wait before another try, or None when it is time to give up."""
        pause, self._pause = self._pause, min(2 * self._pause, LONGEST_PAUSE)
        return pause if time.monotonic() <= self._deadline else None


def _pause_before_retry(
    request_dict: dict[str, Any], response: Any, caught_exception: Exception | None, **_: Any
) -> float | None:
    """botocore calls this after every HTTP request, so a page or a part is repeated alone."""
    if caught_exception is not None:
        may_pass, cause = _is_broken_connection(caught_exception), _cause(caught_exception)
    else:
        status, error = response[0].status_code, response[1].get("Error", {})
        # S3 reports an upload that stalled as a bad request, with this code.
        may_pass = status >= 500 or status in PASSING or error.get("Code") == "RequestTimeout"
        cause = f"HTTP {status} {error.get('Message') or ''}".rstrip(". ")
    if not may_pass:
        return None
    patience: _Patience = request_dict["context"].setdefault("tailwise_patience", _Patience())
    if (pause := patience.next_pause()) is None:
        # With an error of our own, neither s3fs nor `_ask` starts the whole operation again.
        raise StorageError(cause)
    return pause


def _ask(url: str, operation: Callable[[Any], Any]) -> Any:
    """Repeats only what botocore cannot, such as a download that breaks off after its headers."""
    store = _store(os.getpid(), tuple(v for n, v in os.environ.items() if n.startswith("AWS_")))
    patience = None
    while True:
        try:
            return operation(store)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
        except Exception as error:  # botocore raises its own, aiohttp's and the system's
            patience = patience or _Patience()
            if not _is_broken_connection(error) or (pause := patience.next_pause()) is None:
                raise StorageError(
                    f"{url} cannot be reached: {_cause(error)}. Check the network, the credentials "
                    "and AWS_ENDPOINT_URL, and rerun; finished work is kept."
                ) from error
        time.sleep(pause)


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


def _status(error: BaseException | None) -> int | None:
    """Of the server's answer, if there was one. s3fs raises OSErrors from botocore's."""
    response = getattr(error and error.__cause__, "response", None) or {}
    status: int | None = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status


def _is_broken_connection(error: Exception) -> bool:
    from botocore import exceptions as boto
    from s3fs.core import S3_RETRYABLE_ERRORS

    broken = ConnectionError, boto.ConnectionError, boto.IncompleteReadError
    return isinstance(error, (*S3_RETRYABLE_ERRORS, *broken))


@cache
def _store(process: int, credentials: tuple[str, ...]) -> Any:
    """A forked worker makes its own. It must never free its parent's, whose sockets it shares."""
    with needing(PROTOCOL):
        import s3fs
        from aiobotocore.session import AioSession

    session = AioSession()
    session.register("needs-retry.s3", _pause_before_retry)
    # The libraries' own retries are off: they lie three deep, and would wait for an hour.
    store = s3fs.S3FileSystem(
        session=session,
        skip_instance_cache=True,
        use_listings_cache=False,
        config_kwargs={"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}},
    )
    store.retries = 1
    return store
