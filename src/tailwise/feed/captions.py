"""The text that training gets for a sample, by whichever route."""

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.columns.stored import Values
from tailwise.columns.view import View
from tailwise.errors import counted, notice, require
from tailwise.feed.settings import TEMPLATE
from tailwise.versions.saved_plan import SavedPlan


def completed(view: View, captions: Values, template: str | None = TEMPLATE) -> Values:
    """A sample without a caption gets the template with its class for {c}; without a class, ""."""
    captions = captions.fill_null("")
    if not template or not pc.any(is_empty := pc.equal(captions, "")).as_py():
        return captions
    names = pc.replace_substring(view.name_of(view.label), "_", " ")
    prompts = pc.binary_join_element_wise(*map(pa.scalar, template.split("{c}")), names)
    return pc.if_else(is_empty, prompts.fill_null(""), captions)


def require_texts(plan: SavedPlan) -> None:
    """For a trainer that learns from text."""
    lacking = plan.facts.without_text
    require(
        lacking < len(plan.strata.members),
        f"No sample of {plan.version} has a caption, or a class to make one from.",
    )
    if lacking:
        notice(
            f"In {plan.version}, {counted(lacking, 'samples have')} no caption and no class, and "
            "will get an empty caption."
        )
