"""Embedding one part of a pool. Threads decode the next batches while the model runs."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from tailwise.devices import pick_device
from tailwise.errors import require
from tailwise.images.decode import UnreadablePicture
from tailwise.models.settings import EmbedSettings
from tailwise.models.vision import VisionEncoder
from tailwise.models.weights import fetch
from tailwise.sources.picture_bytes import read_pictures
from tailwise.store.files import write_array, write_table
from tailwise.store.manifest import Part
from tailwise.store.schemas import SCHEMAS
from tailwise.store.snapshot import Snapshot
from tailwise.store.table import SOURCE_MISSING, View
from tailwise.tasks import prefetch

BATCH = {"cpu": 8, "mps": 64, "cuda": 256}


@dataclass(frozen=True)
class EmbedTask:
    pool: Snapshot
    settings: EmbedSettings
    revision: str | None
    device: str | None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads its own encoder, at the revision that this one found."""
        return EmbedTask, (self.pool, self.settings, self.encoder.weights.revision, self.device)

    @cached_property
    def encoder(self) -> VisionEncoder:
        device = pick_device(self.device)
        weights = fetch(self.settings.encoder, self.revision)
        return VisionEncoder(weights, self.settings.embed_size, device)

    def __call__(self, span: slice) -> dict[str, Part]:
        """Write the part's vectors, zero for a dropped row, and its pictures' problems."""
        view, encoder = View(self.pool, span), self.encoder
        # Not `view.dropped`: that reads the column which this stage is replacing.
        wanted = np.flatnonzero(view.source_problem.is_null())
        readers = read_pictures(view, self.pool.lookup("sources")["path"])
        problems: list[str | None] = [SOURCE_MISSING if gone else None for gone in view.missing]

        def frame(i: int) -> NDArray[np.uint8] | None:
            try:
                return np.asarray(encoder.framing(readers[i]()))
            except UnreadablePicture as error:
                problems[i] = str(error)
                return None

        size = BATCH[encoder.device.type]
        framed = prefetch(frame, wanted.tolist(), torch.get_num_threads(), ahead=2 * size)
        pictures = (picture for picture in framed if picture is not None)
        results = []
        while batch := list(islice(pictures, size)):
            results.append(encoder(np.stack(batch)))

        vectors = np.zeros((len(view.rows), encoder.width), np.float16)
        if results:
            vectors[[i for i in wanted if problems[i] is None]] = torch.cat(results).cpu().numpy()
        require(
            np.isfinite(vectors).all(),
            f"{self.settings.encoder} overflows on {encoder.device}, in rows {span.start:,} to "
            f"{span.stop:,}. Try --device cpu, or another encoder.",
        )
        root, found = self.pool.root, pa.table([problems], schema=SCHEMAS["pictures"])
        return {
            "image": Part(write_array(root, "image", vectors), len(vectors)),
            "pictures": Part(write_table(root, "pictures", found), len(found)),
        }
