"""Tables and annotation files. Rows that name one picture make one sample."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailwise.columns.stored import Values
from tailwise.remote import is_remote
from tailwise.sources import (
    held_out,
    img2dataset,
    parquet,
    roles,
    splits,
    table_files,
    table_pictures,
)
from tailwise.sources.path_layout import sorted_by_keys
from tailwise.sources.sample import (
    LONG_CAPTION,
    MAX_CAPTION,
    READ_SCHEMA,
    Reading,
)
from tailwise.sources.settings import Context, Mistaken
from tailwise.sources.table_pictures import LeftOut
from tailwise.sources.unpacking import NOTICE


def read(path: Path, context: Context) -> Reading:
    table = table_files.load(path, context.settings)
    try:
        return _read(path, table, context)
    except pa.ArrowException as error:
        raise Mistaken(
            f"has a column of an unexpected type ({error}). Name the right ones with "
            "--image-field, --caption-field and --label-field"
        ) from None


def _read(path: Path, table: pa.Table, context: Context) -> Reading:
    settings, names = context.settings, table.column_names
    caption = roles.column_for(names, settings.caption_field, roles.CAPTIONS)
    label = roles.column_for(names, settings.label_field, roles.LABELS)
    left_out, split_names = _by_split_column(table, settings.wanted_split)
    samples, picture, root, in_files, inside = table_pictures.locate(path, table, left_out, context)

    owners = _owners(samples["key"]) if in_files else np.arange(len(samples))
    firsts = np.unique(owners, return_index=True)[1]
    own = {name: samples[name].take(firsts) for name in READ_SCHEMA.names}
    if caption:
        own["captions"] = roles.captions(roles.unspelt(table[caption]), owners, len(firsts))
    classes = parquet.class_names(table, label) if label else []
    if label:
        own["label"] = _named(roles.labels(table[label]), classes).take(firsts)
    own["occurrence"] = occurrences(own["key"])
    unwanted = np.unique(owners[np.flatnonzero(left_out.unwanted)])
    own["problem"] = _problem(table, own, unwanted, firsts, settings.wanted_split)
    own["captions"] = _without_long(own["captions"], own["problem"])
    others = [n for n in names if n not in (picture, caption, label, "key", roles.PROBLEM)]
    spelt = b"spelt" in (table.schema.metadata or {})
    fields = (
        roles.metadata_columns(table.select(others).take(firsts), spelt=spelt) if others else {}
    )

    # A table that is named for a split knows better: Karpathy's train has some of COCO's val2014.
    knows_its_splits = "split" in names or len(splits.in_file_name(path.name)) == 1
    samples, guarded, by_keys = sorted_by_keys(
        pa.table(own | fields), context, has_splits=not knows_its_splits
    )
    guarded[owners[np.flatnonzero(left_out.guarded)]] = True
    place = root if is_remote(root) else os.path.join(context.pool, root or "")

    notices = [NOTICE] if root and not in_files else []
    has_captions = bool(pc.sum(pc.list_value_length(own["captions"])).as_py())
    if not (label or has_captions or "classes" in by_keys) and others:
        notices.append(
            f"{path} gives no captions or labels. If one of {', '.join(others[:12])} holds them, "
            "name it with --caption-field or --label-field."
        )
    columns = {"pictures": picture, "captions": has_captions and caption, "classes": label}
    found = {role: [roles.COLUMN + name] for role, name in columns.items() if name} | by_keys
    return Reading(
        samples,
        notices=notices,
        numbered="classes" not in by_keys,
        root=root,
        classes=classes,
        settled=not in_files,
        roles=found | ({"splits": split_names} if split_names else {}),
        held_out=[*inside, *held_out.of_samples(samples.filter(guarded), str(place))],
        keys_are_positions=not in_files and are_positions(own["key"], own["occurrence"]),
    )


def _by_split_column(table: pa.Table, wanted: str) -> tuple[LeftOut, list[str]]:
    """With the splits' names, as `add` shows them."""
    if "split" not in table.column_names:
        return LeftOut(*np.zeros((2, len(table)), bool)), []
    own = roles.texts(table["split"]).fill_null("")
    names = pc.unique(own).to_pylist()
    others = [name for name in names if not splits.is_wanted(name, wanted)]
    if names and others == names:
        raise Mistaken(
            f"has no split {wanted}, only {', '.join(names[:12])}. Choose with --split, or give "
            "--split all"
        )
    guarded = [name for name in others if splits.is_guarded(name, wanted)]
    masks = (np.asarray(pc.is_in(own, pa.array(some, pa.string()))) for some in (others, guarded))
    return LeftOut(*masks), splits.described(set(names) - {""}, set(others))


def are_positions(keys: Values, repeats: Values) -> bool:
    """Whether the keys repeat, or some are just their rows' numbers."""
    numbers = pa.array(np.arange(len(keys))).cast(pa.string())
    return bool(pc.max(repeats).as_py() or pc.any(pc.equal(keys, numbers)).as_py())


def _owners(keys: Values) -> NDArray[np.int64]:
    return np.asarray(pc.index_in(keys, pc.unique(keys)), np.int64)


def occurrences(keys: Values) -> Values:
    order = np.argsort(owners := _owners(keys), kind="stable")
    counts = np.empty(len(keys), np.int32)
    counts[order] = np.arange(len(keys)) - np.searchsorted(owners[order], owners[order])
    return pa.array(counts)


def _named(labels: Values, classes: list[str]) -> Values:
    numbers = pa.array(map(str, range(len(classes))), pa.string())
    return pc.coalesce(pa.array(classes, pa.string()).take(pc.index_in(labels, numbers)), labels)


def _problem(
    table: pa.Table,
    own: dict[str, Values],
    unwanted: NDArray[np.int64],
    firsts: NDArray[np.int64],
    split: str,
) -> Values:
    def reason(samples: NDArray[np.int64], text: str) -> Values:
        return pc.if_else(np.bincount(samples, minlength=len(firsts)) > 0, text, None)

    long = np.asarray(pc.utf8_length(pc.list_flatten(own["captions"]))) > MAX_CAPTION
    reasons = [
        reason(np.asarray(pc.list_parent_indices(own["captions"]))[long], LONG_CAPTION),
        reason(unwanted, splits.left_out(split)),
    ]
    if roles.PROBLEM in table.column_names:
        reasons.append(table[roles.PROBLEM].take(firsts).cast(pa.string()))
    if "status" in table.column_names and "error_message" in table.column_names:
        failed = pc.starts_with(roles.texts(table["status"]), "failed_to_").take(firsts)
        reasons.append(pc.if_else(failed, img2dataset.FAILED, None))
    return pc.coalesce(*reasons, own["problem"])


def _without_long(captions: Values, problems: Values) -> Values:
    long = pc.equal(problems, LONG_CAPTION).fill_null(False)
    return pc.if_else(long, pa.scalar([], captions.type), captions)
