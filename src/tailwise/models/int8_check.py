"""Whether a model's vectors stay accurate in 8-bit integers, which depends on its weights.

The check runs on a fixed batch and not on the user's samples. Every worker and every resumed run
starts on other samples, and all must come to the same decision.
"""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from tailwise.devices import one_core_per_thread
from tailwise.models.weights import Weights

# The aim is 0.99 on photographs, whose error has been up to three times that of the fixed batch.
LEAST_MEAN_COSINE = 0.997
# These weights have been measured on real pictures, so they start without the check.
MEASURED_DIGESTS = {
    "924a4931e1245cad6c0390def684604e",  # facebook/dinov2-small
    "c50243e1fd24416e75bc6638e05537ed",  # facebook/dinov2-base
    "4363e41cf52b6bc8a5ccc86c74647a49",  # google/siglip-base-patch16-224
    "9b5cf9e0ada475980d8bf9be8e017578",  # HuggingFaceTB/SmolVLM-256M-Instruct
    "20298c61fd397434b34d49664d7572d3",  # HuggingFaceTB/SmolVLM-500M-Instruct
}
CAPTIONS = (
    "a dog",
    "A photo of a red fire engine.",
    "two children play football on a beach while the sun sets behind them",
    "Vintage oak dining table with 6 chairs, 180 x 90 cm - free delivery",
)


def passes(weights: Weights, vectors: Callable[[bool], Tensor]) -> bool:
    """`vectors(quantised)` runs the model on the fixed batch, in 8 bits or in floats."""
    if weights.digest in MEASURED_DIGESTS:
        return True
    # On one core, the rounding and so the decision do not depend on how many a worker has.
    with one_core_per_thread(), torch.inference_mode():
        try:
            exact, quantised = vectors(False).float(), vectors(True).float()
        except (AttributeError, LookupError, TypeError, ValueError):
            return False  # LLaVA, for one, reads inner layers that the 8-bit tower does not keep.
    return bool(torch.cosine_similarity(exact, quantised, dim=-1).mean() >= LEAST_MEAN_COSINE)


def pictures() -> list[Image.Image]:
    """Overlapping discs of all sizes: the "dead leaves" model of a photograph's statistics."""
    random = np.random.RandomState(0)  # Unlike a Generator's, its numbers never change.
    drawn = []
    for discs in 30, 300, 1000, 3000:
        draw = ImageDraw.Draw(picture := Image.new("RGB", (512, 512), "white"))
        for radius in 200 / np.arange(1, discs + 1) ** 0.5:
            x, y = random.randint(512, size=2)
            colour = tuple(random.randint(256, size=3).tolist())
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
        drawn.append(picture)
    return drawn
