"""The engine that a run asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from tailwise.errors import require
from tailwise.options import Option
from tailwise.tasks import Engine

ENGINES = ("local", "ray")

EngineName = Annotated[
    str | None, Option("ray uses all GPUs, or a cluster.", "|".join(ENGINES), "local")
]
RayAddress = Annotated[
    str | None, Option("A Ray cluster.", "HOST:PORT|auto", "RAY_ADDRESS, or a new one")
]


@contextmanager
def running(
    name: str | None, address: str | None, device: str | None, pool: Path
) -> Iterator[Engine]:
    """An address implies Ray."""
    name = str(name or ENGINES[bool(address)]).lower()
    require(name in ENGINES, f"There is no engine {name!r}. Use {' or '.join(ENGINES)}.")
    if name == "local":
        require(not address, "--ray-address needs --engine ray. Leave out one of the two.")
        yield Engine(device=device)
        return

    from tailwise.engines.ray_cluster import connected

    with connected(address, device, pool) as engine:
        yield engine
