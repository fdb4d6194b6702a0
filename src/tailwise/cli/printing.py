"""A pool's summary, as text or JSON."""

import json
import shlex
import sys
import warnings
from collections.abc import Iterator
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, TextIO

from tailwise.cli import explaining
from tailwise.errors import TailwiseWarning, counted, inert
from tailwise.models.settings import NO_CAPTIONER
from tailwise.plans.settings import FilterSettings
from tailwise.sources.settings import in_one_line

if TYPE_CHECKING:
    from tailwise.api.pool import Pool

Summary = dict[str, Any]
SOURCE_PROBLEMS = 5
ABOUT_WIDTH = 36


class Section(Flag):
    SAMPLES = auto()
    VECTORS = auto()
    CLEANING = auto()
    GAINS = auto()
    CLUSTERS = auto()
    OWN_COLUMNS = auto()
    PLANS = auto()


def show(
    pool: "Pool",
    as_json: bool,
    sections: Section,
    plan: str | None = None,
    stars: dict[str, float] | None = None,
    *,
    reported: bool = False,
) -> None:
    """Print the sections, then what the plan does and how to train from it."""
    from tailwise.api.summary import summarise  # `--help` needs no pyarrow
    from tailwise.store.files import REPORT, nearby

    summary = summarise(pool)
    if as_json:
        extra = {"plan": plan and summary["plans"][plan]["version"], "stars": stars}
        extra["report"] = reported and str(pool.path / REPORT)
        print(json.dumps(summary | {name: v for name, v in extra.items() if v}, indent=2))
        return
    lines = [line for section in sections for line in WRITERS[section](summary)]
    if plan:
        lines += _effect(summary["plans"][plan])
        if stars:
            before, after = stars["pool_share"], stars["epoch_share"]
            lines += ["", f"Stars are {before:.1%} of the pool and {after:.1%} of an epoch."]
        if reported:
            lines += ["", f"Look inside: {nearby(pool.path / REPORT)}"]
        lines += _snippet(nearby(pool.path), summary["plans"][plan])
    print("\n".join(map(inert, lines)))


def show_result(result: Summary, as_json: bool, *lines: str) -> None:
    print(json.dumps(result, indent=2) if as_json else "\n".join(map(inert, lines)))


def show_samples(records: list[explaining.Record], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"samples": records}, indent=2))
    else:
        print("\n\n".join("\n".join(map(inert, explaining.lines(r))) for r in records))


def show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    if issubclass(category, TailwiseWarning):
        print(f"Note: {message}", file=sys.stderr)
    else:
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))


def _samples(summary: Summary) -> Iterator[str]:
    pending = f", {summary['pending']:,} pending" if summary["pending"] else ""
    sources = counted(summary["sources"], "sources")
    yield (
        f"Samples   {summary['kept']:,} kept, {summary['dropped']:,} dropped{pending}, "
        f"from {sources}; {summary['captioned']:,} with captions, {summary['classes']:,} classes"
    )
    if any(summary["read"].values()):
        yield f"          {in_one_line(summary['read'])}"
    for status, name in ("kept", "changes"), ("dropped", "reasons"), ("pending", "waiting"):
        for reason, count in summary[name].items():
            yield f"          {count:,} {status}: {reason}"
    if excluded := summary["excluded"]:
        first, *more = excluded["sources"]
        others = f" and {len(more):,} more" if more else ""
        yield f"          checked against {excluded['pictures']:,} pictures of {first}{others}"
    problems = summary["source_problems"]
    for source in problems[:SOURCE_PROBLEMS]:
        yield f"          {source['path']} {source['problem']}."
    if len(problems) > SOURCE_PROBLEMS:
        yield f"          {len(problems):,} sources have problems; --json lists them all."
    if summary["quick_look"]:
        yield "          This is a quick look. The same command without --limit adds the rest."


def _vectors(summary: Summary) -> Iterator[str]:
    if not (vectors := summary["vectors"]):
        yield "Vectors   none yet: run `tailwise curate`"
        return
    origin = vectors["embeddings"] or vectors["encoder"]
    if vectors["size"]:
        origin += f" at {vectors['size']} px"
    yield f"Vectors   {origin}, {vectors['width']} wide"
    if vectors["pair_encoder"]:
        yield f"          {vectors['pair_encoder']} for pictures and captions together"
    if missing := summary["rows"] - vectors["rows"]:
        yield f"          {missing:,} rows to go: run `tailwise curate`"


def _cleaning(summary: Summary) -> Iterator[str]:
    if not (cleaning := summary["cleaning"]):
        return
    checks = []
    if cleaning["captions"] and cleaning["delta"] is None:
        checks.append("no δ yet: run `tailwise clean`")
    elif cleaning["captions"]:
        pairs, captioner = cleaning["derived_from"], cleaning["captioner"]
        origin = f"derived from {pairs:,} pairs" if pairs else "as given"
        fate = "dropped" if captioner == NO_CAPTIONER else f"recaptioned by {captioner}"
        checks.append(f"δ = {cleaning['delta']:.4g}, {origin}; below it, {fate}")
    if cleaning["labels"]:
        checks.append(f"labels that the neighbours outvote: {cleaning['wrong_labels']}")
    for number, check in enumerate(checks):
        yield f"{'' if number else 'Cleaning':<10}{check}"


