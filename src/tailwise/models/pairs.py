"""Image-text encoders, which put a picture and its caption into one space: SigLIP, CLIP, BLIP."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from tailwise.errors import require
from tailwise.models import int8_check, siglip
from tailwise.models.pretrained import loading
from tailwise.models.settings import PAIR_ENCODER
from tailwise.models.vision import VisionEncoder
from tailwise.models.weights import Weights
from tailwise.tasks import spans

BATCH = {"cpu": 32, "mps": 128, "cuda": 1024}
LONGEST_TOKEN = 32  # in characters; what lies beyond the model's reach is not worth tokenizing


class PairEncoder(VisionEncoder):
    def __init__(self, weights: Weights, device: torch.device, *, quantise: bool = True) -> None:
        super().__init__(weights, None, device, quantise=quantise)
        require(
            hasattr(self.model, "get_text_features") or hasattr(self.model, "text_proj"),
            f"{weights.name} does not encode text. Name a SigLIP, CLIP or BLIP retrieval model as "
            f"the pair encoder, such as {PAIR_ENCODER}.",
        )
        with loading(weights, "image-text model", PAIR_ENCODER):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(
                weights.folder, trust_remote_code=False
            )
        # Without its files, transformers makes up a tokenizer to which all words are unknown.
        require(
            len(self._tokenizer) > len(self._tokenizer.all_special_tokens),
            f"{weights.name} has no tokenizer. Save the model's processor into the same folder.",
        )
        self._tokens = self.model.config.text_config.max_position_embeddings
        is_siglip = "siglip" in self.model.config.model_type
        # SigLIP reads its last position, and was trained with every caption padded in full.
        self._padding = "max_length" if is_siglip else "longest"
        # Every SigLIP was trained on lower case, but SigLIP 2 comes with a tokenizer that keeps it.
        keeps_case = self._tokenizer.tokenize("A") != self._tokenizer.tokenize("a")
        self._lowers_case = is_siglip and keeps_case
        if self._lowers_case:
            self.identity = self.identity | {"lower_case": True}
        if self._quantises_siglip and hasattr(self.model, "text_model"):
            captions = list(int8_check.CAPTIONS)
            siglip.quantise(self.model.text_model, weights, lambda: self._encode(captions))

    def captions(self, texts: Sequence[str]) -> NDArray[np.float16]:
        """(N, width) unit vectors. Equal texts are encoded once, and like lengths together."""
        distinct = sorted(dict.fromkeys(texts), key=len)
        vectors = np.empty((len(distinct), self.width), np.float16)
        for span in spans(0, len(distinct), BATCH[self.device.type]):
            vectors[span] = self._encode(distinct[span]).cpu().numpy()
        places = {text: place for place, text in enumerate(distinct)}
        return vectors[[places[text] for text in texts]]

    @torch.inference_mode()
    def _encode(self, texts: list[str]) -> torch.Tensor:
        texts = [text[: LONGEST_TOKEN * self._tokens] for text in texts]
        tokens = self._tokenizer(
            [text.lower() for text in texts] if self._lowers_case else texts,
            padding=self._padding,
            truncation=True,
            max_length=self._tokens,
            split_special_tokens=True,
            return_token_type_ids=False,
            return_tensors="pt",
        ).to(self.device)
        if hasattr(self.model, "get_text_features"):
            vectors = self.model.get_text_features(**tokens).pooler_output
        else:
            states = self.model.text_encoder(**tokens).last_hidden_state
            vectors = self.model.text_proj(states[:, 0])
        return torch.nn.functional.normalize(vectors.float()).half()
