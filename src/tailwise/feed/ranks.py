"""Finding which data-parallel replica this process belongs to."""

import gc
import os
import re
from typing import NamedTuple

import numpy as np
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from tailwise.errors import require

# What launchers set before the process group starts: torchrun, srun and mpirun.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
)
# The names that people give to the dimensions of a device mesh.
DATA_PARALLEL = re.compile(r"dp|data|replica|shard|batch", re.IGNORECASE)
MODEL_PARALLEL = re.compile(r"[tpcs]p$|tensor|pipe|context|sequence|model", re.IGNORECASE)


class Replica(NamedTuple):
    """The processes of one replica share a model, and so must get the same batches."""

    rank: int = 0
    world_size: int = 1


def launched_as() -> Replica:
    for rank, count in LAUNCHERS:
        if count in os.environ:
            return Replica(int(os.environ.get(rank, 0)), int(os.environ[count]))
    return Replica()


def find_replica() -> Replica:
    if not (dist.is_available() and dist.is_initialized()):
        return launched_as()
    world = Replica(dist.get_rank(), dist.get_world_size())
    if world.world_size == 1:
        return world
    found = {_in_mesh(mesh, world) for mesh in _meshes() if mesh.size() == world.world_size}
    if not found:
        groups = dist.distributed_c10d._world.pg_map
        found = {None if any(1 < group.size() < world.world_size for group in groups) else world}
    replica = found.pop()
    require(
        replica and not found,
        f"The {world.world_size} processes are split into groups, and which of them share a model "
        "cannot be told. Give the data-parallel rank and their number, as rank= and world_size=.",
    )
    assert replica
    return replica


def _meshes() -> list[DeviceMesh]:
    """torch keeps no list of them, and a mesh of one dimension makes no process group."""
    return [mesh for mesh in gc.get_referrers(DeviceMesh) if type(mesh) is DeviceMesh]


def _in_mesh(mesh: DeviceMesh, world: Replica) -> Replica | None:
    """None where the names do not tell. FSDP makes a mesh of one dimension, without a name."""
    if not mesh.mesh_dim_names:
        return world if mesh.ndim == 1 else None
    places, sizes = [0], [1]
    coordinates = mesh.get_coordinate() or ()
    for name, size, place in zip(mesh.mesh_dim_names, mesh.shape, coordinates, strict=True):
        if size == 1 or MODEL_PARALLEL.match(name):
            continue
        if not DATA_PARALLEL.search(name):
            return None
        places.append(place)
        sizes.append(size)
    return Replica(int(np.ravel_multi_index(places, sizes)), int(np.prod(sizes)))
