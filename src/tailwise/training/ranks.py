"""The processes of one run, as torchrun starts them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tailwise.devices import pick_device
from tailwise.errors import TailwiseError, require
from tailwise.feed.ranks import launched_as

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1

    def gathered(self, own: Tensor) -> Tensor:
        """All ranks' rows in the order of the global batch, in which the ranks take turns."""
        if self.count == 1:
            return own
        parts = [torch.empty_like(own) for _ in range(self.count)]
        dist.all_gather(parts, own.contiguous())
        return torch.stack(parts, 1).flatten(0, 1)

    def summed(self, own: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(own)
        return own

    def by_first(self, work: Callable[[], Result]) -> Result:
        """Rank 0 does the work. All ranks wait, and get its result or its error."""
        box: list[Any] = [None]
        if self.rank == 0:
            try:
                box = [work()]
            except TailwiseError as error:
                box = [error]
        if self.count > 1:
            dist.broadcast_object_list(box, device=torch.device("cpu"))
        if isinstance(result := box[0], TailwiseError):
            raise result
        return result  # type: ignore[no-any-return]


@contextmanager
def joined(name: str | None) -> Iterator[Ranks]:
    device = pick_device(name)
    if launched_as().world_size == 1 and not dist.is_initialized():
        yield Ranks(device)
        return
    require(
        dist.is_initialized() or "WORLD_SIZE" in os.environ,
        f"This is one of {launched_as().world_size} tasks, which would each train alone. Start one "
        "torchrun on each node, as examples/slurm/train.sbatch does.",
    )
    if device.type == "cuda":
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if ours := not dist.is_initialized():
        # Flags travel by gloo, so that reading one never waits for the GPU.
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(device, dist.get_rank(), dist.get_world_size())
    finally:
        if ours:
            dist.destroy_process_group()
