"""A pool's samples as a torch Dataset, indexed by pool row."""

import operator
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch.utils.data
from numpy.typing import NDArray
from PIL import Image

from tailwise.columns.view import View
from tailwise.errors import TailwiseError, counted, require
from tailwise.feed.captions import completed
from tailwise.feed.failures import Relocations, described, running_users_code
from tailwise.feed.settings import TEMPLATE
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.plans.plan import Plan
from tailwise.sources.picture_bytes import SourceError, fetch, read_pictures
from tailwise.store.stacked import row_numbers
from tailwise.versions.saved_plan import with_pictures

USE_THE_SAMPLER = (
    "Give the DataLoader sampler=tailwise.Sampler(plan), or train from tailwise.Loader(plan, ...)."
)


class Dataset(torch.utils.data.Dataset[tuple[Any, str | int]]):
    """Gives (image, caption), or (image, label) with target="label". Use it with a `Sampler`.

    The image is an RGB PIL image, or what `transform` makes of it. A sample that has only a label
    gets the caption `template`, with its class in place of {c}.
    """

    def __init__(
        self,
        plan: Plan,
        transform: Callable[[Image.Image], Any] | None = None,
        target: Literal["caption", "label"] = "caption",
        *,
        template: str | None = TEMPLATE,
    ) -> None:
        plan = with_pictures(plan, "A Dataset")
        require(target in ("caption", "label"), f'target is {target!r}. Use "caption" or "label".')
        unlabelled = plan.facts.without_label
        require(
            target == "caption" or not unlabelled,
            f"In {plan.version}, {counted(unlabelled, 'samples have')} no label. Use "
            'target="caption", or leave them out with `tailwise plan --method classes`.',
        )
        self.plan, self.transform, self.target = plan, transform, target
        self._template, self._relocations = template, Relocations(plan)
        self._gone_at_start = plan.strata.gone

    @cached_property
    def _served(self) -> NDArray[np.bool_]:
        """The rows that the plan could draw when this Dataset was made."""
        strata = replace(self.plan.strata, gone=self._gone_at_start)
        return Plan(strata, self.plan.settings, self.plan.pool_rows).drawable()

    @property
    def classes(self) -> list[str]:
        """The name of each label; its length is the number of outputs that a classifier needs."""
        return self.plan.classes

    def __len__(self) -> int:
        """The pool's rows. Whoever would choose among them by their number ignores the plan."""
        require(
            not _is_asked_by_a_sampler(),
            "A Dataset is indexed by pool row, so shuffling it, splitting it or reading it in "
            f"order would ignore the plan. {USE_THE_SAMPLER}",
        )
        return self.plan.pool_rows

    def __getitem__(self, row: int) -> tuple[Any, str | int]:
        return self.__getitems__([operator.index(row)])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[tuple[Any, str | int]]:
        """DataLoader fetches a whole batch through this."""
        view, samples = View(self.plan.pinned, self._allowed(rows)), []
        targets = view.label
        if self.target == "caption":
            targets = completed(view, view.caption, self._template)
        pictures = fetch(read_pictures(view, self.plan.roots))
        for row, read, target in zip(view.rows, pictures, targets.to_pylist(), strict=True):
            try:
                image = decode(read())
            except UnreadablePicture as error:
                raise TailwiseError(described(self.plan, int(row), error)) from error
            except SourceError:
                if self._relocations.has_moved(read):
                    return self.__getitems__(rows)
                raise
            with running_users_code():
                samples.append((self.transform(image) if self.transform else image, target))
        return samples

    def _allowed(self, asked: Sequence[int]) -> NDArray[np.int64]:
        """A Sampler may have drawn a row just before it was withdrawn. That gets a stand-in."""
        plan, rows = self.plan, row_numbers(asked, self.plan.pool_rows)
        for row in rows[~self._served[rows]][:1]:
            raise TailwiseError(
                f"Row {row} is dropped or left out, so {plan.version} never draws it. "
                + USE_THE_SAMPLER
            )
        plan.follow_withdrawals()
        if np.any(plan.strata.strata_if_gone(rows) >= 0):
            return plan.epoch(0).without_gone(rows)
        return rows


def _is_asked_by_a_sampler() -> bool:
    """A DataLoader that has a Sampler of tailwise's never asks for the dataset's length."""
    return any(
        isinstance(frame.f_locals.get("self"), torch.utils.data.Sampler)
        or frame.f_code is torch.utils.data.random_split.__code__
        for frame, _ in traceback.walk_stack(None)
    )
