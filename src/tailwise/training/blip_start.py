"""Where a BLIP model starts: from nothing, from a vision and a text model, or from another BLIP."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from torch import nn

from tailwise.columns.view import View
from tailwise.errors import require
from tailwise.models.pretrained import load_model
from tailwise.models.weights import fetch, locate
from tailwise.training.recipe import Recipe, merged
from tailwise.versions.saved_plan import SavedPlan

BERT = "google-bert/bert-base-uncased"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
CAPTIONS_FOR_WORDS = 2**16
FROM_TIMM = {
    "^cls_token": "embeddings.class_embedding",
    "^pos_embed": "embeddings.position_embedding",
    "^patch_embed.proj": "embeddings.patch_embedding",
    "^blocks": "encoder.layers",
    "^norm": "post_layernorm",
    r"\.attn\.proj": ".attn.projection",
    r"\.attn": ".self_attn",
    r"\.norm": ".layer_norm",
}


def describe(folder: Path, recipe: Recipe, plan: SavedPlan) -> None:
    if recipe.vocabulary:
        require(not recipe.text_from, "Give vocabulary or text_from, not both.")
        words = _tokenizer(plan, recipe)
    else:
        words = transformers.AutoTokenizer.from_pretrained(
            locate(recipe.text_from or BERT, None, [])
        )
    words.add_special_tokens({"bos_token": "[DEC]"})
    ids = {f"{name}_token_id": getattr(words, f"{name}_token_id") for name in ("bos", "pad", "sep")}
    config = {
        "text_config": ids | {"vocab_size": len(words), "eos_token_id": words.sep_token_id},
        "vision_config": {"initializer_range": 0.02, "layer_norm_eps": 1e-6},
    }
    transformers.BlipConfig(**merged(config, recipe.config)).save_pretrained(folder)
    words.save_pretrained(folder)


def _tokenizer(plan: SavedPlan, recipe: Recipe) -> Any:
    """The commonest words of the plan's captions. Others are spelt letter by letter."""
    captions = View(plan.pinned, plan.epoch(0)[:CAPTIONS_FOR_WORDS]).caption.drop_null()
    text = " ".join([*captions.to_pylist(), recipe.template, *plan.classes]).lower()
    letters = [letter for letter, _ in Counter("".join(text.split())).most_common(100)]
    words = [word for word, _ in Counter(re.findall(r"[^\W_]+", text)).most_common()]
    pieces = dict.fromkeys([*SPECIAL, *letters, *(f"##{letter}" for letter in letters), *words])
    return transformers.BertTokenizer(dict(zip(pieces, range(recipe.vocabulary), strict=False)))


def build(folder: Path, recipe: Recipe, size: int) -> tuple[Any, Any]:
    """The retrieval model for pictures of this size, and a decoder that is tied to it."""
    classes: Any = transformers.BlipForImageTextRetrieval, transformers.BlipForConditionalGeneration
    if any(folder.glob("*.safetensors")):
        weights = fetch(str(folder), None)
        (model, lacking), (captioner, absent) = (
            load_model(weights, c, torch.float32) for c in classes
        )
        require(
            not any(name.startswith("vision_model") for name in lacking),
            f"{recipe.pretrained} is no BLIP model. Name one like Salesforce/blip-itm-base-coco.",
        )
        decoder = captioner.text_decoder
        if any(name.startswith("text_encoder") for name in lacking):
            model.text_encoder.load_state_dict(decoder.bert.state_dict())
        has_decoder = not absent
        decoder = decoder if has_decoder else classes[1](model.config).text_decoder
    else:
        config: Any = transformers.BlipConfig.from_pretrained(folder)
        config.vision_config.image_size = size
        model, decoder, has_decoder = classes[0](config), classes[1](config).text_decoder, False
        _load_parts(model, recipe)
    if not has_decoder:
        decoder.bert.load_state_dict(model.text_encoder.state_dict())
    for name, parameter in model.text_encoder.named_parameters():
        if ".attention." not in name:
            owner, _, own = name.rpartition(".")
            setattr(decoder.bert.get_submodule(owner), own, parameter)
    decoder.cls.predictions.decoder.weight = model.text_encoder.embeddings.word_embeddings.weight
    decoder.cls.predictions.decoder.bias = decoder.cls.predictions.bias

    embeddings = model.vision_model.embeddings
    positions = resample_abs_pos_embed(
        embeddings.position_embedding.data, [size // embeddings.patch_size] * 2
    )
    embeddings.position_embedding = nn.Parameter(positions)
    model.config.vision_config.image_size = size
    return model, decoder


def _load_parts(model: Any, recipe: Recipe) -> None:
    if recipe.vision_from:
        theirs = load_file(fetch(recipe.vision_from, None).folder / "model.safetensors")
        for pattern, ours in FROM_TIMM.items():
            theirs = {re.sub(pattern, ours, name): value for name, value in theirs.items()}
        if (positions := theirs.get(name := FROM_TIMM["^pos_embed"])) is not None:
            model.vision_model.embeddings.position_embedding = nn.Parameter(positions)
        _take(model.vision_model, theirs | {name: positions}, recipe.vision_from)
    if recipe.text_from:
        theirs = load_model(fetch(recipe.text_from, None), transformers.AutoModel, torch.float32)[0]
        own, weights = model.text_encoder.state_dict(), theirs.state_dict()
        words = weights[name := "embeddings.word_embeddings.weight"]
        if words.shape[1] == own[name].shape[1]:
            weights[name] = torch.cat([words, own[name][len(words) :]])[: len(own[name])]
        _take(
            model.text_encoder,
            {n: v for n, v in own.items() if "cross" in n} | weights,
            recipe.text_from,
        )


def _take(part: nn.Module, weights: dict[str, Any], origin: str) -> None:
    own = part.state_dict()
    for name, value in own.items():
        require(
            getattr(weights.get(name), "shape", None) == value.shape,
            f"{origin} has no {name} of shape {tuple(value.shape)}. Name a timm ViT and a BERT, "
            "with the sizes in the recipe's config.",
        )
    part.load_state_dict({name: weights[name] for name in own})
