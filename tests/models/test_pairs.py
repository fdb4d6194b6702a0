import colours
import numpy as np
import pytest
import torch
import transformers as t
from colours import TEXT, VISION, patch
from making import unit

import tailwise
from tailwise import TailwiseError
from tailwise.models.pairs import PairEncoder
from tailwise.models.weights import fetch

SQUARE = {"height": 16, "width": 16}
PARTS = {"text_config": TEXT, "vision_config": VISION | {"initializer_range": 0.2}}
CAPTIONS = ["a red square", "blue", "a red square", "a lime patch . a black square"]

FAMILIES = {
    "clip": (
        lambda: t.CLIPModel(t.CLIPConfig(**PARTS)),
        lambda: t.CLIPImageProcessorPil(size={"shortest_edge": 16}, crop_size=SQUARE),
    ),
    "siglip": (
        lambda: t.SiglipModel(t.SiglipConfig(**PARTS)),
        lambda: t.SiglipImageProcessorPil(size=SQUARE),
    ),
    "blip": (
        lambda: t.BlipForImageTextRetrieval(t.BlipConfig(**PARTS)),
        lambda: t.BlipImageProcessorPil(size=SQUARE),
    ),
}


def load(folder):
    return PairEncoder(fetch(str(folder), None), torch.device("cpu"))


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_each_family_scores_pairs_as_its_own_forward_pass_does(tmp_path, family):
    torch.manual_seed(0)
    model, processor, words = *(make() for make in FAMILIES[family]), colours.tokenizer()
    for part in model.eval(), processor, words:
        part.save_pretrained(tmp_path)
    pictures = [patch(n) for n in range(3)]
    padding = (
        {"padding": "max_length", "max_length": 16} if family == "siglip" else {"padding": True}
    )
    inputs = processor(pictures, return_tensors="pt") | words(
        CAPTIONS, **padding, return_token_type_ids=False, return_tensors="pt"
    )
    if family == "blip":
        expected = model(**inputs, use_itm_head=False).itm_score
    else:
        output = model(**inputs)
        expected = output.image_embeds @ output.text_embeds.T

    encoder = load(tmp_path)
    frames = [np.transpose(encoder.framing(picture), (2, 0, 1)) for picture in pictures]
    images = encoder(torch.from_numpy(np.stack(frames))).numpy()
    scores = unit(images) @ unit(encoder.captions(CAPTIONS)).T
    assert scores == pytest.approx(expected.numpy(), abs=0.02)
    assert np.ptp(scores) > 0.05
    assert np.isfinite(encoder.captions(["red " * 10**6, "[SEP] \0 😀"])).all()


def save(folder, family, **tokenizer_options):
    torch.manual_seed(0)
    for part in *(make() for make in FAMILIES[family]), colours.tokenizer(**tokenizer_options):
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("family", FAMILIES)
def test_only_siglip_gets_lower_case_from_a_tokenizer_that_keeps_capitals(tmp_path, family):
    encoder = load(save(tmp_path, family, do_lower_case=False))
    capitals, lower = (encoder.captions([text]) for text in ("A RED Square", "a red square"))
    assert np.array_equal(capitals, lower) == (family == "siglip")


def test_scores_of_lowered_captions_are_not_mixed_with_others(tmp_path, encoder):
    options = {"pool": tmp_path / "pool", "encoder": encoder}
    tailwise.add(colours.write_patches(tmp_path / "a.tar", range(4)), pool=options["pool"])
    tailwise.embed(**options, pair_encoder=save(tmp_path / "own", "siglip"))
    lowered = save(tmp_path / "lowered", "siglip", do_lower_case=False)
    with pytest.raises(TailwiseError, match=r"with captions in lower case.*--rebuild"):
        tailwise.embed(**options, pair_encoder=lowered)
    tailwise.embed(**options, pair_encoder=lowered, rebuild=True)


def test_a_model_without_text_or_without_its_tokenizer_is_refused(tmp_path, encoder):
    with pytest.raises(TailwiseError, match="does not encode text"):
        load(encoder)
    for make in FAMILIES["clip"]:
        make().save_pretrained(tmp_path)
    with pytest.raises(TailwiseError, match="tokenizer"):
        load(tmp_path)
