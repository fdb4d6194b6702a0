"""Making the batch for some positions of an epoch: the work of a Loader's workers."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from PIL import Image
from torch.utils.data import Dataset, default_collate, get_worker_info

from tailwise.errors import TailwiseError, require
from tailwise.feed.batch import Batch
from tailwise.feed.cache import PieceCache
from tailwise.feed.failures import described
from tailwise.feed.jobs import Job
from tailwise.images import bicubic
from tailwise.images.crops import CHANCES, Crop
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.plans.epoch import Epoch
from tailwise.sources.picture_bytes import SourceError, read_ahead, read_pictures
from tailwise.store.plans import SavedPlan
from tailwise.store.view import View

Failure = UnreadablePicture | SourceError


class Made(NamedTuple):
    """`failures` says, for each sample that was replaced, what was wrong with it."""

    batch: Batch
    failures: list[str]


class BatchMaker(Dataset[Made | TailwiseError]):
    """Everything about a sample follows from the plan's seed, the epoch and its position."""

    def __init__(
        self,
        plan: SavedPlan,
        crop: Crop | None,
        transform: Callable[[Image.Image], Any] | None,
        tokenizer: Callable[[list[str]], Any] | None,
        template: str | None,
        cache: PieceCache | None,
    ) -> None:
        self._cache = cache
        self.plan, self.crop, self.transform, self.tokenizer = plan, crop, transform, tokenizer
        names = [name.replace("_", " ") for name in plan.classes] if template else []
        self._prompts = [template.replace("{c}", name) for name in names if template]

    @cached_property
    def _epochs(self) -> dict[int, Epoch]:
        return {}

    def _epoch(self, number: int) -> Epoch:
        if number not in self._epochs:
            self._epochs = {number: self.plan.epoch(number)}
        return self._epochs[number]

    def __getstate__(self) -> dict[str, Any]:
        """An epoch holds the plan's members, which a spawned worker maps for itself."""
        return {name: value for name, value in vars(self).items() if name != "_epochs"}

    def warm_up(self) -> None:
        """Load the kernels once, before the workers are forked."""
        first = np.zeros(1, np.int64)
        if not self._cache:  # else its jobs bring their draws
            self._epoch(0).draws(first)
        self._epoch(0).chances(first, 1)
        bicubic.resize(np.zeros((1, 1, 3), np.uint8), 0.0, 0.0, 1.0, 1.0, np.zeros((3, 1, 1), "B"))

    def __getitem__(self, job: Job) -> Made | TailwiseError:
        try:
            with _keeping_random_state() if self.transform or self.tokenizer else nullcontext():
                return self._make(job)
        except TailwiseError as error:  # if raised, it would arrive wrapped in a traceback
            return error

    def _make(self, job: Job) -> Made:
        epoch, positions = self._epoch(job.epoch), np.array(job.positions)
        rows, strata, turns = map(np.array, job.draws or epoch.draws(positions))
        chances = epoch.chances(positions, 1 + CHANCES).tolist()
        crops = _shared((len(rows), 3, *self.crop.size) if self.crop else (len(rows), 0))
        view, pixels = View(self.plan.pinned, rows), crops.numpy()
        readers, samples, failures = read_pictures(view, self.plan.roots), [], []
        if self._cache:
            self._cache.serve(readers, rows)
            self._cache.fill(list(job.upcoming))
        for i, read in enumerate(read_ahead(readers)):
            picture = self._open(read, chances[i][1:], pixels[i])
            if isinstance(picture, Failure):
                failures.append(described(self.plan, rows[i], picture))
                others = epoch.stand_ins(positions[i], strata[i])
                rows[i], picture = self._first_of(others, chances[i][1:], pixels[i], failures[-1])
            if self.transform:
                _seed(chances[i][0])
                picture = picture or Image.fromarray(pixels[i].transpose(1, 2, 0))
                samples.append(_as_tensor(self.transform(picture)))

        view = View(self.plan.pinned, rows) if failures else view
        texts = view.caption_in_turn(turns)
        if self._prompts:
            texts = pc.coalesce(texts, pa.array(self._prompts).take(view.label))
        captions = texts.fill_null("").to_pylist()
        labels = torch.from_numpy(np.array(view.label.fill_null(-1), np.int64))
        tokens = None
        if self.tokenizer:
            _seed(chances[0][0])
            tokens = self.tokenizer(captions)
        images = _collated(samples) if self.transform else crops
        return Made(Batch(images, captions, labels, torch.from_numpy(rows), tokens), failures)

    def _open(
        self, read: Callable[[], bytes], chances: list[float], out: bicubic.Pixels
    ) -> Image.Image | Failure | None:
        """The whole picture, or nothing once its crop is in `out`."""
        try:
            if not self.crop:
                return decode(read())
            self.crop(read(), chances, out)
        except (UnreadablePicture, SourceError) as failure:
            return failure
        return None

    def _first_of(
        self, rows: list[int], chances: list[float], out: bicubic.Pixels, cause: str
    ) -> tuple[int, Image.Image | None]:
        readers = read_pictures(View(self.plan.pinned, rows), self.plan.roots)
        for row, read in zip(rows, readers, strict=True):
            if not isinstance(picture := self._open(read, chances, out), Failure):
                return row, picture
        raise TailwiseError(f"{cause} None of {len(rows)} samples tried in its place loads either.")


def _shared(shape: tuple[int, ...]) -> torch.Tensor:
    """In a worker, in shared memory from the start, as default_collate does to save a copy."""
    if get_worker_info() is None or 0 in shape:
        return torch.empty(shape, dtype=torch.uint8)
    storage = torch.UntypedStorage._new_shared(int(np.prod(shape)))
    return torch.empty(0, dtype=torch.uint8).set_(storage).view(shape)


def _as_tensor(sample: Any) -> Any:
    if isinstance(sample, Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(sample))).permute(2, 0, 1)
    return sample


def _collated(samples: list[Any]) -> Any:
    shapes = list(dict.fromkeys(tuple(getattr(sample, "shape", ())) for sample in samples))
    require(
        len(shapes) == 1,
        f"The transform gave pictures of shapes {shapes[0]} and {shapes[-1]}, which make no "
        "batch. Let it resize them, or give the Loader a size.",
    )
    return default_collate(samples)


def _seed(chance: float) -> None:
    """So that a transform that draws from the global generators resumes exactly too."""
    seed = int(chance * 2**32)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """Without workers, the generators are the training loop's own."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
