"""Joining a Ray cluster, or starting one on this machine."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

from tailwise.errors import TailwiseError, needing, notice, require
from tailwise.tasks import Engine

# Whoever reaches Ray's ports can run code there. The third, despite its name, works on Linux too.
PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # Ray reads it once in a process
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # at Ray's own 15, any busy process would starve the workers
}
PATIENCE = 10  # seconds, for an address


@contextmanager
def connected(address: str | None, device: str | None, pool: Path) -> Iterator[Engine]:
    """A connection that the caller has made already is used, and left open."""
    address, device = address or os.environ.get("RAY_ADDRESS"), device and str(device).lower()
    require(
        device in (None, "cpu", "cuda", "mps"),
        f"Ray gives each of its workers a device. Use --device cpu or cuda, not {device}.",
    )
    with _session(address) as is_private:
        from tailwise.engines.ray_workers import Workers, total

        gpus = device != "cpu" and bool(device or total("GPU"))
        require(
            total("GPU") or not (gpus and is_private),
            f"Ray finds no GPU on this machine. Leave out --device {device}.",
        )
        if not (device or total("GPU") or total("CPU")):
            notice(
                "The Ray cluster has no workers yet, so this run asks it for CPUs. If it can start "
                "GPUs, give --device cuda."
            )
        workers = Workers(pool, can_grow=not is_private)
        cpus = partial(workers.map, "CPU")
        try:
            yield Engine(
                processes=cpus,
                threads=cpus,
                gpus=partial(workers.map, "GPU") if gpus else None,
                device="cpu",
            )
        finally:
            workers.stop()


@contextmanager
def _session(address: str | None) -> Iterator[bool]:
    """Yield whether this is a private Ray, which ends with the session."""
    with patch.dict(os.environ, {} if address else PRIVATE | dict(os.environ)):
        with needing("ray"):
            import ray
        if ray.is_initialized():
            yield False
            return
        try:
            _knock(address)
            with nullcontext() if address else keeping_to_this_machine():
                ray.init(
                    address or "local",
                    include_dashboard=None if address else False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise TailwiseError(
                f"Ray {f'at {address} cannot be joined' if address else 'cannot be started'}: "
                f"{str(error).strip().rstrip('.')}. Run this on a node of the cluster, with the "
                "HOST:PORT that `ray start --head` printed, and the same token."
            ) from error
        try:
            yield not address
        finally:
            ray.shutdown()


@contextmanager
def keeping_to_this_machine() -> Iterator[None]:
    """Even without a dashboard or usage statistics, Ray starts an API server, which asks the
    clouds' metadata addresses where it runs. No option stops that, and nothing here needs it.

    Ray reads whether to listen beyond loopback as it is imported, which may have been earlier.
    """
    with (
        patch("ray._private.node.Node.start_api_server"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


def _knock(address: str | None) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if address and "://" in address:
        raise ValueError("tailwise needs the pool's folder, so it cannot work through Ray Client")
    if address and ":" in address:
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), PATIENCE).close()
