"""BLIP, on transformers' classes: contrast, matching against hard negatives, and captioning."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from open_clip.transformer import PatchDropout
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tailwise.models.pretrained import quiet
from tailwise.training import blip_start
from tailwise.training.objective import Chunk, Encoded, Objective, Tokenizer, Whole
from tailwise.training.recipe import Recipe, Stage
from tailwise.versions.saved_plan import SavedPlan

SMOOTHING = 0.1


@dataclass(frozen=True)
class Words:
    tokenizer: Any
    length: int

    def __call__(self, captions: list[str]) -> Any:
        options = {"padding": "max_length", "truncation": True, "split_special_tokens": True}
        return self.tokenizer(
            captions, max_length=self.length, return_tensors="pt", **options
        ).input_ids


class Blip(Objective):
    """As in the paper, the decoder shares all but its self-attention with the text encoder."""

    describe = staticmethod(blip_start.describe)

    def __init__(self, folder: Path, recipe: Recipe, stage: Stage, plan: SavedPlan) -> None:
        super().__init__(folder, recipe, stage, plan)
        with quiet():
            self.model, self.decoder = blip_start.build(folder, recipe, stage.size)
            self._words = transformers.AutoTokenizer.from_pretrained(
                folder, trust_remote_code=False
            )
        self.hardness = recipe.hardness
        self.tokenizer = Tokenizer(Words(self._words, stage.tokens))
        self.logit_scale = nn.Parameter(torch.tensor(self.model.config.logit_scale_init_value))
        self.masking, vision = PatchDropout(stage.patch_mask), self.model.vision_model
        vision.embeddings.register_forward_hook(lambda _, __, patches: self.masking(patches))
        if recipe.recompute:  # transformers' own switch refuses BLIP's text models
            towers = self.model.text_encoder, self.decoder.bert
            for layer in chain(vision.encoder.layers, *(tower.encoder.layer for tower in towers)):
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        if recipe.compile:  # the text models see a new shape at every step
            vision.compile()

    def forward(self, chunk: Chunk) -> Encoded:
        states = self.model.vision_model(pixel_values=chunk.images).last_hidden_state
        words = self.model.text_encoder(**self._inputs(chunk.tokens)).last_hidden_state
        images, texts = self.model.vision_proj(states[:, 0]), self.model.text_proj(words[:, 0])
        return Encoded(F.normalize(images), F.normalize(texts), states)

    def temperature(self) -> tuple[nn.Parameter, ...]:
        return (self.logit_scale,)

    def losses(self, chunk: Chunk, encoded: Encoded, whole: Whole) -> dict[str, Tensor]:
        return {
            "matching": self._matching(chunk, encoded.states, whole),
            "captioning": self._captioning(chunk, encoded.states, whole),
        }

    def _matching(self, chunk: Chunk, states: Tensor, whole: Any) -> Tensor:
        """Each pair falls to the chunk that holds its picture, so only tokens travel."""
        own, wrong = torch.arange(len(states)), whole.hard_texts[chunk.places]
        (choosers,) = torch.nonzero(torch.isin(whole.hard_images, chunk.places), as_tuple=True)
        chosen = torch.searchsorted(chunk.places, whole.hard_images[choosers])
        pictures = torch.cat([own, own[wrong >= 0], chosen]).to(states.device)
        texts = whole.tokens[torch.cat([chunk.places, wrong[wrong >= 0], choosers])]
        seen = states.index_select(0, pictures)
        words = self.model.text_encoder(**self._inputs(texts), encoder_hidden_states=seen)
        logits = self.model.itm_head(words.last_hidden_state[:, 0]).float()
        matches = (torch.arange(len(texts), device=states.device) < len(own)).long()
        return F.cross_entropy(logits, matches, reduction="sum").div(3 * whole.size)

    def _captioning(self, chunk: Chunk, states: Tensor, whole: Any) -> Tensor:
        inputs = self._inputs(chunk.tokens)
        tokens, real = inputs["input_ids"].clone(), inputs["attention_mask"][:, 1:]
        tokens[:, 0] = self.decoder.config.bos_token_id
        words = self.decoder.bert(
            tokens,
            inputs["attention_mask"],
            encoder_hidden_states=states,
            is_decoder=True,
            use_cache=False,
        ).last_hidden_state
        logits = self.decoder.cls(words[:, :-1][real]).float()
        loss: Tensor = F.cross_entropy(
            logits, tokens[:, 1:][real], reduction="sum", label_smoothing=SMOOTHING
        )
        return loss.div(int((whole.tokens[:, 1:] != self._words.pad_token_id).sum()))

    def _inputs(self, tokens: Any) -> dict[str, Tensor]:
        real = tokens != self._words.pad_token_id
        length, device = int(real.sum(1).max()), self.logit_scale.device
        return {
            "input_ids": tokens[:, :length].to(device),
            "attention_mask": real[:, :length].to(device),
        }

    def save(self, folder: Path) -> None:
        """With the weights of transformers' classes for retrieval, captioning and questions."""
        config = self.model.config
        config.logit_scale_init_value = self.logit_scale.item()
        config.architectures = [type(self.model).__name__]
        weights = self.model.state_dict() | self.decoder.state_dict(prefix="text_decoder.")
        copies = {name: value.clone() for name, value in weights.items()}
        save_file(copies, folder / "model.safetensors", {"format": "pt"})
        size = config.vision_config.image_size
        pictures = transformers.BlipImageProcessorPil(size={"height": size, "width": size})
        for part in config, pictures, self._words:
            part.save_pretrained(folder)
