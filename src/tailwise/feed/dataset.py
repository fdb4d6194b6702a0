"""A pool's samples as a torch Dataset, indexed by pool row."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch.utils.data
from PIL import Image

from tailwise.errors import TailwiseError, counted, require
from tailwise.feed.failures import described
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.plans.plan import Plan
from tailwise.sources.picture_bytes import fetch, read_pictures
from tailwise.store.plans import with_pictures
from tailwise.store.view import View


class Dataset(torch.utils.data.Dataset[tuple[Any, str | int]]):
    """Gives (image, caption), or (image, label) with target="label". Use it with a `Sampler`.

    The image is an RGB PIL image, or what `transform` makes of it. A missing caption is "".
    """

    def __init__(
        self,
        plan: Plan,
        transform: Callable[[Image.Image], Any] | None = None,
        target: Literal["caption", "label"] = "caption",
    ) -> None:
        plan = with_pictures(plan, "A Dataset")
        require(target in ("caption", "label"), f'target is {target!r}. Use "caption" or "label".')
        unlabelled = plan.facts["without_label"]
        require(
            target == "caption" or not unlabelled,
            f"In {plan.version}, {counted(unlabelled, 'samples have')} no label. Use "
            'target="caption", or leave them out with `tailwise plan --method classes`.',
        )
        self.plan, self.transform, self.target = plan, transform, target

    @property
    def classes(self) -> list[str]:
        """The name of each label; its length is the number of outputs that a classifier needs."""
        return self.plan.classes

    def __len__(self) -> int:
        return self.plan.pool_rows

    def __getitem__(self, row: int) -> tuple[Any, str | int]:
        return self.__getitems__([operator.index(row)])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[tuple[Any, str | int]]:
        """DataLoader fetches a whole batch through this."""
        view = View(self.plan.pinned, rows)
        targets = view.label if self.target == "label" else view.caption.fill_null("")
        samples = []
        for row, read, target in zip(
            rows, fetch(read_pictures(view, self.plan.roots)), targets.to_pylist(), strict=True
        ):
            try:
                image = decode(read())
            except UnreadablePicture as error:
                cause = described(self.plan, row, error)
                raise TailwiseError(f"{cause} Draw rows with Sampler.") from error
            samples.append((self.transform(image) if self.transform else image, target))
        return samples
