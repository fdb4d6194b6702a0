"""Embedding one part of a pool. Each core takes its own batches, or decodes them for a GPU."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from tailwise.devices import one_core_per_thread
from tailwise.errors import require
from tailwise.models.loaded import Models
from tailwise.models.pairs import PairEncoder
from tailwise.models.settings import EmbedSettings
from tailwise.models.vision import VisionEncoder
from tailwise.sources.picture_bytes import fetch, read_pictures
from tailwise.stages.copies import Copies
from tailwise.stages.decoding import Batch, Decoder, DecodingProcesses, Frames
from tailwise.store.files import write_part
from tailwise.store.manifest import Part
from tailwise.store.schemas import SCHEMAS
from tailwise.store.snapshot import Snapshot
from tailwise.store.view import SOURCE_MISSING, View
from tailwise.tasks import MOST_PROCESSES, prefetch, spans

BATCH = {"cpu": 2, "mps": 64, "cuda": 128}
PROCESSES_FROM_BATCHES = 8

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
        view, image, fits = View(self.pool, span), *map(self.pool.column, ("image", "fits"))
        encoders: dict[str, VisionEncoder] = {}
        if (
            pair := fits.made_by
            and span.start >= fits.rows
            and pair_encoder(self.pool, self.models)
        ):
            encoders["pair_image"] = pair
        shared = pair and pair.picture_identity == image.made_by["identity"]
        if span.start >= image.rows and not shared:
            settings = EmbedSettings(**image.made_by["settings"])
            encoders["image"] = self.models.vision(settings, image.made_by["revision"])

        values: dict[str, Halves | pa.Table] = {}
        if shared and span.start < image.rows:
            values["pair_image"] = self.pool.array("image")[span]
            problems: Problems = [None] * len(view.rows)
        else:
            encoding = Encoding(list(encoders.values()), self.start_method)
            vectors, problems = _encode(view, self._encodings.setdefault(tuple(encoders), encoding))
            values |= zip(encoders, vectors, strict=True)
        if span.start >= image.rows:
            values.setdefault("image", values.get("pair_image"))
            values["pictures"] = pa.table([problems], schema=SCHEMAS["pictures"])
        if pair:
            values["pair_text"], values["fits"] = _fit(view, pair, values["pair_image"], problems)
        return {name: Part(*write_part(self.pool.root, name, v)) for name, v in values.items()}


def pair_encoder(pool: Snapshot, models: Models) -> PairEncoder:
    made_by = pool.column("fits").made_by
    return models.pair(made_by["settings"]["encoder"], made_by["revision"])


def score_captions(
    encoder: PairEncoder, pictures: Halves, captions: list[str]
) -> tuple[Halves, NDArray[np.float32]]:
    """Each caption's vector, and its cosine to its picture's."""
    texts = _finite(encoder, encoder.captions(captions))
    return texts, np.einsum("ij,ij->i", pictures, texts, dtype=np.float32)


class Encoding:
    """Some encoders, and what lasts from one of their parts to the next."""

    def __init__(self, encoders: list[VisionEncoder], start_method: str) -> None:
        self.encoders, self.copies = encoders, Copies()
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


def _encode(view: View, encoding: Encoding) -> tuple[list[Halves], Problems]:
    encoders, copies = encoding.encoders, encoding.copies
    wanted = np.flatnonzero(
        pc.coalesce(view.source_problem, view.picture_problem).is_null()
    ).tolist()
    readers = read_pictures(view)
    known = pc.coalesce(view.picture_problem, pc.if_else(view.missing, SOURCE_MISSING, None))
    problems: Problems = known.to_pylist()
    device = encoders[0].device
    if device.type == "cpu":
        fetch([readers[i] for i in wanted])  # its batches are too small to merge reads
        wanted = copies.unseen({i: readers[i] for i in wanted})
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
            array[read] = _finite(encoder, torch.cat(blocks).cpu().numpy())
    if device.type == "cpu":
        copies.complete(vectors, problems)
    return vectors, problems


def _fit(
    view: View, encoder: PairEncoder, pictures: Halves, problems: Problems
) -> tuple[Halves, pa.Table]:
    """Score every caption that is not blank. A row keeps the vector of its best."""
    captions = view.samples["captions"].combine_chunks()
    texts, owners = pc.list_flatten(captions), np.asarray(pc.list_parent_indices(captions))
    blank = np.asarray(pc.equal(pc.utf8_trim_whitespace(texts), ""))
    (scored,) = np.nonzero(~blank & np.count_nonzero(pictures, 1)[owners].astype(bool))
    scores = np.full(len(texts), np.nan, np.float32)
    vectors, scores[scored] = score_captions(
        encoder, pictures[owners[scored]], texts.take(scored).to_pylist()
    )
    by_score = np.argsort(-scores[scored], kind="stable")
    rows, firsts = np.unique(owners[scored][by_score], return_index=True)
    best, best_scores = np.zeros_like(pictures), np.full(len(pictures), np.nan, np.float32)
    best[rows], best_scores[rows] = vectors[by_score[firsts]], scores[scored][by_score[firsts]]
    ends = np.asarray(captions.offsets)
    lists = pa.ListArray.from_arrays(ends - ends[0], pa.array(scores, from_pandas=True))
    fields = [pa.array(best_scores, from_pandas=True), lists, problems]
    return best, pa.table(fields, schema=SCHEMAS["fits"])


def _finite(encoder: VisionEncoder, vectors: Halves) -> Halves:
    require(
        np.isfinite(vectors).all(),
        f"{encoder.weights.name} overflows on {encoder.device}. Try --device cpu, or another "
        "encoder.",
    )
    return vectors