def _gains(summary: Summary) -> Iterator[str]:
    if not (gains := summary["gains"]):
        yield "Gains     none yet: run `tailwise curate`"
        return
    means = ", ".join(f"{k} {mean:.3f}" for k, mean in gains["means"].items() if mean is not None)
    yield f"Gains     {gains['scored']:,} scored, k = {gains['neighbours']}; means: {means}"
    if not gains["current"]:
        yield "          The pool has changed since: run `tailwise curate`."
    if (repeats := gains["repeats"])["count"]:
        advice = "; --duplicates drop leaves them out" if gains["duplicates"] == "keep" else ""
        pictures = f"{repeats['originals']:,} pictures"
        yield f"          {repeats['count']:,} near-duplicates of {pictures}{advice}"
    for picture in repeats["placeholders"]:
        yield (
            f"          Likely a placeholder: {picture['key']} in {picture['source']} comes "
            f"{picture['samples']:,} times, under many captions."
        )


def _clusters(summary: Summary) -> Iterator[str]:
    if not (clusters := summary["clusters"]):
        yield "Clusters  none yet: run `tailwise curate`"
        return
    merge, way = clusters["merge"], "linked from finer ones"
    if merge:
        way = f"from k = {clusters['k']:,} merged at cosine {merge:.2f}"
    vectors = "centred vectors" if clusters["centred"] else "vectors"
    if clusters["text_weight"]:
        vectors += f", text weight {clusters['text_weight']:g}"
    yield f"Clusters  {clusters['count']:,}, {way}, fitted on {clusters['fitted_on']:,} {vectors}"
    if clusters["joined"]:
        new = clusters["count"] - clusters["clusters"]
        yield f"          Since then {clusters['joined']:,} samples came, and {new:,} new clusters."
    if clusters["refit_due"]:
        yield "          A full refit is due: `tailwise curate --refit --clusters auto`."


def _own_columns(summary: Summary) -> Iterator[str]:
    for number, (name, column) in enumerate(summary["own_columns"].items()):
        origin = f"computed by {column['computed_by']}" if column["computed_by"] else "attached"
        state = "out of date: run its step again" if column["outdated"] else None
        state = state or counted(column["values"], "values")
        yield f"{'' if number else 'Columns':<10}{name}, {origin}; {state}"


def _plans(summary: Summary) -> Iterator[str]:
    for problem in summary["plan_problems"]:
        yield f"Plan      {problem}"
    if not summary["plans"] and not summary["plan_problems"]:
        yield "Plan      none yet: run `tailwise plan`"
    for name, plan in summary["plans"].items():
        yield from _heading(plan)
        if not plan["current"]:
            yield f"          The pool has changed since: run `tailwise curate --name {name}`."


WRITERS = {
    Section.SAMPLES: _samples,
    Section.VECTORS: _vectors,
    Section.CLEANING: _cleaning,
    Section.GAINS: _gains,
    Section.CLUSTERS: _clusters,
    Section.OWN_COLUMNS: _own_columns,
    Section.PLANS: _plans,
}


def _heading(plan: Summary) -> Iterator[str]:
    settings = plan["settings"]
    details = ", ".join([settings["method"], *plan["details"]])
    lengths = " and ".join(f"{length:,}" for length in dict.fromkeys(plan["epoch_lengths"]))
    yield f"Plan      {plan['version']}: {lengths} samples an epoch ({details})"
    named = FilterSettings().updated(settings).filters
    if filters := [f"--{name} {shlex.quote(text)}" for name, text in named.items()]:
        total = plan["samples"] + plan["filtered"]
        yield f"          from the {plan['samples']:,} of {total:,} that pass {' '.join(filters)}"


def _effect(plan: Summary) -> Iterator[str]:
    yield from _heading(plan)
    if "quarters" in plan:
        yield from _quarters(plan["quarters"])
    elif plan["strata"] > 1 and "largest" in plan:
        yield from _largest(plan)


def _quarters(phases: list[list[float]]) -> Iterator[str]:
    heads = ["of epoch"] if len(phases) == 1 else ["even epochs", "odd epochs"]
    yield from ("", f"{'Quarters of the pool':<22}" + "".join(f"{head:>13}" for head in heads))
    for name, *shares in zip(["highest gain", "high", "low", "lowest gain"], *phases, strict=True):
        yield f"  {name:<20}" + "".join(f"{share:>13.1%}" for share in shares)


def _largest(plan: Summary) -> Iterator[str]:
    kind, smallest = plan["groups"], plan["smallest_half"]
    rows = [(f"  {_shortened(stratum['about'])}", stratum) for stratum in plan["largest"]]
    rows.append((f"Smallest half ({smallest['strata']:,} {kind})", smallest))
    yield ""
    yield f"{f'Largest {kind}':<{ABOUT_WIDTH + 2}} {'samples':>11} {'of pool':>8} {'of epoch':>9}"
    for name, row in rows:
        shares = f"{row['pool_share']:>8.1%} {row['epoch_share']:>9.1%}"
        yield f"{name:<{ABOUT_WIDTH + 2}} {row['samples']:>11,} {shares}"


def _shortened(text: str) -> str:
    return text if len(text) <= ABOUT_WIDTH else text[: ABOUT_WIDTH - 3] + "..."


def _snippet(pool: str, plan: Summary) -> Iterator[str]:
    path = json.dumps(pool, ensure_ascii=False)
    target = "labels" if plan["target"] == "label" else "captions"
    batch = min(256, *plan["epoch_lengths"])
    if not plan["has_pictures"]:
        yield from (
            "",
            "It has no pictures. Write it out with `tailwise export`, or use a Sampler.",
        )
        return
    yield from ("", "Train from it:", "")
    yield f'    plan = tailwise.Pool({path}).plan("{plan["version"]}")'
    yield f"    for batch in tailwise.Loader(plan, batch_size={batch}, size=224):  # one epoch"
    yield f"        images, {target} = tailwise.normalize(batch.images), batch.{target}"
