"""The settings and thresholds that the verdicts on samples follow, as the steps recorded them."""

from dataclasses import dataclass, field
from typing import Any

from tailwise.store.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class EncoderState:
    """The state of the steps "embed" and "pair_encoder": which model made the vectors.

    For vectors that the user gave, `used` has the fingerprint of each file that was joined, and
    `served` the sources that each `--embeddings` gave vectors to.
    """

    identity: dict[str, Any] = field(default_factory=dict)
    revision: str | None = None
    used: dict[str, str] = field(default_factory=dict)
    served: dict[str, list[int]] = field(default_factory=dict)

    @property
    def is_given(self) -> bool:
        return "given" in self.identity


@dataclass(frozen=True, kw_only=True)
class CleaningState:
    """The state of the step "clean". A `delta` that the user gave suits only its `pair_encoder`."""

    is_on: bool = False
    recaptioning: bool = False
    wrong_labels: str = "keep"
    delta: float | None = None
    pair_encoder: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class DerivedDelta:
    """The state of the step "derive_delta". `quick_look_rows` is the size of a quick look."""

    delta: float | None = None
    pairs: int = 0
    quick_look_rows: int | None = None


@dataclass(frozen=True, kw_only=True)
class Withdrawals:
    """The state of "withdraw"."""

    rows: int = 0


@dataclass(frozen=True, kw_only=True)
class Rules:
    """`delta` is the lowest score of a good caption: the user's, or else the derived one.

    `duplicate_cosine` is None unless duplicates are dropped.
    """

    excluding: bool
    scores_captions: bool
    cleaning: bool
    delta: float | None
    recaptioning: bool
    wrong_labels: str
    duplicate_cosine: float | None

    @staticmethod
    def of(pool: Snapshot) -> "Rules":
        cleaning, gain = pool.state("clean", CleaningState), pool.step("gain").settings
        delta = given_delta(pool)
        if delta is None and cleaning.is_on:
            delta = pool.state("derive_delta", DerivedDelta).delta
        return Rules(
            excluding="exclude" in pool.manifest.steps,
            scores_captions="pair_encoder" in pool.manifest.steps,
            cleaning=cleaning.is_on,
            delta=delta if cleaning.is_on else None,
            recaptioning=cleaning.recaptioning,
            wrong_labels=cleaning.wrong_labels if cleaning.is_on else "keep",
            duplicate_cosine=gain["duplicate_cosine"] if gain.get("duplicates") == "drop" else None,
        )

    @property
    def drops_duplicates(self) -> bool:
        return self.duplicate_cosine is not None


def given_delta(pool: Snapshot) -> float | None:
    """Each pair encoder has its own scale, so a δ that was given for another one is void."""
    cleaning = pool.state("clean", CleaningState)
    pair_encoder = pool.state("pair_encoder", EncoderState).identity
    return cleaning.delta if cleaning.pair_encoder in ({}, pair_encoder) else None


def withdrawal_count(pool: Snapshot) -> int:
    return pool.state("withdraw", Withdrawals).rows
