"""The fast way from a plan to batches."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from tailwise.errors import TailwiseError, notice, require
from tailwise.feed import workers as processes
from tailwise.feed.batch import Batch
from tailwise.feed.batch_columns import BatchColumns
from tailwise.feed.cache import PieceCache
from tailwise.feed.cursor import Cursor
from tailwise.feed.jobs import Jobs
from tailwise.feed.maker import BatchMaker
from tailwise.feed.settings import TEMPLATE
from tailwise.feed.workers import Made
from tailwise.images.crops import Crop
from tailwise.plans.plan import Plan
from tailwise.remote import is_remote
from tailwise.versions.saved_plan import with_pictures

JOBS_FOR_WORKER = 2  # DataLoader's own number
FAILURES_ALLOWED = 16  # beyond the share `max_failures`


class Loader(Cursor):
    """Gives this rank's batches. Each pass over it is the next epoch.

    Pictures are cropped to `size`, 224 by default. A `transform` gets each crop as a PIL image, or
    each whole picture if no size is given. A `tokenizer` gets each batch's captions. A sample that
    has only a label gets the caption `template`, with its class in place of {c}. `columns` names
    any of the pool's columns, for `batch.columns`.

    A picture that fails to load is replaced from its stratum and counted in `replaced`. Failures
    in more than the share `max_failures` of the samples stop the run.

    A plan in the order `shards` keeps its window below `cache`, by default the temporary folder.
    """

    def __init__(
        self,
        plan: Plan,
        batch_size: int,
        size: int | tuple[int, int] | None = None,
        *,
        crop: str = Crop.kind,
        scale: tuple[float, float] = Crop.scale,
        ratio: tuple[float, float] = Crop.ratio,
        transform: Callable[[Image.Image], Any] | None = None,
        tokenizer: Callable[[list[str]], Any] | None = None,
        template: str | None = TEMPLATE,
        columns: Sequence[str] = (),
        rank: int | None = None,
        world_size: int | None = None,
        workers: int | None = None,
        max_failures: float = 0.01,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        self._saved = with_pictures(plan, "A Loader")
        super().__init__(plan, batch_size, rank, world_size)
        self.workers = processes.default_count() if workers is None else workers
        require(self.workers >= 0, f"workers is {workers}. Give 0, for none, or more.")
        for name, given in ("transform", transform), ("tokenizer", tokenizer):
            require(given is None or callable(given), f"{name} is {given!r}. Give a function.")
        require(
            isinstance(max_failures, Real) and 0 <= max_failures <= 1,
            f"max_failures is {max_failures}. Give a share, 0 to 1.",
        )
        sides: Any = Crop.size if size is None else np.repeat(size, 2 - np.ndim(size)).tolist()
        cropping = Crop(size=tuple(sides), kind=crop, scale=scale, ratio=ratio)
        whole = transform is not None and size is None
        pieces = PieceCache(self._saved, cache) if plan.settings.order == "shards" else None
        if not pieces and any(map(is_remote, self._saved.roots)):
            notice(
                f"{plan.version} takes a request to object storage for each picture. "
                "`tailwise plan --order shards` draws the same samples with far fewer."
            )
        self._maker = BatchMaker(
            self._saved,
            None if whole else cropping,
            transform,
            tokenizer,
            template,
            pieces,
            BatchColumns(self._saved, columns),
        )
        self.max_failures, self.replaced, self._excess = max_failures, 0, 0.0
        self._given, self._pass = 0, 0  # this rank's samples in the pass, and the pass's number
        self._jobs = Jobs(plan, batch_size, JOBS_FOR_WORKER * self.workers, pieces)
        self._source = DataLoader(
            self._maker,
            batch_size=None,
            sampler=self._jobs,
            collate_fn=_as_it_is,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            worker_init_fn=processes.leave_stopping_to_the_parent,
            multiprocessing_context=processes.start_method() if self.workers else None,
            pin_memory=torch.cuda.is_available(),
            generator=torch.Generator(),  # or each pass would draw from the user's random stream
        )

    @property
    def classes(self) -> list[str]:
        """The name of each label."""
        return self._saved.classes

    @property
    def sampler(self) -> Self:
        """Trainers such as Lightning look here for `set_epoch`."""
        return self

    def __len__(self) -> int:
        """The batches of a whole epoch, also after a resume."""
        return self._length() // self.batch_size

    def __bool__(self) -> bool:
        """Or asking whether there is a loader would count as taking its length."""
        return True

    def __iter__(self) -> Iterator[Batch]:
        if self._given:  # the last pass was left early
            self._move_to(self.epoch + 1)
        self._settle_ranks()
        self._begin_pass()
        this_pass = self._jobs.loader_pass = self._pass
        self._jobs.epoch, self._jobs.positions = self.epoch, self._positions(self._start)
        self._maker.warm_up()
        with processes.starting():
            batches = iter(self._source)
        for made in batches:
            if isinstance(made, TailwiseError):
                raise made
            self.plan.check_files()
            self._count_failures(made)
            self._given += self.batch_size
            yield made.batch
            require(
                this_pass == self._pass,
                "This pass over the Loader was ended by another pass, by set_epoch or by "
                "load_state_dict. Start a new loop, or use a second Loader.",
            )
        self.plan.check_files(wait=True)
        self.set_epoch(self.epoch + 1)

    def _count_failures(self, made: Made) -> None:
        """Stop at too many beyond their allowed share. A good stretch builds up no credit."""
        if made.failures and not self.replaced:
            notice(
                f"{made.failures[0]} Such samples are replaced from their strata, and counted in "
                "loader.replaced."
            )
        self.replaced += len(made.failures)
        allowed = self.max_failures * self.batch_size
        self._excess = max(0, self._excess + len(made.failures) - allowed)
        if made.failures and self._excess > FAILURES_ALLOWED * bool(allowed):
            raise TailwiseError(
                f"Over {self.max_failures * 100:g}% of the pictures fail to load, "
                f"{self.replaced:,} so far. {made.failures[-1]}"
            )

    def _begin_pass(self) -> None:
        self._given, self._pass = 0, self._pass + 1

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Naming a loaded state's own keeps the place in it."""
        self._move_to(epoch)
        self._begin_pass()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch given. It is the same on all ranks, and loads on any."""
        return self._state(self._given)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass is the rest of the state's epoch."""
        self.epoch, self._start = self._place_in(state)
        self._begin_pass()


def _as_it_is(made: Any) -> Any:
    return made
