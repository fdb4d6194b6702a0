"""A plan's epochs as a torch sampler."""

import operator
import traceback
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from torch.utils.data import DistributedSampler

from tailwise.errors import require
from tailwise.feed.cursor import Cursor
from tailwise.plans.plan import Plan


class Sampler(Cursor, DistributedSampler[int]):  # type: ignore[override]
    """Gives this rank's pool rows for the current epoch. After a whole pass comes the next epoch.

    The last incomplete global batch is left out; with DataLoader's `drop_last=True` there is
    no need to pass `batch_size`. `rank` and `world_size` are the data-parallel ones.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        batch_size: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(plan, batch_size, rank, world_size)
        self.seed, self.shuffle, self.drop_last = plan.settings.seed, True, True
        self._just_set = False
        self._begin_pass()

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self.world_size

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return len(self)

    @property
    def total_size(self) -> int:  # type: ignore[override]
        return len(self) * self.world_size

    def __len__(self) -> int:
        """This rank's samples in a whole epoch, also after a resume."""
        return self._length()

    def __iter__(self) -> Iterator[int]:
        self._settle_ranks()
        require(
            self.world_size == 1 or not _called_by_accelerate(),
            "Accelerate is splitting this rank's samples among the ranks a second time. Leave the "
            "DataLoader out of accelerator.prepare, or use Sampler(plan, rank=0, world_size=1).",
        )
        if self._exhausted:  # without a call of `set_epoch`, the same samples would come again
            self._move_to(self.epoch + 1)
        self._begin_pass()
        return chain.from_iterable(self._chunks())

    def _begin_pass(self) -> None:
        self._handed_out = 0
        self._chunk: Iterator[int] = iter(())
        self._exhausted = False

    def _chunks(self) -> Iterator[Iterator[int]]:
        """Counting by chunk keeps Python code out of the loop over rows."""
        for rows in self.plan.epoch(self.epoch).chunks(self._positions(self._start)):
            self.plan.check_files()
            self._handed_out += len(rows)
            self._chunk, self._just_set = iter(rows), False
            yield self._chunk
        self.plan.check_files(wait=True)
        self._exhausted = True

    def set_epoch(self, epoch: int) -> None:
        """Naming the epoch that a loaded state is in keeps the place in it."""
        if self._exhausted:
            self._start = 0
        self._move_to(epoch)
        self._just_set = True
        self._begin_pass()

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where to go on from, on any number of ranks.

        `consumed` is how many samples this rank has trained on in its current pass over the
        loader. Pass it when a DataLoader has workers: they fetch ahead, unseen by the sampler.
        torchdata's StatefulDataLoader accounts for that by itself.
        """
        yielded = self._handed_out - operator.length_hint(self._chunk)
        consumed = yielded if consumed is None else consumed
        require(
            0 <= consumed <= yielded,
            f"consumed is {consumed:,}, but this rank has been given {yielded:,} samples in "
            "this pass. Count this rank's samples since the loop over the loader began.",
        )
        return self._state(consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        epoch, consumed = self._place_in(state)
        # StatefulDataLoader loads its state only as a pass begins, which is after `set_epoch`.
        if not (self._just_set and self.epoch > epoch):
            self.epoch, self._start = epoch, consumed
            self._begin_pass()


def _called_by_accelerate() -> bool:
    """`accelerator.prepare` shards any sampler, and gives it no other sign of that."""
    callers = (frame.f_code.co_qualname for frame, _ in traceback.walk_stack(None))
    return any(name.startswith(("BatchSamplerShard.", "DataLoaderDispatcher.")) for name in callers)
