"""Clean: vote on labels, and give new captions to the rows whose own do not fit."""

from dataclasses import replace

import pyarrow.compute as pc

from tailwise import graph
from tailwise.columns.rules import CleaningState, EncoderState, Rules, given_delta
from tailwise.errors import notice, require
from tailwise.graph import Step
from tailwise.models.settings import NO_CAPTIONER, CleanSettings
from tailwise.steps.derive_delta import DeriveDelta
from tailwise.steps.recaption import Recaption, ScoreNewCaptions
from tailwise.steps.resources import Resources
from tailwise.steps.vote import Vote
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer


class RecordCleaning(Step):
    """It writes no column: verdicts follow from the stored scores and the rules that it records."""

    name = "clean"
    always_runs = True
    settings: CleanSettings

    def __init__(self, settings: CleanSettings) -> None:
        self.settings = settings

    def update(self, writer: Writer) -> None:
        settings = self.settings
        state = CleaningState(
            is_on=settings.clean,
            recaptioning=settings.captioner != NO_CAPTIONER,
            wrong_labels=settings.wrong_labels,
            delta=None if settings.delta == "auto" else settings.delta,
            pair_encoder=writer.now.state("pair_encoder", EncoderState).identity,
        )
        graph.record_state(writer, self.name, state)


def recorded_settings(pool: Snapshot) -> CleanSettings:
    """A derived δ is not part of these, nor is one that was given for another pair encoder."""
    settings = pool.settings(RecordCleaning.name, CleanSettings)
    return replace(settings, delta="auto") if given_delta(pool) is None else settings


def has_captions(pool: Snapshot) -> bool:
    return any(len(pc.list_flatten(chunk)) for chunk in pool.samples["captions"].chunks)


def record(writer: Writer, settings: CleanSettings, *, derive_again: bool) -> None:
    if settings != CleanSettings() or RecordCleaning.name in writer.now.manifest.steps:
        graph.run(writer, RecordCleaning(settings))
    if derive_again or settings.delta != "auto":
        graph.remove(writer, DeriveDelta.name)


def clean(
    writer: Writer, resources: Resources, *, start: int, fewest: int | None, rebuild: bool
) -> None:
    """Decide on the rows from `start` on, by the recorded settings.

    With `fewest`, δ waits until that many captions have come. With `rebuild`, the captions of
    other captioners are replaced.
    """
    settings, rules = recorded_settings(writer.now), Rules.of(writer.now)
    if not rules.cleaning:
        return
    if rules.wrong_labels != "keep":
        graph.run(writer, Vote(resources.compute.run))
    if not rules.scores_captions:
        if not writer.now.column("votes").files:
            notice("Nothing was cleaned: the pool has no captions, and no labels to vote on.")
        return
    if settings.delta == "auto":
        graph.run(writer, DeriveDelta(fewest))
    if (delta := Rules.of(writer.now).delta) is None:
        return
    if writer.now.state("pair_encoder", EncoderState).is_given:
        require(
            not rules.recaptioning,
            "The captions' vectors come from --embeddings, so no model can check a new caption. "
            "Give --captioner none to drop the mismatched pairs, or --pair-encoder NAME --rebuild.",
        )
    graph.run(writer, ScoreNewCaptions(resources))  # those that a stopped run left unscored
    graph.run(writer, Recaption(settings, resources, start if delta == rules.delta else 0, rebuild))
    graph.run(writer, ScoreNewCaptions(resources))
