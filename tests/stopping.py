"""Running `curate` in a process of its own, which may be stopped."""

import errno
import itertools
import multiprocessing
import os
import resource
import signal
import sys
import threading
import warnings

import tailwise
from tailwise.store.manifest import Manifest

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [f"tailwise.steps.{name}" for name in ("embed_task", "gain_searches", "cluster_fit")]
    + [f"transformers.models.{name}.modeling_{name}" for name in ("dinov2", "clip")]
)


def exit_code(options, **stop):
    process = PROCESSES.Process(target=_curate, args=(options,), kwargs=stop)
    process.start()
    process.join()
    return process.exitcode


def _curate(options, commit=0, delay=0.0, how=signal.SIGKILL, largest_file=None):
    """The signal comes `delay` seconds after that commit has begun. A file counts them."""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    write, numbers = Manifest.write, itertools.count(1)

    def counted(self, root):
        if (number := next(numbers)) == commit:
            threading.Timer(delay, os.kill, (os.getpid(), how)).start()
        write(self, root)
        options["pool"].with_name("commits").write_text(str(number))

    Manifest.write = counted
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    try:
        tailwise.curate(options.pop("sources"), **options)
    except OSError as error:
        if error.errno not in (errno.EFBIG, errno.ENOSPC):
            raise
        sys.exit(error.errno)
