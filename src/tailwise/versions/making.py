"""Making a plan by its method, and saving it as a new version."""

import re
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from tailwise import graph
from tailwise.columns import inputs
from tailwise.columns.rules import Rules
from tailwise.columns.selecting import mask_where
from tailwise.columns.table import COLUMNS
from tailwise.columns.view import scan
from tailwise.errors import TailwiseError, counted, notice, require
from tailwise.filters import choice, subset
from tailwise.mapped import scratch
from tailwise.methods.method import Candidates, Method, row_count
from tailwise.methods.settings import PlanOptions
from tailwise.methods.table import method_named
from tailwise.plans.plan import Plan
from tailwise.remote import is_remote
from tailwise.steps.cluster import Cluster
from tailwise.steps.gain import has_valid_gains
from tailwise.steps.held_out import DropHeldOutCopies
from tailwise.store.checksums import DamagedFile
from tailwise.store.files import write_array
from tailwise.store.manifest import Manifest
from tailwise.store.plan_records import PlanRecord, find_version, with_version
from tailwise.store.snapshot import Snapshot
from tailwise.store.writer import Writer
from tailwise.versions.facts import Facts
from tailwise.versions.pieces import with_pieces
from tailwise.versions.saved_plan import DamagedPlan, SavedPlan
from tailwise.versions.withheld import verdicts_key

DEFAULT = "default"

# What pictures, captions and labels are read from: always, and in a pool that is cleaned.
PINNED_COLUMNS = ("samples", "picture_checksums")
CLEANING_COLUMNS = ("caption_scores", "recaption_places", "recaptions", "recaption_scores", "votes")
CLEANING_STEPS = ("clean", "derive_delta", "pair_encoder")


def check_name(name: str) -> None:
    require(
        re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII),
        f"A plan cannot be named {name!r}. Use up to 64 letters, digits, dots, - and _.",
    )


def recorded_options(pool: Snapshot, name: str) -> PlanOptions:
    """Those of the newest version of `name`, or else of the default plan."""
    record = _newest_record(pool, name)
    return PlanOptions(**record.asked) if record else PlanOptions()


def _newest_record(pool: Snapshot, name: str) -> PlanRecord | None:
    for known in (known for known in (name, DEFAULT) if known in pool.manifest.plans):
        version, file = find_version(pool, known)
        try:
            return PlanRecord.read(pool, file)
        except DamagedFile as damage:
            if known == name:  # going on would silently lose its filters
                raise DamagedPlan.of(version, damage) from damage
            notice(f"{version} is damaged, so the plan {name} does not start from its settings.")
    return None


def require_same_clusters(pool: Snapshot, name: str, asked: PlanOptions, seen: Snapshot) -> None:
    """Each fit numbers the clusters anew, so a filter on them would pick other samples.

    A filter that the last version had speaks of that version's clusters. A new one speaks of those
    that the user has `seen`, before this run.
    """
    record = _newest_record(pool, name)
    for option, expression in choice.expressions(asked).items():
        if record and record.asked[option] == asked.filters[option]:
            meant = Facts(**record.facts).clusters
        else:
            meant = (seen if seen.step(Cluster.name).finished else pool).generation("clusters")
        if meant != pool.generation("clusters") and "cluster" in expression.columns:
            raise TailwiseError(
                f"The clusters have been fitted anew, so the numbers in {expression.about} now "
                "mean other samples. Find the new numbers with `tailwise explain KEY`, and give "
                f"`tailwise plan` a new --{option}, or none. Earlier versions stay as they are."
            )


def make_version(writer: Writer, name: str, asked: PlanOptions) -> None:
    """Unless the newest version has these options, and was made from the pool as it is."""
    graph.run(writer, DropHeldOutCopies())  # in case `add` was stopped before it got there
    pool = writer.now
    require(pool.rows, f"{pool.root} has no samples. Add some with `tailwise add SOURCE`.")
    method = method_named(asked.method).chosen_for(pool)
    options = replace(asked, method=method.name)
    if options.order == "auto":
        options = replace(options, order="shards" if any(map(is_remote, pool.roots)) else "shuffle")
    _require_columns(pool, method)
    choice.check(options, pool)
    listing = subset.digest(str(options.subset)) if options.subset else None
    with suppress(DamagedPlan):  # a new version takes its place
        if name in pool.manifest.plans:
            newest = SavedPlan(pool, name)
            before = newest.asked, newest.facts.subset, newest.settings.order
            if before == (asdict(asked), listing, options.order) and newest.is_current(pool):
                return

    candidates, facts = _candidates(pool, method, options)
    plan = method.plan(candidates, options)
    if options.order == "shards":
        plan.strata = with_pieces(plan.strata, pool)
    facts.subset, facts.clusters = listing, pool.generation("clusters")
    facts.verdicts = verdicts_key(pool, pool.rows)
    record = PlanRecord(
        asked=asdict(asked),
        settings=asdict(plan.settings),
        fingerprint=plan.fingerprint,
        arrays=_written_arrays(pool, plan),
        pins=_pins(pool),
        inputs=inputs.versions(pool, _inputs(pool, method, options)),
        facts=asdict(facts),
    )
    writer.commit({}, plans=with_version(pool.manifest, name, record.write(pool.root, name)))


