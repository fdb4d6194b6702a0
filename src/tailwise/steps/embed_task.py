"""Embedding one part of a pool. Each core takes its own batches, or decodes them for a GPU."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from tailwise.columns.rules import EncoderState
from tailwise.columns.schemas import table_of
from tailwise.columns.view import SOURCE_MISSING, View
from tailwise.devices import one_core_per_thread
from tailwise.models.loaded import Models
from tailwise.models.object_encoder import ObjectEncoder
from tailwise.models.settings import EmbedSettings, PairSettings
from tailwise.sources.picture_bytes import fetch, read_pictures
from tailwise.steps.caption_scores import pair_encoder
from tailwise.steps.decoding import Batch, Decoder, DecodingProcesses, Frames
from tailwise.steps.embed_cache import VectorCache
from tailwise.steps.whole_pictures import whole_pictures
from tailwise.store.files import write_part
from tailwise.store.manifest import Part
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import MOST_PROCESSES, prefetch, spans

if TYPE_CHECKING:  # a user's own encoder needs no transformers
    from tailwise.models.vision import VisionEncoder

BATCH = {"cpu": 2, "mps": 64, "cuda": 128}
PROCESSES_FROM_BATCHES = 8
IMAGE, PAIR_IMAGE = "image_vectors", "pair_image_vectors"
PROBLEMS = {IMAGE: "picture_problems", PAIR_IMAGE: "pair_problems"}
NO_DIRECTION = "the encoder gives it a vector of zeros or NaN"

Halves = NDArray[np.float16]
Problems = list[str | None]


@dataclass(frozen=True)
class EmbedTask:
    """Runs the encoders that `pool` records, on a part that lacks the vectors of one or both."""

    pool: Snapshot
    models: Models
    start_method: str  # of the processes that decode for a GPU
    _encodings: dict[tuple[str, ...], "Encoding"] = field(default_factory=dict)  # by the encoders

    def __call__(self, span: slice) -> dict[str, Part]:
        """Write the part's vectors, zero for a dropped row, and its pictures' problems."""
        pool, view = self.pool, View(self.pool, span)
        lacks_image = span.start >= pool.column(IMAGE).rows
        encoders: dict[str, VisionEncoder] = {}
        results: dict[str, tuple[Halves, Problems]] = {}
        has_pair_encoder = pool.settings("pair_encoder", PairSettings).pair_encoder
        if has_pair_encoder and span.start >= pool.column(PAIR_IMAGE).rows:
            encoders[PAIR_IMAGE] = pair_encoder(pool, self.models)
        state = pool.state("embed", EncoderState)
        is_one_model = any(own.picture_identity == state.identity for own in encoders.values())
        if is_one_model and not lacks_image:
            results[PAIR_IMAGE], encoders = (pool.array(IMAGE)[span], [None] * len(view.rows)), {}
        elif lacks_image and not is_one_model:
            encoder = self.models.vision(pool.settings("embed", EmbedSettings), state.revision)
            if isinstance(encoder, ObjectEncoder):
                results[IMAGE] = _encode_with_object(view, encoder)
            else:
                encoders[IMAGE] = encoder
        if encoders:
            encoding = Encoding(list(encoders.values()), self.start_method)
            vectors, problems = _encode(view, self._encodings.setdefault(tuple(encoders), encoding))
            results |= {name: (own, problems) for name, own in zip(encoders, vectors, strict=True)}
        if lacks_image and is_one_model:
            results[IMAGE] = results[PAIR_IMAGE]

        values: dict[str, Halves | pa.Table] = {}
        for name, (own, problems) in results.items():
            values |= {name: own, PROBLEMS[name]: table_of(PROBLEMS[name], problems)}
        return {name: Part(*write_part(pool.root, name, own)) for name, own in values.items()}


class Encoding:
    """Some encoders, and what lasts from one of their parts to the next."""

    def __init__(self, encoders: list["VisionEncoder"], start_method: str) -> None:
        self.encoders, self.cache = encoders, VectorCache()
        self.decoder = Decoder([encoder.framing for encoder in encoders])
        self._start_method = start_method
        self._processes: DecodingProcesses | None = None

    def decoded_ahead(self, batches: list[Batch], cores: int) -> Iterable[Frames]:
        if self.encoders[0].device.type != "cuda" or len(batches) < PROCESSES_FROM_BATCHES:
            return prefetch(self.decoder.__getitem__, batches, cores, ahead=cores)
        if not self._processes:
            count = min(cores, MOST_PROCESSES)
            self._processes = DecodingProcesses(self.decoder, count, self._start_method)
        return self._processes(batches)


def _known_problems(view: View) -> tuple[list[int], Problems]:
    """The places of the pictures to read, and what is known to be wrong with the others."""
    wanted = np.flatnonzero(pc.coalesce(view.source_problem, view.picture_problem).is_null())
    known = pc.coalesce(view.picture_problem, pc.if_else(view.missing, SOURCE_MISSING, None))
    return wanted.tolist(), known.to_pylist()


def _encode_with_object(view: View, encoder: ObjectEncoder) -> tuple[Halves, Problems]:
    wanted, problems = _known_problems(view)
    vectors = np.zeros((len(view.rows), encoder.width), np.float16)
    for pictures, unread in whole_pictures(view, wanted, encoder.batch_size, encoder.picture_size):
        if places := list(pictures):
            vectors[places] = encoder(list(pictures.values()))
            unread |= {place: NO_DIRECTION for place in places if not vectors[place].any()}
        for place, problem in unread.items():
            problems[place] = problem
    return vectors, problems


def _encode(view: View, encoding: Encoding) -> tuple[list[Halves], Problems]:
    encoders, cache, readers = encoding.encoders, encoding.cache, read_pictures(view)
    wanted, problems = _known_problems(view)
    device = encoders[0].device
    if device.type == "cpu":
        fetch([readers[i] for i in wanted])  # its batches are too small to merge reads
        wanted = cache.unseen({i: readers[i] for i in wanted})
    places = (wanted[span] for span in spans(0, len(wanted), BATCH[device.type]))
    batches = [{place: readers[place] for place in some} for some in places]

    def encoded(decoded: Frames) -> Frames:
        torch.init_num_threads()
        pixels, unread, fault = decoded
        return [encode(own) for encode, own in zip(encoders, pixels, strict=False)], unread, fault

    results: list[list[torch.Tensor]] = [[] for _ in encoders]
    with one_core_per_thread() as cores:
        if device.type == "cpu":
            done = prefetch(lambda own: encoded(encoding.decoder[own]), batches, cores, 2 * cores)
        else:
            done = map(encoded, encoding.decoded_ahead(batches, cores))
        for found, unread, fault in done:
            if fault:
                raise fault
            for i, problem in unread.items():
                problems[i] = problem
            for blocks, own in zip(results, found, strict=False):
                blocks.append(own)

    read = [i for i in wanted if problems[i] is None]
    vectors = [np.zeros((len(view.rows), encoder.width), np.float16) for encoder in encoders]
    for encoder, blocks, array in zip(encoders, results, vectors, strict=True):
        if read:
            array[read] = encoder.checked(torch.cat(blocks).cpu().numpy())
    if device.type == "cpu":
        cache.fill_in_copies(vectors, problems)
    return vectors, problems
