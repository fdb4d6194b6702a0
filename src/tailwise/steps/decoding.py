"""Decoding batches of pictures for the encoders: in this thread, or in processes for a GPU."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from tailwise.errors import TailwiseError
from tailwise.images.decode import UnreadablePicture
from tailwise.images.framing import Framing, framed
from tailwise.sources.picture_bytes import Picture, fetch

# Pictures by their places in a part.
Batch = dict[int, Picture]
# A tensor for each encoder, why some pictures are not in it, and a fault that stops the run.
Frames = tuple[list[torch.Tensor], dict[int, str], TailwiseError | None]


class Decoder(Dataset[Frames]):
    def __init__(self, framings: list[Framing]) -> None:
        self._framings = framings

    def __getitem__(self, batch: Batch) -> Frames:
        frames, unread = [], {}
        try:
            for place, read in zip(batch, fetch(list(batch.values())), strict=True):
                try:
                    frames.append(framed(read(), self._framings))
                except UnreadablePicture as error:
                    unread[place] = str(error)
        except TailwiseError as error:  # raised in a worker, it would come with a traceback
            return [], {}, error
        return [torch.from_numpy(np.stack(own)) for own in zip(*frames, strict=True)], unread, None


class DecodingProcesses:
    """Threads decode some 2,000 pictures a second between them, too few for a GPU.

    The processes start with the first part, and serve all the later ones.
    """

    def __init__(self, decoder: Decoder, count: int, start_method: str) -> None:
        self._batches: list[Batch] = []
        self._loader = DataLoader(
            decoder,
            batch_size=None,
            sampler=self._batches,
            num_workers=count,
            persistent_workers=True,
            pin_memory=torch.cuda.is_available(),
            multiprocessing_context=start_method,
        )

    def __call__(self, batches: list[Batch]) -> Iterator[Frames]:
        self._batches[:] = batches
        return iter(self._loader)
