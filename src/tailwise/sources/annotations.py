"""JSON Lines, and the annotation files of COCO, Karpathy and BLIP, as tables."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from tailwise.columns import metadata
from tailwise.sources.delimited import lines_of, text_of
from tailwise.sources.metadata import from_records
from tailwise.sources.roles import CAPTIONS, PROBLEM, column_for
from tailwise.sources.sample import MAX_DEPTH, TOO_DEEP, captions_in, parse_json
from tailwise.sources.settings import Mistaken, ReadSettings

MAX_CHARACTERS = 2**31

Record = dict[str, Any]


def read_lines(path: Path, settings: ReadSettings) -> pa.Table:
    def records() -> Iterator[Any]:
        for line in filter(str.strip, lines_of(path)):
            try:
                yield parse_json(line)
            except RecursionError:
                yield {PROBLEM: TOO_DEEP}
            except ValueError:
                yield None

    return _table(records(), settings)


def read_whole(path: Path, settings: ReadSettings) -> pa.Table:
    with text_of(path) as file:
        text = "".join(islice(iter(lambda: file.read(2**20), ""), MAX_CHARACTERS >> 20))
    if len(text) == MAX_CHARACTERS:
        raise Mistaken("is over 2 GiB. Convert it to JSON Lines or Parquet")
    try:
        content = _lowered(json.loads(text))
    except RecursionError:
        raise Mistaken(f"is nested over {MAX_DEPTH} deep. Is it an annotation file?") from None
    except ValueError as error:
        if "Extra data" in str(error):
            return read_lines(path, settings)
        raise OSError(f"it is not whole JSON: {error}") from None
    try:
        return _table(content if isinstance(content, list) else _joined(content), settings)
    except (KeyError, TypeError, AttributeError):
        raise Mistaken(
            "is not laid out as COCO's, Karpathy's or BLIP's annotations. Give an object with "
            "a list `images`, or a list of objects with `image` and `caption`"
        ) from None


def _joined(content: Record) -> list[Record]:
    if "images" not in content:  # LAVIS wraps some of its lists
        return list(content["annotations"])
    images = [_lowered(image) for image in content["images"]]
    for image in images:
        if "filename" in image and (folder := image.pop("filepath", None)):
            image["filename"] = f"{folder}/{image['filename']}"
        if "sentences" in image:
            image["captions"] = [_lowered(sentence)["raw"] for sentence in image.pop("sentences")]
    notes = [_lowered(note) for note in content.get("annotations", [])]
    by_id = {str(image["id"]): image for image in images} if notes else {}
    if notes and len(by_id) < len(images):
        raise Mistaken("gives one id to several images, so its captions are ambiguous. Mend that")
    for note in (note for note in notes if "caption" in note):
        if image := by_id.get(str(note["image_id"])):
            image.setdefault("captions", []).append(note["caption"])
        else:
            images.append({"captions": [note["caption"]]})
    return images


def _lowered(value: Any) -> Any:
    return {n.strip().lower(): v for n, v in value.items()} if isinstance(value, dict) else value


def _table(records: Iterable[Any], settings: ReadSettings) -> pa.Table:
    objects = (
        _lowered(record) if isinstance(record, dict) else {PROBLEM: "its line is not a JSON object"}
        for record in records
    )
    parts, captions, named = [], [], "captions"
    while some := list(islice(objects, 2**15)):
        lists = []
        for record in some:
            name = column_for(record, settings.caption_field, CAPTIONS)
            named = name if name and name == settings.caption_field else named
            lists.append(captions_in(record.pop(name)) if name else ())
        captions.append(pa.array(lists, pa.list_(pa.string())))
        parts.append(pa.table({"": pa.nulls(len(some)), **from_records(some)}))
    if not parts:
        raise OSError("it is empty")
    typed = metadata.stack(parts)
    columns = {n: metadata.merged(typed, n, t) for n, t in metadata.types_in([typed]).items()}
    return pa.table(columns | {named: pa.chunked_array(captions)})
