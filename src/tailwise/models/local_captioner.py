"""A transformers image-to-text model as a captioner: a chat model, or a plain one like BLIP."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from PIL import Image

from tailwise.devices import fastest_dtype, prefers_int8
from tailwise.errors import require
from tailwise.models import int8_check, siglip
from tailwise.models.captions import (
    BATCH,
    CUT_OFF,
    MAX_TOKENS,
    PROMPT,
    REASONING_TAG,
    REASONING_TOKENS,
    Failed,
    caption_in,
)
from tailwise.models.pretrained import load_model, loading, quiet
from tailwise.models.settings import CleanSettings
from tailwise.models.weights import Weights
from tailwise.tasks import local_map, spans

LONG_SENTENCE_TOKENS = 4 * MAX_TOKENS


class LocalCaptioner:
    has_given_up = False

    def __init__(self, weights: Weights, device: torch.device) -> None:
        self._name, self.revision, self.at_once = weights.name, weights.revision, BATCH[device.type]
        with loading(weights, "image-to-text model", CleanSettings().captioner_name):
            self._processor = transformers.AutoProcessor.from_pretrained(
                weights.folder, trust_remote_code=False
            )
            self._model, missing = load_model(
                weights, transformers.AutoModelForImageTextToText, fastest_dtype(device)
            )
        require(not missing, f"{weights.name} lacks weights that a captioner needs. Name another.")
        self._model.to(device)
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
        # A chat template may open the reasoning itself, and then the answer begins inside it.
        tags = list(REASONING_TAG.finditer((self._prompt or "").rpartition(PROMPT)[2]))
        self._opening_tag = tags[-1][0] if tags and not tags[-1]["closes"] else ""
        self._hidden_tokens = _special_tokens(self._processor.tokenizer)
        if prefers_int8(device):
            siglip.quantise(self._model, weights, self._check_pictures)

    def forget_failures(self) -> None:
        """A local model never gives up, so it counts none."""

    def author(self) -> str:
        return self._name

    def __call__(self, pictures: Sequence[Callable[[], Image.Image]]) -> list[str | Failed]:
        captions: list[str | Failed] = []
        for span in spans(0, len(pictures), self.at_once):
            threads = torch.get_num_threads()
            images = list(local_map(lambda read: read(), pictures[span], threads=threads))
            captions += self._caption(images)
        return captions

    def _caption(self, images: list[Image.Image]) -> list[str | Failed]:
        """An answer that is cut off before its first sentence ends gets a second, longer try."""
        answers = self._generate(images, MAX_TOKENS)
        captions = [caption_in(text, cut_off=cut_off) for text, cut_off in answers]
        if again := [i for i, caption in enumerate(captions) if caption == CUT_OFF]:
            # Small models can repeat a phrase without end, so only reasoning gets many tokens.
            reasons = any(REASONING_TAG.search(answers[i][0]) for i in again)
            limit = REASONING_TOKENS if reasons else LONG_SENTENCE_TOKENS
            answers = self._generate([images[i] for i in again], limit)
            for i, (text, cut_off) in zip(again, answers, strict=True):
                captions[i] = caption_in(text, cut_off=cut_off)
        return captions

    @torch.inference_mode()
    def _generate(self, images: list[Image.Image], limit: int) -> list[tuple[str, bool]]:
        """Each answer, and whether the limit cut it off."""
        with quiet():
            inputs = self._inputs(images)
            tokens = self._model.generate(**inputs, max_new_tokens=limit, do_sample=False)
        asked = inputs["input_ids"].shape[1] if self._prompt else 0
        answers = []
        for row in tokens[:, asked:].tolist():
            text = self._processor.decode([t for t in row if t not in self._hidden_tokens])
            # A finished answer ends in an end token or in padding.
            cut_off = len(row) >= limit and row[-1] not in self._hidden_tokens
            answers.append((self._opening_tag + text, cut_off))
        return answers

    def _check_pictures(self) -> torch.Tensor:
        """What the language model is given for the pictures of the 8-bit check."""
        with quiet():
            output = self._model(**self._inputs(int8_check.pictures()), output_hidden_states=True)
        embeddings: torch.Tensor = output.hidden_states[0]
        return embeddings

    def _inputs(self, images: list[Image.Image]) -> Any:
        given: dict[str, Any] = {"images": images}
        if self._prompt:
            given = {"images": [[image] for image in images], "text": [self._prompt] * len(images)}
        inputs = self._processor(**given, padding=True, return_tensors="pt")
        return inputs.to(self._model.device, self._model.dtype)


def _special_tokens(tokenizer: Any) -> set[int]:
    """All but the tags around reasoning, without which it would pass for the answer."""
    added = tokenizer.added_tokens_decoder
    special = {*tokenizer.all_special_ids, *(i for i, token in added.items() if token.special)}
    return special - {i for i, token in added.items() if REASONING_TAG.fullmatch(token.content)}
