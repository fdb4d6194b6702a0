"""Making the batch for some positions of an epoch: the work of a Loader's workers."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, default_collate

from tailwise.columns.view import View
from tailwise.errors import TailwiseError, require
from tailwise.feed.batch import Batch
from tailwise.feed.batch_columns import BatchColumns
from tailwise.feed.cache import PieceCache
from tailwise.feed.captions import completed
from tailwise.feed.failures import Relocations, described, running_users_code
from tailwise.feed.jobs import Job
from tailwise.feed.workers import Made, empty_images
from tailwise.images import bicubic
from tailwise.images.crops import CHANCES, Crop
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.plans.epoch import Epoch
from tailwise.sources.picture_bytes import SourceError, read_ahead, read_pictures
from tailwise.versions.saved_plan import SavedPlan

Failure = UnreadablePicture | SourceError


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
        columns: BatchColumns,
    ) -> None:
        self._columns = columns
        self._cache, self._template, self._relocations = cache, template, Relocations(plan)
        self.plan, self.crop, self.transform, self.tokenizer = plan, crop, transform, tokenizer
        self._current: tuple[int, Epoch] | None = None  # a pass of the Loader, and its epoch

    def _epoch(self, job: Job) -> Epoch:
        """Each pass follows what the pool has dropped, and each batch what it has withdrawn."""
        self.plan.follow_withdrawals()
        loader_pass, epoch = self._current or (None, None)
        if epoch is None or loader_pass != job.loader_pass or epoch.strata is not self.plan.strata:
            epoch = self.plan.epoch(job.epoch)
            self._current = job.loader_pass, epoch
        return epoch

    def __getstate__(self) -> dict[str, Any]:
        """An epoch holds the plan's members, which a spawned worker maps for itself."""
        return vars(self) | {"_current": None}

    def warm_up(self) -> None:
        """Bring the plan up to date and load the kernels, before any workers are forked."""
        first, epoch = np.zeros(1, np.int64), self.plan.epoch(0)
        if not self._cache:  # else its jobs bring their draws
            epoch.draws(first)
        epoch.chances(first, 1)
        bicubic.resize(np.zeros((1, 1, 3), np.uint8), 0.0, 0.0, 1.0, 1.0, np.zeros((3, 1, 1), "B"))

    def __getitem__(self, job: Job) -> Made | TailwiseError:
        try:
            has_users_code = self.transform or self.tokenizer
            with running_users_code(), _keeping_random_state() if has_users_code else nullcontext():
                return self._make(job)
        except TailwiseError as error:  # if raised, it would arrive wrapped in a traceback
            return error

    def _make(self, job: Job) -> Made:
        epoch, positions = self._epoch(job), np.array(job.positions)
        rows, strata, turns = map(np.array, job.draws or epoch.draws(positions))
        rows = epoch.without_gone(rows)  # a job's own draws may be older than a withdrawal
        chances = epoch.chances(positions, 1 + CHANCES).tolist()
        crops = empty_images((len(rows), 3, *self.crop.size) if self.crop else (len(rows), 0))
        view, pixels = View(self.plan.pinned, rows), crops.numpy()
        readers, samples, failures = read_pictures(view, self.plan.roots), [], []
        if self._cache:
            self._cache.serve(readers, rows)
            self._cache.fill(list(job.upcoming))
        for i, read in enumerate(read_ahead(readers)):
            picture = self._open(read, chances[i][1:], pixels[i])
            if isinstance(picture, SourceError) and self._relocations.has_moved(read):
                return self._make(job)
            if isinstance(picture, Failure):
                failures.append(described(self.plan, rows[i], picture))
                others = epoch.stand_ins(positions[i], strata[i])
                rows[i], picture = self._first_of(others, chances[i][1:], pixels[i], failures[-1])
            if self.transform:
                _seed(chances[i][0])
                picture = picture or Image.fromarray(pixels[i].transpose(1, 2, 0))
                samples.append(_as_tensor(self.transform(picture)))

        view = View(self.plan.pinned, rows) if failures else view
        captions = completed(view, view.caption_in_turn(turns), self._template).to_pylist()
        labels = torch.from_numpy(np.array(view.label.fill_null(-1), np.int64))
        tokens = None
        if self.tokenizer:
            _seed(chances[0][0])
            tokens = self.tokenizer(captions)
        images = _collated(samples) if self.transform else crops
        batch = Batch(images, captions, labels, torch.from_numpy(rows), tokens, self._columns(rows))
        return Made(batch, failures)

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
    try:
        return default_collate(samples)
    except RuntimeError as error:
        require(
            "No space left" not in str(error),
            "Shared memory (/dev/shm) has no room for the transform's batches. Give it about three "
            "batches for each worker, as with Docker's --shm-size, or use fewer workers.",
        )
        raise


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
