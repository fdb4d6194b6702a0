"""The one rule for what is out of date.

A step or a plan records the `Version` of each column that it reads. It is stale once one of them
has another generation, and behind once one has another extent.

Verdicts are not stored, so the inputs that stand for them get their versions from what decides
them. The inputs "captions", "labels" and "metadata.NAME" are parts of stored columns, and have
only a generation.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import xxhash

from tailwise.columns.rules import Rules, withdrawal_count
from tailwise.columns.schemas import stored_table
from tailwise.store.manifest import Version
from tailwise.store.snapshot import Snapshot

# What to read, for work on the rows that are `usable`, `accepted` or kept in a `View`.
USABLE = ("samples", "removals", "checks")
ACCEPTED = (*USABLE, "cleaning")
KEPT = (*ACCEPTED, "duplicates")


def versions(pool: Snapshot, inputs: Iterable[str]) -> dict[str, Version]:
    return {name: version(pool, name) for name in inputs}


def version(pool: Snapshot, name: str) -> Version:
    if name in DERIVED:
        return DERIVED[name](pool)
    return Version(pool.generation(name), _extent(pool, name))


def changed(pool: Snapshot, recorded: Mapping[str, Version]) -> set[str]:
    """Those of the recorded inputs that have grown or been rewritten since."""
    return {name for name, then in recorded.items() if version(pool, name) != then}


def is_stale(pool: Snapshot, recorded: Mapping[str, Version]) -> bool:
    """Whether one of the recorded inputs has been rewritten since."""
    return any(version(pool, name).generation != then.generation for name, then in recorded.items())


def digest(*values: object) -> int:
    """A number that JSON readers hold exactly."""
    return xxhash.xxh3_64_intdigest(repr(values).encode()) >> 11


def _extent(pool: Snapshot, *columns: str) -> int:
    """Files never change, so their names stand for a column's values."""
    return digest([part.file for name in columns for part in pool.column(name).parts])


def _removals(pool: Snapshot) -> Version:
    """The rows that are withdrawn, gone from their sources, or copies of held-out pictures."""
    ranges = pool.lookup("sources")["ranges"].to_pylist() if pool.missing_sources else []
    missing = [ranges[number] for number in pool.missing_sources if ranges[number]]
    copies = np.asarray(stored_table(pool, "held_out_copies")["row"]).tobytes()
    gone = pool.column("retired").rows, withdrawal_count(pool)
    return Version(0, digest(gone, missing, copies))


def _checks(pool: Snapshot) -> Version:
    """Whether each picture is readable, and matches no evaluation set."""
    rules = Rules.of(pool)
    exclusions = pool.generation("matches") if rules.excluding else None
    checked = _extent(pool, "picture_problems", "pair_problems", "caption_scores", "matches")
    return Version(digest(exclusions), checked)


def _cleaning(pool: Snapshot) -> Version:
    if not (rules := Rules.of(pool)).cleaning:
        return Version(0, 0)
    scores = [pool.generation(name) for name in ("caption_scores", "recaption_places", "votes")]
    generation = digest(rules.delta, rules.recaptioning, rules.wrong_labels, scores)
    return Version(generation, _extent(pool, "recaption_scores", "votes"))


def _duplicates(pool: Snapshot) -> Version:
    if not (rules := Rules.of(pool)).drops_duplicates:
        return Version(0, 0)
    return Version(digest(rules.duplicate_cosine), _extent(pool, "gains"))


DERIVED: dict[str, Callable[[Snapshot], Version]] = {
    "samples": lambda pool: Version(0, pool.rows),
    "held_out": lambda pool: Version(digest(pool.column("samples").files.get("held_out")), 0),
    "removals": _removals,
    "checks": _checks,
    "cleaning": _cleaning,
    "duplicates": _duplicates,
}
