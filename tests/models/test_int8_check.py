"""A model gets the 8-bit blocks only if they keep its vectors."""

import colours
import numpy as np
import pytest
import torch
import transformers

from tailwise.devices import prefers_int8
from tailwise.models import dino, int8_check, siglip
from tailwise.models.local_captioner import LocalCaptioner
from tailwise.models.pairs import PairEncoder
from tailwise.models.settings import EmbedSettings
from tailwise.models.vision import VisionEncoder
from tailwise.models.weights import fetch

CPU = torch.device("cpu")
BASE_WIDTH = {"hidden_size": 768, "num_attention_heads": 12}

pytestmark = pytest.mark.skipif(not prefers_int8(CPU), reason="not used here")


def make_fragile(layer):
    """Give one hidden unit a huge value that nothing reads: 8 bits then lose all the others."""
    with torch.no_grad():
        layer.mlp.fc2.weight.normal_()
        layer.mlp.fc1.bias[0], layer.mlp.fc2.weight[:, 0] = 1e5, 0


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return fetch(str(folder), None)


def picture_vectors(encoder):
    frames = np.stack([encoder.framing(colours.patch(n)) for n in range(3)])
    return encoder(torch.from_numpy(frames).permute(0, 3, 1, 2))


@pytest.mark.parametrize("fragile", [False, True])
def test_another_dinov2_runs_in_8_bits_only_if_its_vectors_stay(tmp_path, monkeypatch, fragile):
    torch.manual_seed(0)
    model = transformers.Dinov2Model(
        transformers.Dinov2Config(hidden_size=384, num_hidden_layers=1, image_size=28)
    )
    if fragile:
        make_fragile(model.encoder.layer[0])
    square = {"height": 28, "width": 28}
    weights = saved(
        tmp_path, model, transformers.BitImageProcessorPil(size=square, crop_size=square)
    )
    ours = picture_vectors(VisionEncoder(weights, None, CPU))
    monkeypatch.setattr(dino, "prefers_int8", lambda device: False)
    floats = picture_vectors(VisionEncoder(weights, None, CPU))
    assert torch.cosine_similarity(ours, floats).min() > 0.99
    assert ours.equal(floats) == fragile


@pytest.mark.parametrize("fragile", ["vision_model", "text_model"])
def test_each_tower_of_another_siglip_is_checked_by_itself(tmp_path, fragile):
    torch.manual_seed(0)
    config = transformers.SiglipConfig(
        text_config=colours.TEXT | BASE_WIDTH, vision_config=colours.VISION | BASE_WIDTH
    )
    model, words = (
        transformers.SiglipModel(config),
        colours.tokenizer(model_input_names=["input_ids"]),
    )
    make_fragile(getattr(model, fragile).encoder.layers[0])
    processor = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    weights = saved(tmp_path, model, processor, words)
    ours, floats = (PairEncoder(weights, CPU, quantise=quantise) for quantise in (True, False))
    assert picture_vectors(ours).equal(picture_vectors(floats)) == (fragile == "vision_model")
    in_floats = np.array_equal(ours.captions(colours.COLOURS), floats.captions(colours.COLOURS))
    assert in_floats == (fragile == "text_model")


@pytest.mark.parametrize("fragile", [False, True])
def test_the_tower_of_another_smolvlm_is_checked(tmp_path, fragile):
    torch.manual_seed(0)
    side = {"longest_edge": 16}
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil(size=side, max_image_size=side),
        colours.tokenizer(model_input_names=["input_ids", "attention_mask"]),
        image_seq_len=4,
        chat_template="<image>",
    )
    config = transformers.Idefics3Config(
        vision_config=colours.VISION | BASE_WIDTH,
        text_config=colours.TEXT | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        image_token_id=processor.image_token_id,
        pad_token_id=0,
        scale_factor=1,
    )
    model = transformers.Idefics3ForConditionalGeneration(config)
    if fragile:
        make_fragile(model.model.vision_model.encoder.layers[0])
    captioner = LocalCaptioner(saved(tmp_path, model, processor), CPU)
    assert any(isinstance(part, siglip.Tower) for part in captioner._model.modules()) != fragile


def test_a_captioner_that_reads_its_towers_inner_layers_works(tmp_path):
    model, processor = colours.chat_model(colours.VISION | BASE_WIDTH)
    model.generation_config.eos_token_id = list(range(len(processor.tokenizer)))  # one word ends it
    captioner = LocalCaptioner(saved(tmp_path, model, processor), CPU)
    assert len(captioner([lambda: colours.patch(0)])) == 1


def test_the_default_encoder_starts_without_the_check():
    assert fetch(EmbedSettings.encoder, None).digest in int8_check.MEASURED_DIGESTS
