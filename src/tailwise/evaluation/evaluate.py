"""One model on one set."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F
from torch import Tensor

from tailwise.columns.view import View
from tailwise.devices import pick_device
from tailwise.errors import counted, notice, require
from tailwise.evaluation import prompts, scores, sets
from tailwise.evaluation.models import LOADERS, Model
from tailwise.feed import run_record
from tailwise.images.decode import UnreadablePicture, decode
from tailwise.models.weights import find_model
from tailwise.progress import progress
from tailwise.sources.patterns import Pattern
from tailwise.sources.picture_bytes import Picture, read_pictures
from tailwise.store.manifest import MANIFEST
from tailwise.store.snapshot import Snapshot
from tailwise.tasks import prefetch, spans

BATCH = 128


@torch.inference_mode()
def evaluate(
    checkpoint: str,
    sources: list[Pattern],
    reading: dict[str, Any],
    *,
    classes: str | None,
    templates: str | None,
    pool: Path | None,
    device: str | None,
) -> dict[str, Any]:
    own = Path(sources[0]).expanduser()
    folder, library = find_model(checkpoint)
    run = run_record.read(folder) or {}
    if not pool and Path(run.get("pool", ""), MANIFEST).is_file() and run:
        pool = Path(run["pool"])

    def beside(name: str) -> str | None:
        """clip_benchmark's files lie above the folders of its splits."""
        return next((str(f / name) for f in (own, own.parent) if (f / name).is_file()), None)

    with sets.opened(sources, reading) as (view, lost):
        labelled = np.asarray(view.label.is_valid())
        captions = view.captions.to_pylist()
        if any(own.glob("**/nshards.txt")):
            captions = [
                [line for text in texts for line in text.splitlines()] for texts in captions
            ]
        captioned = np.array(list(map(bool, captions)))
        require(
            labelled.any() or captioned.any(),
            f"The samples of {sources[0]} have no labels and no captions. Give class folders, or "
            "name the field with --label-field or --caption-field.",
        )
        for kind, having in ("label", labelled), ("caption", captioned):
            if having.any() and not having.all():
                lacking = counted(np.sum(~having), "samples have")
                notice(f"{lacking} no {kind}, and will not count for those.")
        model = LOADERS[library](folder, pick_device(device))
        require(
            labelled.any() or model.texts,
            f"{checkpoint} is a classifier, and the set has no labels.",
        )
        readable, outputs = _outputs(model, read_pictures(view))
        if lost := lost + int(np.sum(~readable)):
            notice(f"{counted(lost, 'samples')} of the set cannot be read, and will be left out.")
        result: dict[str, Any] = {"checkpoint": checkpoint, "samples": len(outputs), "unread": lost}
        if labelled[readable].any():
            sentences = templates or beside("zeroshot_classification_templates.txt")
            sentences = sentences or run.get("recipe", {}).get("template", prompts.IMAGENET)
            listing = classes or beside("classnames.txt")
            kept = View(view.pool, view.rows[readable & labelled])
            result["accuracy"] = _classified(
                model, outputs[labelled[readable]], kept, listing, sentences, pool
            )
        if captioned[readable].any() and model.texts:
            lists = [captions[i] for i in np.flatnonzero(readable & captioned)]
            owners = torch.tensor([i for i, texts in enumerate(lists) for _ in texts])
            vectors = _encoded(model.texts, [text for texts in lists for text in texts])
            result["retrieval"] = {"captions": len(owners)} | scores.retrieval(
                outputs[captioned[readable]], vectors, owners
            )
    return result


def _outputs(model: Model, pictures: list[Picture]) -> tuple[np.ndarray[Any, Any], Tensor]:
    """Which pictures could be read, and the model's output for those."""
    readable = np.ones(len(pictures), bool)

    def prepared(i: int) -> Tensor | None:
        try:
            return model.prepare(decode(pictures[i]()))
        except UnreadablePicture:
            readable[i] = False
            return None

    ready = prefetch(prepared, range(len(pictures)), torch.get_num_threads(), 2 * BATCH)
    sound, outputs = (pixels for pixels in ready if pixels is not None), []
    with progress("Evaluating", len(pictures), "pictures") as advance:
        while batch := list(islice(sound, BATCH)):
            outputs.append(model.images(torch.stack(batch)).float().cpu())
            advance(len(batch))
    require(outputs, "None of the set's pictures can be read.")
    return readable, torch.cat(outputs)


def _encoded(encode: Callable[[list[str]], Tensor], texts: list[str]) -> Tensor:
    parts = []
    with progress("Encoding", len(texts), "texts") as advance:
        for span in spans(0, len(texts), BATCH):
            parts.append(encode(texts[span]).float().cpu())
            advance(len(parts[-1]))
    return torch.cat(parts)


def _classified(
    model: Model, outputs: Tensor, view: View, listing: str | None, template: str, pool: Path | None
) -> dict[str, Any]:
    own = view.pool.lookup("classes").sort_by("label")["name"].to_pylist()
    if listing and all(name.isdecimal() for name in own):  # classes without pictures compete too
        own = list(map(str, range(max(len(prompts.listed(listing)), *(int(n) + 1 for n in own)))))
        names = pc.cast(pc.cast(view.name_of(view.label), "int64"), "string")
    else:
        names = view.name_of(view.label)
    labels = torch.tensor(pc.index_in(names, pa.array(own)).to_pylist())
    words = prompts.class_names(own, listing)
    if model.texts:
        require(
            not all(name.isdecimal() for name in words),
            "The set's classes are numbers. Give their names with --classes FILE|imagenet.",
        )
        sentences = prompts.templates(template)
        vectors = _encoded(
            model.texts, [text.replace("{c}", name) for name in words for text in sentences]
        )
        logits = outputs @ F.normalize(vectors.unflatten(0, (len(words), -1)).mean(1)).T
    else:
        logits = outputs[:, _columns(model.classes or [], own, words)]
    counts = prompts.counts(Snapshot.open(pool), own, words) if pool else None
    best = logits.topk(min(5, len(own))).indices
    return {"competing": len(own)} | scores.accuracy(best, labels, counts)


def _columns(known: list[str], own: list[str], words: list[str]) -> list[int]:
    """The classifier's output for each of the set's classes. Its other classes do not compete."""
    if (in_words := prompts.class_names(known, None)) == words:  # which may repeat
        return list(range(len(known)))
    places = {name: i for i, name in enumerate(in_words)}
    places |= {name: i for i, name in enumerate(known)}
    columns = [
        places.get(name, places.get(word, -1)) for name, word in zip(own, words, strict=True)
    ]
    require(
        -1 not in columns,
        f"The classifier has no class {own[np.argmin(columns)]!r}. Its first is {known[0]!r}.",
    )
    return columns
