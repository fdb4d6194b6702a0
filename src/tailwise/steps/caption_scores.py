"""Scoring how well each caption fits its picture: the cosine of their vectors."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.rules import EncoderState
from tailwise.columns.schemas import table_of
from tailwise.columns.view import View
from tailwise.graph import BLANK, Step
from tailwise.models.loaded import Models
from tailwise.models.settings import PairSettings
from tailwise.steps.resources import Resources
from tailwise.steps.row_parts import append_parts
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer

if TYPE_CHECKING:
    from tailwise.models.pairs import PairEncoder

PART_ROWS, GIVEN_PART_ROWS = 2**10, 2**16

Halves = NDArray[np.float16]


class ScoreCaptions(Step):
    name = "score_captions"
    reads = ("pair_image_vectors", "captions")
    writes = {"caption_scores": BLANK, "caption_vectors": BLANK}

    def __init__(self, resources: Resources) -> None:
        self._resources = resources

    def update(self, writer: Writer) -> None:
        task = partial(_scored, writer.now, self._resources.models)
        rows = writer.now.column("caption_scores").rows, writer.now.column(self.reads[0]).rows
        append_parts(writer, "Scoring captions", task, *rows, PART_ROWS, self._resources.run_models)


class ScoreGivenCaptions(Step):
    """For a pool whose captions' vectors the user gave. A row has one for all its captions."""

    name = ScoreCaptions.name
    reads = ("image_vectors", "caption_vectors", "captions")
    writes = {"caption_scores": BLANK}

    def update(self, writer: Writer) -> None:
        task = partial(_scored_as_given, writer.now)
        rows = writer.now.column("caption_scores").rows, writer.now.column("caption_vectors").rows
        append_parts(writer, "Scoring captions", task, *rows, GIVEN_PART_ROWS)


def pair_encoder(pool: Snapshot, models: Models) -> "PairEncoder":
    name = pool.settings("pair_encoder", PairSettings).pair_encoder
    return models.pair(str(name), pool.state("pair_encoder", EncoderState).revision)


def score_captions(
    encoder: "PairEncoder", pictures: Halves, captions: list[str]
) -> tuple[Halves, NDArray[np.float32]]:
    """Each caption's vector, and its cosine to its picture's."""
    texts = encoder.checked(encoder.captions(captions))
    return texts, np.einsum("ij,ij->i", pictures, texts, dtype=np.float32)


def _scored(pool: Snapshot, models: Models, span: slice) -> dict[str, Any]:
    """Score every caption that is not blank. A row keeps the vector of its best."""
    captions = View(pool, span).samples["captions"].combine_chunks()
    pictures = pool.array("pair_image_vectors")[span]
    texts, owners = pc.list_flatten(captions), np.asarray(pc.list_parent_indices(captions))
    is_blank = np.asarray(pc.equal(pc.utf8_trim_whitespace(texts), ""))
    (scored,) = np.nonzero(~is_blank & np.asarray(pictures.any(1))[owners])
    scores = np.full(len(texts), np.nan, np.float32)
    vectors, scores[scored] = score_captions(
        pair_encoder(pool, models), pictures[owners[scored]], texts.take(scored).to_pylist()
    )
    by_score = np.argsort(-scores[scored], kind="stable")
    rows, firsts = np.unique(owners[scored][by_score], return_index=True)
    best, best_scores = np.zeros_like(pictures), np.full(len(pictures), np.nan, np.float32)
    best[rows], best_scores[rows] = vectors[by_score[firsts]], scores[scored][by_score[firsts]]
    return {"caption_vectors": best, "caption_scores": _table(captions, best_scores, scores)}


def _scored_as_given(pool: Snapshot, span: slice) -> dict[str, Any]:
    captions = View(pool, span).samples["captions"].combine_chunks()
    images, texts = (
        pool.array(name)[span].astype(np.float32) for name in ("image_vectors", "caption_vectors")
    )
    scores = np.einsum("ij,ij->i", images, texts)
    scores[~(images.any(1) & texts.any(1))] = np.nan
    return {"caption_scores": _table(captions, scores, scores[pc.list_parent_indices(captions)])}


def _table(captions: pa.Array, best: NDArray[np.float32], each: NDArray[np.float32]) -> pa.Table:
    ends = np.asarray(captions.offsets)
    lists = pa.ListArray.from_arrays(ends - ends[0], pa.array(each, from_pandas=True))
    return table_of("caption_scores", pa.array(best, from_pandas=True), lists)
