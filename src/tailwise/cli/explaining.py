"""One sample's record, as text."""

from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]
TEXT_WIDTH = 200


def lines(record: Record) -> Iterator[str]:
    yield f"Sample    {record['key']} in {record['source']}, row {record['row']:,}"
    reason = record["reason"] or ("run `tailwise curate`" if record["status"] == "pending" else "")
    yield f"Verdict   {': '.join(filter(None, [record['status'], reason]))}"
    yield from _captions(record)
    if record["label"] is not None:
        label, was = record["label_name"], record["original_label_name"]
        yield f"Label     {label}" if was == label else f"Label     {label}, was {was}"
    if match := record["excluded_match"]:
        yield f"Matches   {match['key']} in {match['source']}, at cosine {match['cosine']:.3f}"
    if original := record["original"]:
        yield f"Repeats   {original['key']} in {original['source']}"
    yield from _gain(record)
    if record["cluster"] is not None:
        yield f"Cluster   {record['cluster']}, of {record['cluster_size']:,} samples"
    for number, (name, own) in enumerate(record["own_columns"].items()):
        value = "no value" if own is None else str(own)[:TEXT_WIDTH]
        yield f"{'' if number else 'Columns':<10}{name}: {value}"
    for version, rate in record["rates"].items():
        yield f"Plan      {version}: " + (f"{rate:.3g} draws an epoch" if rate else "never drawn")


def _captions(record: Record) -> Iterator[str]:
    for caption in record["original_captions"]:
        removed = caption not in record["captions"]
        yield f"{'Was' if removed else 'Caption':<10}{_quoted(caption)}"
    if record["original_score"] is not None:
        best = "best " if len(record["original_captions"]) > 1 else ""
        delta = "" if record["delta"] is None else f"; δ is {record['delta']:.4g}"
        yield f"          {best}score {record['original_score']:.3f}{delta}"
    if record["new_caption"] is not None:
        used = record["captions"] == [record["new_caption"]]
        yield f"{'Caption' if used else 'Unused':<10}{_quoted(record['new_caption'])} (generated)"
        if record["new_score"] is not None:
            yield f"          score {record['new_score']:.3f}"


def _gain(record: Record) -> Iterator[str]:
    if record["gain"] is None:
        return
    yield (
        f"Gain      {record['gain']:.3f} against {record['arrival']:,} earlier samples; "
        f"{record['corrected_gain']:.3f} corrected to the pool's size"
    )
    kinds = {kind: record[f"{kind}_gain"] for kind in ("image", "text", "entropy")}
    yield "          " + ", ".join(
        f"{k} {gain:.3f}" for k, gain in kinds.items() if gain is not None
    )
    for number, other in enumerate(record["neighbours"]):
        about = _quoted(other["caption"]) if other["caption"] else other["label_name"] or ""
        yield f"{'' if number else 'Nearest':<10}{other['cosine']:.3f}  {other['key']}  {about}"


def _quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= TEXT_WIDTH else f'"{text[:TEXT_WIDTH]}..."'
