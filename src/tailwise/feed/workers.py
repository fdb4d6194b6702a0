"""A Loader's worker processes: how they start and stop, and how their batches reach the parent."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch.utils.data import get_worker_info

from tailwise.feed.batch import Batch

MOST_DEFAULT_WORKERS = 8


def default_count() -> int:
    """This rank's share of the cores."""
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    share: int = numba.config.NUMBA_DEFAULT_NUM_THREADS // ranks_here
    return min(max(share, 1), MOST_DEFAULT_WORKERS)


def start_method() -> str:
    """A fork server dies at the job's SIGTERM, and its workers with it. So they are spawned."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    chosen = chosen or multiprocessing.get_all_start_methods()[0]
    return "spawn" if chosen == "forkserver" else chosen


@contextmanager
def starting() -> Iterator[None]:
    """Workers that start meanwhile have SIGTERM blocked from their first moment, in all threads.

    Schedulers send SIGTERM to every process of a job, and a dead worker would end the parent
    before it has saved a checkpoint.
    """
    if not hasattr(signal, "sigwaitinfo"):
        yield
        return
    if start_method() == "spawn":
        resource_tracker.ensure_running()  # starting it would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def leave_stopping_to_the_parent(_: int) -> None:
    """A worker ends at its parent's own SIGTERM, and when the parent is gone."""

    def wait() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        threading.Thread(target=wait, daemon=True).start()


def empty_images(shape: tuple[int, ...]) -> torch.Tensor:
    """In a worker, they lie in shared memory from the start, if there is room. It saves a copy."""
    if get_worker_info() is not None and 0 not in shape:
        try:
            storage = torch.UntypedStorage._new_shared(int(np.prod(shape)))
            return torch.empty(0, dtype=torch.uint8).set_(storage).view(shape)
        except RuntimeError:  # Docker's /dev/shm has only 64 MB
            pass
    return torch.empty(shape, dtype=torch.uint8)


class Made(NamedTuple):
    """`failures` says, for each sample that was replaced, what was wrong with it."""

    batch: Batch
    failures: list[str]

    def __reduce__(self) -> tuple[Any, ...]:
        """Each tensor in shared memory costs the parent a file descriptor for as long as it is
        kept. So all travel as bytes, except images that lie there already.
        """
        images, *rest = self.batch
        if isinstance(images, torch.Tensor) and images.is_shared():
            return _received, ([images], pickle.dumps(rest), self.failures)
        return _received, ([], pickle.dumps([images, *rest]), self.failures)


def _received(shared: list[Any], rest: bytes, failures: list[str]) -> Made:
    return Made(Batch(*shared, *pickle.loads(rest)), failures)
