"""A rank's place in a plan: which positions it takes, and the state to resume from."""

import operator
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from tailwise.errors import counted, require
from tailwise.feed.ranks import Replica, find_replica
from tailwise.plans.plan import Plan
from tailwise.store.plan_records import FOLLOWING

STATE = ("plan", "fingerprint", "epoch", "consumed")


class Cursor:
    """Rank r of W takes positions r, r + W, ..., so a global batch is the same for any W.

    Ranks that are not given are looked up at each use until the first pass: Lightning and
    Accelerate start the process group after the user has built the loader.
    """

    def __init__(
        self, plan: Plan, batch_size: int, rank: int | None, world_size: int | None
    ) -> None:
        name = type(self).__name__
        require(isinstance(plan, Plan), f"{name} takes a plan, as in {name}(pool.plan(name)).")
        require(
            isinstance(batch_size, Integral) and batch_size >= 1,
            f"batch_size is {batch_size!r}. Give a whole number, 1 or more.",
        )
        self.plan, self.batch_size, self.epoch = plan, batch_size, 0
        self._rank, self._world_size, self._lengths = rank, world_size, plan.epoch_lengths
        self._start = 0  # the samples of all ranks that came before this pass
        self._settled: Replica | None = None
        self._ranks_in_length: int | None = None
        self._positions(0)

    @property
    def rank(self) -> int:
        return self._replica().rank

    @property
    def world_size(self) -> int:
        return self._replica().world_size

    def _replica(self) -> Replica:
        if self._settled:
            return self._settled
        found = find_replica() if None in (self._rank, self._world_size) else Replica()
        return Replica(
            found.rank if self._rank is None else self._rank,
            found.world_size if self._world_size is None else self._world_size,
        )

    def _settle_ranks(self) -> None:
        """A length that was given before the other ranks started may be in a schedule by now."""
        replica, name = self._replica(), type(self).__name__
        require(
            self._ranks_in_length in (None, replica.world_size),
            f"The {name}'s length was taken for {counted(self._ranks_in_length or 0, 'ranks')}, "
            f"and there are now {replica.world_size}. Give it that as world_size=, or take the "
            "length once the ranks have started; in Lightning, trainer.estimated_stepping_batches.",
        )
        self._settled = replica

    def _length(self) -> int:
        """This rank's samples in a whole epoch."""
        positions = self._positions(0)
        self._ranks_in_length = self._ranks_in_length or positions.step
        return len(positions)

    def _positions(self, start: int) -> range:
        """This rank's, from a position of the epoch up to its last whole global batch."""
        rank, ranks = self._replica()
        require(
            0 <= rank < ranks, f"rank {rank} is not among the {ranks} ranks, which count from 0."
        )
        require(
            self.batch_size * ranks <= min(self._lengths),
            f"An epoch of {min(self._lengths):,} samples does not fill a batch of "
            f"{self.batch_size} on {counted(ranks, 'ranks')}. Use a smaller batch, or a plan "
            "with more samples.",
        )
        left = self._lengths[self.epoch % len(self._lengths)] - start
        return range(start + rank, start + left - left % (self.batch_size * ranks), ranks)

    def _move_to(self, epoch: int) -> None:
        """Naming the epoch that a loaded state is in keeps the place in it."""
        require(epoch >= 0, f"There is no epoch {epoch}: epochs count from 0.")
        if epoch != self.epoch:
            self.epoch, self._start = operator.index(epoch), 0

    def _state(self, consumed: int) -> dict[str, Any]:
        """After this rank has used `consumed` samples of its pass."""
        consumed = self._start + operator.index(consumed) * self.world_size
        values = self.plan.version, self.plan.fingerprint, self.epoch, consumed
        return dict(zip(STATE, values, strict=True))

    def _place_in(self, state: Mapping[str, Any]) -> tuple[int, int]:
        require(
            isinstance(state, Mapping) and state.keys() >= set(STATE),
            f"This is not what {type(self).__name__}.state_dict() gives, which has the keys "
            f"{', '.join(STATE)}. Pass that part of your checkpoint.",
        )
        theirs, ours = (name.removesuffix(FOLLOWING) for name in (state["plan"], self.plan.version))
        require(
            (theirs, state["fingerprint"]) == (ours, self.plan.fingerprint),
            f"This state belongs to plan {state['plan']} ({state['fingerprint']}), not to "
            f"{self.plan.version} ({self.plan.fingerprint}). Open the plan that the run began "
            f'with: pool.plan("{state["plan"]}").',
        )
        return state["epoch"], state["consumed"]
