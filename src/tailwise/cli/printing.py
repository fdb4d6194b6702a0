"""A pool's summary, as text or JSON."""

import json
import os
import sys
import warnings
from collections.abc import Iterator
from enum import Flag, auto
from typing import TYPE_CHECKING, Any, TextIO

from tailwise.errors import TailwiseWarning

if TYPE_CHECKING:
    from tailwise.pipeline.pool import Pool

Summary = dict[str, Any]
SOURCE_PROBLEMS = 5
ABOUT_WIDTH = 36


class Section(Flag):
    SAMPLES = auto()
    VECTORS = auto()
    CLUSTERS = auto()
    PLANS = auto()


def show(
    pool: "Pool",
    as_json: bool,
    sections: Section,
    plan: str | None = None,
    stars: dict[str, float] | None = None,
) -> None:
    """Print the sections, then what the plan does and how to train from it."""
    from tailwise.pipeline.summary import summarise  # `--help` needs no pyarrow

    summary = summarise(pool)
    if as_json:
        extra = {"plan": plan and summary["plans"][plan]["version"], "stars": stars}
        print(json.dumps(summary | {name: v for name, v in extra.items() if v}, indent=2))
        return
    lines = [line for section in sections for line in WRITERS[section](summary)]
    if plan:
        lines += _effect(summary["plans"][plan])
        if stars:
            before, after = stars["pool_share"], stars["epoch_share"]
            lines += ["", f"Stars are {before:.1%} of the pool and {after:.1%} of an epoch."]
        lines += _snippet(summary["pool"], summary["plans"][plan])
    print("\n".join(map(_inert, lines)))


def show_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: TextIO | None = None,
    line: str | None = None,
) -> None:
    if issubclass(category, TailwiseWarning):
        print(f"Note: {_inert(str(message))}", file=sys.stderr)
    else:
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))


def _inert(text: str) -> str:
    """Captions and keys must not reach a terminal as escape codes."""
    return "".join(c if c.isprintable() else " " for c in text)


def _samples(summary: Summary) -> Iterator[str]:
    pending = f", {summary['pending']:,} pending" if summary["pending"] else ""
    sources = f"{summary['sources']:,} source{'s' * (summary['sources'] != 1)}"
    yield (
        f"Samples   {summary['kept']:,} kept, {summary['dropped']:,} dropped{pending}, "
        f"from {sources}; {summary['captioned']:,} with captions, {summary['classes']:,} classes"
    )
    for reason, count in summary["reasons"].items():
        yield f"          {count:,} dropped: {reason}"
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
    yield f"Vectors   {vectors['encoder']} at {vectors['size']} px, {vectors['width']} wide"
    if missing := summary["rows"] - vectors["rows"]:
        yield f"          {missing:,} rows to go: run `tailwise curate`"


def _clusters(summary: Summary) -> Iterator[str]:
    if not (clusters := summary["clusters"]):
        yield "Clusters  none yet: run `tailwise curate`"
        return
    yield (
        f"Clusters  {clusters['count']:,}, from k = {clusters['k']:,} merged at cosine "
        f"{clusters['merge']:.2f}, fitted on {clusters['fitted_on']:,} "
        f"{'centred ' * clusters['centred']}vectors"
    )


def _plans(summary: Summary) -> Iterator[str]:
    if not summary["plans"]:
        yield "Plan      none yet: run `tailwise plan`"
    for name, plan in summary["plans"].items():
        yield from _heading(plan)
        if not plan["current"]:
            yield f"          The pool has changed since: run `tailwise curate --name {name}`."


WRITERS = {
    Section.SAMPLES: _samples,
    Section.VECTORS: _vectors,
    Section.CLUSTERS: _clusters,
    Section.PLANS: _plans,
}


def _heading(plan: Summary) -> Iterator[str]:
    settings = plan["settings"]
    alpha = f", alpha {settings['alpha']:g}" if settings["method"] != "random" else ""
    yield (
        f"Plan      {plan['version']}: {plan['epoch_length']:,} samples an epoch "
        f"({settings['method']}{alpha}, {settings['draw']}, "
        f"max repeat {settings['max_repeat'] or 'none'})"
    )


def _effect(plan: Summary) -> Iterator[str]:
    yield from _heading(plan)
    if plan["strata"] < 2:
        return
    kind = "classes" if plan["settings"]["method"] == "classes" else "clusters"
    smallest = plan["smallest_half"]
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
    nearby = os.path.relpath(pool)
    path = json.dumps(pool if nearby.startswith("..") else nearby, ensure_ascii=False)
    target = ', target="label"' if plan["target"] == "label" else ""
    batch = min(256, plan["epoch_length"])
    yield from ("", "Train from it:", "")
    yield f'    plan = tailwise.Pool({path}).plan("{plan["version"]}")'
    yield f"    dataset = tailwise.Dataset(plan, transform=transform{target})"
    yield "    sampler = tailwise.Sampler(plan)  # call sampler.set_epoch(epoch) before each epoch"
    yield f"    loader = DataLoader(dataset, batch_size={batch}, sampler=sampler, drop_last=True)"
