"""Some rows of a pool. Status, reason, caption and label are derived here and nowhere else."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.rules import Rules
from tailwise.columns.schemas import stored_table
from tailwise.columns.stored import Mask, Stored, Values, first, floats, mask
from tailwise.store.files import BATCH_BYTES
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import spans

RETIRED = "changed or gone from its source"
SOURCE_MISSING = "its source is missing"
WITHDRAWN = "withdrawn"
NO_VECTOR = "has no vector in the embeddings"
EXCLUDED = "matches an excluded picture"
HELD_OUT_COPY = "a copy of a validation or test picture"
MISMATCHED = "caption does not fit the picture"
NO_CAPTION = "has no caption"
MISMATCHED_AGAIN = "new caption does not fit the picture either"
WRONG_LABEL = "neighbours vote against its label"
DUPLICATE = "duplicate of an earlier picture"
RECAPTIONED, TRIMMED, RELABELLED = "recaptioned", "some captions removed", "relabelled"
WAITING = "waiting for a new caption"
SCAN_ROWS = 2**20


class View(Stored):
    """Each value is computed when it is asked for. Verdicts follow from stored scores and the
    recorded thresholds, so a new threshold rewrites nothing.
    """

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(self.pool)

    # Reasons to drop a row, in the order of the steps

    @property
    def missing(self) -> Mask:
        return np.isin(self.samples["source"].to_numpy(), self.pool.missing_sources)

    @cached_property
    def retired(self) -> Mask:
        return np.isin(self.rows, stored_table(self.pool, "retired")["row"].to_numpy())

    @property
    def withdrawn(self) -> Mask:
        return mask(pc.equal(self.samples["problem"], WITHDRAWN).fill_null(False))

    @property
    def source_problem(self) -> Values:
        """The reasons that `add` knows of, before any picture is opened."""
        retired, missing = (
            _reason_where(self.retired, RETIRED),
            _reason_where(self.missing, SOURCE_MISSING),
        )
        return pc.coalesce(
            _reason_where(self.withdrawn, WITHDRAWN), retired, self.samples["problem"], missing
        )

    @property
    def picture_problem(self) -> Values:
        return pc.coalesce(
            self.field("picture_problems", "problem"), self.field("pair_problems", "problem")
        )

    @property
    def readable(self) -> Mask:
        """Whether the row has an image vector of a sample that is still the same."""
        problem = pc.coalesce(self.samples["problem"], self.picture_problem)
        return self.reached("picture_problems") & ~self.retired & mask(problem.is_null())

    @property
    def excluded(self) -> Mask:
        return mask(self.field("matches", "matched").fill_null(False))

    @property
    def unmatched(self) -> Mask:
        """Whether the row has yet to be compared with the evaluation sets."""
        return ~self.reached("matches") & self.rules.excluding

    @cached_property
    def _problem(self) -> Values:
        is_copy = np.isin(self.rows, stored_table(self.pool, "held_out_copies")["row"].to_numpy())
        held_out = _reason_where(is_copy, HELD_OUT_COPY), _reason_where(self.excluded, EXCLUDED)
        return pc.coalesce(self.source_problem, self.picture_problem, *held_out)

    @cached_property
    def usable(self) -> Mask:
        """Whether the row is ready for the cleaner."""
        ready = self.reached("picture_problems") & mask(self._problem.is_null())
        if self.rules.scores_captions:
            ready &= self.reached("caption_scores")
        return ready & ~self.unmatched

    @cached_property
    def _rejection(self) -> Values:
        if not self.rules.cleaning:
            return self._problem
        again = self.mismatched & (self._recaption_score < self._delta)
        hopeless = self.mismatched & (self.recaption_place < 0) & (not self.rules.recaptioning)
        blank = np.isnan(self._score)
        return pc.coalesce(
            self._problem,
            _reason_where(self._outvoted & ~self._relabelled, WRONG_LABEL),
            _reason_where(again, MISMATCHED_AGAIN),
            _reason_where(hopeless & blank, NO_CAPTION),
            _reason_where(hopeless, MISMATCHED),
        )

    @cached_property
    def _drop(self) -> Values:
        if not self.rules.drops_duplicates:
            return self._rejection
        return pc.coalesce(self._rejection, _reason_where(self.duplicate_of.is_valid(), DUPLICATE))

    # Cleaning

    @property
    def _delta(self) -> np.float32:
        return np.float32(np.nan if self.rules.delta is None else self.rules.delta)

    @cached_property
    def _score(self) -> NDArray[np.float32]:
        return floats(self.field("caption_scores", "score"))

    @cached_property
    def _recaption_score(self) -> NDArray[np.float32]:
        return floats(self.field("recaption_scores", "score", self.recaption_place))

    @cached_property
    def _needs_caption(self) -> Mask:
        """A labelled picture that came without a caption needs none."""
        if not (self.rules.cleaning and self.rules.scores_captions):
            return np.zeros(len(self.rows), bool)
        lengths = pc.list_value_length(self.samples["captions"]).to_numpy()
        return np.asarray((lengths > 0) | mask(self.samples["label"].is_null()))

    @cached_property
    def mismatched(self) -> Mask:
        """Whether none of the row's own captions passes the check."""
        checked = self._needs_caption & self.reached("caption_scores") & ~np.isnan(self._delta)
        return np.asarray(checked & ~(self._score >= self._delta))

    @cached_property
    def recaptioned(self) -> Mask:
        return self.mismatched & (self._recaption_score >= self._delta)

    @property
    def awaits_caption(self) -> Mask:
        unanswered = self.mismatched & np.isnan(self._recaption_score)
        return unanswered & self.usable & mask(self._rejection.is_null())

    @cached_property
    def _outvoted(self) -> Mask:
        heeded = self.rules.wrong_labels != "keep"
        return mask(self.field("votes", "outvoted").fill_null(False)) & np.bool_(heeded)

    @cached_property
    def _relabelled(self) -> Mask:
        wanted = self.rules.wrong_labels == "relabel"
        return self._outvoted & mask(self.field("votes", "label").is_valid()) & wanted

    @cached_property
    def unchecked(self) -> Mask:
        """Whether a check that the user asked for has yet to decide on the row."""
        waiting = self.unmatched
        if self.rules.cleaning:
            decided = (self._score >= self._delta) | self.recaptioned
            waiting |= ~self.usable | (self._needs_caption & ~decided)
            if self.rules.wrong_labels != "keep":
                unjudged = mask(self.field("votes", "outvoted").is_null())
                waiting |= unjudged & mask(self.samples["label"].is_valid())
        return waiting

    @cached_property
    def accepted(self) -> Mask:
        """Whether the row has passed cleaning. Being a duplicate comes after that."""
        return self.usable & ~self.unchecked & mask(self._rejection.is_null())

    # What users see

    @cached_property
    def dropped(self) -> Mask:
        return mask(self._drop.is_valid())

    @cached_property
    def held_back(self) -> Mask:
        """Pending rows that no plan may draw yet."""
        return ~self.dropped & (self.unchecked | (self.rules.drops_duplicates & (self.arrival < 0)))

    @property
    def drawable(self) -> Mask:
        return ~self.dropped & ~self.held_back

    @cached_property
    def pending(self) -> Mask:
        unseen = ~self.reached("picture_problems") & ("embed" in self.pool.manifest.steps)
        return self.held_back | (unseen & ~self.dropped)

    @property
    def status(self) -> Values:
        return pc.if_else(self.dropped, "dropped", pc.if_else(self.pending, "pending", "kept"))

    @property
    def reason(self) -> Values:
        if not self.rules.cleaning:
            return self._drop
        lengths = [pc.list_value_length(c) for c in (self.captions, self.samples["captions"])]
        return pc.coalesce(
            self._drop,
            _reason_where(self.awaits_caption, WAITING),
            _reason_where(self.recaptioned & self._relabelled, f"{RECAPTIONED} and {RELABELLED}"),
            _reason_where(self.recaptioned, RECAPTIONED),
            _reason_where(self._relabelled, RELABELLED),
            _reason_where(pc.less(*lengths), TRIMMED),
        )

    @cached_property
    def captions(self) -> Values:
        """Those of the row's own captions that pass, or its new one, or else all its own."""
        own = self.samples["captions"]
        if np.isnan(self._delta):
            return own
        owners = np.asarray(pc.list_parent_indices(own))
        kept = ~self.recaptioned[owners]
        scored = self._score[owners] >= self._delta
        scores = self.field("caption_scores", "scores").filter(self._score >= self._delta)
        kept[scored] = floats(pc.list_flatten(scores)) >= self._delta
        new = self.field("recaptions", "caption", self.recaption_place).filter(self.recaptioned)
        owners = np.concatenate([owners[kept], np.flatnonzero(self.recaptioned)])
        texts = pa.chunked_array([*pc.list_flatten(own).filter(kept).chunks, *new.chunks], new.type)
        ends = np.cumsum(np.bincount(owners + 1, minlength=len(self.rows) + 1))
        ordered = texts.take(np.argsort(owners, kind="stable")).combine_chunks()
        return pa.chunked_array([pa.ListArray.from_arrays(ends, ordered, own.type)])

    @property
    def caption(self) -> Values:
        return first(self.captions)

    @property
    def has_caption(self) -> Mask:
        return np.asarray(pc.list_value_length(self.captions)) > 0

    def caption_in_turn(self, turns: NDArray[np.int64]) -> Values:
        """Each row's caption number `turn`, counting round and round."""
        lengths = np.asarray(pc.list_value_length(self.captions), np.int64)
        places = np.cumsum(lengths) - lengths + turns % np.maximum(lengths, 1)
        return pc.list_flatten(self.captions).take(pa.array(places, mask=lengths == 0))

    @property
    def score(self) -> Values:
        scores = np.where(self.recaptioned, self._recaption_score, self._score)
        return pa.array(scores, from_pandas=True)

    @property
    def label(self) -> Values:
        if not self.rules.cleaning:
            return self.samples["label"]
        return pc.if_else(self._relabelled, self.field("votes", "label"), self.samples["label"])

    def name_of(self, labels: Values) -> Values:
        classes = self.pool.lookup("classes")
        return classes["name"].take(pc.index_in(labels, classes["label"].combine_chunks()))

    @property
    def source(self) -> Values:
        return self.pool.lookup("sources")["path"].take(self.samples["source"])

    @property
    def cluster(self) -> Values:
        clusters = self.numbers("clusters")
        return pa.array(clusters, pa.int32(), mask=(clusters < 0) | self.dropped | self.pending)

    @property
    def duplicate_of(self) -> Values:
        return self.field("gains", "original", self.arrival)


def scan(pool: Snapshot, start: int = 0, stop: int | None = None) -> Iterator[View]:
    """These rows of the pool, a million at a time, or fewer where their captions are long."""
    rows, samples = SCAN_ROWS, pool.samples
    if samples.get_total_buffer_size() > BATCH_BYTES:
        row_bytes = max(batch.nbytes // max(len(batch), 1) for batch in samples.to_batches())
        rows = min(rows, BATCH_BYTES // row_bytes + 1)
    return (View(pool, span) for span in spans(start, pool.rows if stop is None else stop, rows))


def _reason_where(where: Any, reason: str) -> Values:
    return pc.if_else(where, reason, None)
