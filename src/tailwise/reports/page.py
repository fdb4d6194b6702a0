"""Putting the page together. All text from a pool goes in escaped, or as JSON."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tailwise.mapped import spilling
from tailwise.methods.method import GROUP_NOUNS
from tailwise.methods.table import method_named
from tailwise.reports.choices import choices
from tailwise.reports.cleaning import cleaning
from tailwise.reports.groups import Groups, galleries
from tailwise.reports.growth import classes, growth
from tailwise.reports.pictures import Pictures
from tailwise.store.snapshot import Snapshot
from tailwise.versions.saved_plan import SavedPlan


@cache
def templates() -> Environment:
    made = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    made.filters |= {"n": "{:,.0f}".format, "share": "{:.1%}".format, "cosine": "{:.3f}".format}
    return made


@spilling()
def page(pool: Snapshot, plan: SavedPlan | None, summary: dict[str, Any], stamp: str) -> str:
    pictures, labels = Pictures(), plan and Groups.of(pool, plan, "label")
    groups = labels
    if plan and method_named(plan.settings.method).groups != "label":
        groups = Groups.of(pool, plan, "cluster") or labels
    parts: dict[str, Any] = {
        "stale": plan and not plan.is_current(pool),
        "cleaning": cleaning(pool, summary["reasons"], pictures),
        "growth": growth(pool, pictures),
        "classes": labels and classes(pool, labels),
    }
    data = {
        "noun": GROUP_NOUNS[groups.kind if groups else "cluster"],
        "choices": plan and groups and choices(plan, groups),
        "groups": groups and galleries(pool, groups, pictures),
        "scores": parts["cleaning"].get("scores"),
        "gains": parts["growth"]
        and {n: parts["growth"][n] for n in ("arrivals", "corrected", "raw")},
    }
    data["pictures"] = pictures.encoded()
    template = templates().get_template("page.html")
    return template.render(
        parts, data=data, summary=summary, plan=plan, name=pool.root.name, stamp=stamp
    )