def _require_columns(pool: Snapshot, method: Method) -> None:
    require(
        method.groups != "cluster" or pool.step(Cluster.name).finished,
        f"{pool.root} has no clusters yet. Run `tailwise curate`, or use --method classes or "
        "--method random, which need none.",
    )
    require(
        not (method.needs_gains or Rules.of(pool).drops_duplicates) or has_valid_gains(pool),
        f"{pool.root} has not been scored as it now is. Run `tailwise score`.",
    )


def _inputs(pool: Snapshot, method: Method, options: PlanOptions) -> list[str]:
    columns = filter(None, ["caption", "label", method.groups, *method.reads])
    own = [name for column in columns for name in COLUMNS[column].inputs]
    return [*inputs.KEPT, *own, *choice.inputs(options, pool)]


def _candidates(pool: Snapshot, method: Method, options: PlanOptions) -> tuple[Candidates, Facts]:
    passing = None
    if options.filters and (drawable := mask_where(pool, lambda view: view.drawable)).any():
        passing = choice.passing(pool, options, drawable)
    groups, weights, facts = scratch(pool.rows, np.int32), np.empty(0, np.float32), Facts()
    for view in scan(pool):
        ready = view.drawable if passing is None else passing[view.rows]
        own = np.zeros(len(view.rows), np.int32)
        if method.groups:
            own = np.asarray(COLUMNS[method.groups].read(view).fill_null(-1))
        drawn = ready & (own >= 0)
        if (some := method.weights(view, options)) is not None:
            drawn &= ~np.isnan(some)
            weights = weights if len(weights) else scratch(pool.rows, np.float32)
            weights[view.selection] = np.where(drawn, some, np.nan)
        groups[view.selection] = np.where(drawn, own, -1)

        has_label, has_caption = np.asarray(view.label.is_valid()), view.has_caption
        has_picture = np.asarray(view.samples["length"]) > 0
        counted_rows = {
            "filtered": view.drawable & ~ready,
            "left_out": ready & ~drawn,
            "pending": view.held_back,
            "without_label": drawn & ~has_label,
            "without_caption": drawn & ~has_caption,
            "without_text": drawn & ~has_caption & ~has_label,
            "without_picture": drawn & ~has_picture,
            "unopened": drawn & has_picture & ~view.reached("picture_problems"),
        }
        for name, rows in counted_rows.items():
            setattr(facts, name, getattr(facts, name) + int(np.count_nonzero(rows)))
    _tell(facts, row_count(groups), method.lacking(options))
    return Candidates(pool, groups, weights), facts


def _tell(facts: Facts, drawn: int, lacking: str) -> None:
    if facts.left_out:
        require(drawn, f"All {facts.left_out:,} samples have {lacking}.")
        notice(f"The plan leaves out {counted(facts.left_out, 'samples that have')} {lacking}.")
    if facts.pending:
        pending = f"{counted(facts.pending, 'samples that are')} pending; `tailwise curate` goes on"
        require(drawn, f"The pool has only {pending} with them.")
        notice(f"The plan leaves out {pending} with them.")
    if facts.without_text and facts.without_caption < drawn:
        notice(
            f"{counted(facts.without_text, 'samples in this plan have')} no caption and no "
            'class, and will get an empty caption. --where "caption is not null or label is not '
            'null" leaves such samples out.'
        )
    if facts.unopened:
        notice(
            f"{counted(facts.unopened, 'pictures in this plan have')} not been opened yet. "
            "`tailwise embed` drops those that are unreadable; until then, a Loader replaces them "
            "and a Dataset stops."
        )


def _written_arrays(pool: Snapshot, plan: Plan) -> dict[str, str]:
    arrays = vars(plan.strata).items()
    return {name: write_array(pool.root, f"plan-{name}", array) for name, array in arrays}


def _pins(pool: Snapshot) -> Manifest:
    columns = {name: pool.column(name) for name in PINNED_COLUMNS}
    if not Rules.of(pool).cleaning:
        return Manifest(columns=columns)
    columns |= {name: replace(pool.column(name), files={}) for name in CLEANING_COLUMNS}
    steps = {name: step for name, step in pool.manifest.steps.items() if name in CLEANING_STEPS}
    return Manifest(columns=columns, steps=steps)
