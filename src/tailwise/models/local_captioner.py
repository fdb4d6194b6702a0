"""A transformers image-to-text model as a captioner: a chat model, or a plain one like BLIP."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from PIL import Image

from tailwise.devices import fastest_dtype, prefers_int8
from tailwise.errors import require
from tailwise.models import siglip
from tailwise.models.captions import BATCH, MAX_TOKENS, PROMPT, Failed
from tailwise.models.pretrained import load_model, loading, quiet
from tailwise.models.settings import CleanSettings
from tailwise.models.weights import Weights
from tailwise.tasks import local_map, spans


class LocalCaptioner:
    has_given_up = False

    def __init__(self, weights: Weights, device: torch.device) -> None:
        self._name, self.revision, self.at_once = weights.name, weights.revision, BATCH[device.type]
        with loading(weights, "image-to-text model", CleanSettings.captioner):
            self._processor = transformers.AutoProcessor.from_pretrained(
                weights.folder, trust_remote_code=False
            )
            self._model, missing = load_model(
                weights, transformers.AutoModelForImageTextToText, fastest_dtype(device)
            )
        require(not missing, f"{weights.name} lacks weights that a captioner needs. Name another.")
        self._model.to(device)
        if prefers_int8(device):
            siglip.quantise(self._model)
        self._processor.tokenizer.padding_side = "left"
        pictures = self._processor.image_processor
        if getattr(pictures, "do_image_splitting", False):  # 17 tiles would each cost as much
            pictures.do_image_splitting = False
            pictures.size = getattr(pictures, "max_image_size", pictures.size)
        self._prompt = None
        if self._processor.chat_template:
            content = [{"type": "image"}, {"type": "text", "text": PROMPT}]
            self._prompt = self._processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )

    def author(self) -> str:
        return self._name

    def __call__(self, pictures: Sequence[Callable[[], Image.Image]]) -> list[str | Failed]:
        captions: list[str | Failed] = []
        for span in spans(0, len(pictures), self.at_once):
            threads = torch.get_num_threads()
            images = list(local_map(lambda read: read(), pictures[span], threads=threads))
            captions += self._generate(images)
        return captions

    @torch.inference_mode()
    def _generate(self, images: list[Image.Image]) -> list[str]:
        given: dict[str, Any] = {"images": images}
        if self._prompt:
            given = {"images": [[image] for image in images], "text": [self._prompt] * len(images)}
        with quiet():
            inputs = self._processor(**given, padding=True, return_tensors="pt")
            inputs = inputs.to(self._model.device, self._model.dtype)
            tokens = self._model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        asked = inputs["input_ids"].shape[1] if self._prompt else 0
        return list(self._processor.batch_decode(tokens[:, asked:], skip_special_tokens=True))
