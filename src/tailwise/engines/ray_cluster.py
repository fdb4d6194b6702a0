"""Joining a Ray cluster, or starting one on this machine."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from tailwise.errors import TailwiseError, needing, require
from tailwise.tasks import Engine

# Whoever reaches Ray's ports can run code there. The third, despite its name, works on Linux too.
PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # Ray reads it once in a process
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
PATIENCE = 10  # seconds, for an address


@contextmanager
def connected(address: str | None, device: str | None, pool: Path) -> Iterator[Engine]:
    """A connection that the caller has made already is used, and left open."""
    address, device = address or os.environ.get("RAY_ADDRESS"), device and str(device).lower()
    require(
        device in (None, "cpu", "cuda"),
        f"Ray gives each of its workers a device. Use --device cpu or cuda, not {device}.",
    )
    with _session(address):
        from tailwise.engines.ray_workers import Workers, total

        gpus = device != "cpu" and total("GPU") > 0
        require(gpus or device != "cuda", "The Ray cluster has no GPU. Leave out --device cuda.")
        workers = Workers(pool)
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
def _session(address: str | None) -> Iterator[None]:
    with patch.dict(os.environ, {} if address else PRIVATE | dict(os.environ)):
        with needing("ray"):
            import ray
        if ray.is_initialized():
            yield
            return
        try:
            _knock(address)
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
            yield
        finally:
            ray.shutdown()


def _knock(address: str | None) -> None:
    """Ray itself would try a wrong address for many minutes."""
    if address and "://" in address:
        raise ValueError("tailwise needs the pool's folder, so it cannot work through Ray Client")
    if address and ":" in address:
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), PATIENCE).close()
