"""How a picture is brought to an encoder's square input."""

from dataclasses import dataclass

from PIL import Image

from tailwise.images.decode import decode


@dataclass(frozen=True, kw_only=True)
class Framing:
    """Scale the shorter side to `shorter_side` and take the central `size` pixels.

    Without `shorter_side`, the whole picture is squeezed into the square.
    """

    size: int
    shorter_side: int | None
    resample: int

    def __call__(self, data: bytes) -> Image.Image:
        # Decoding a JPEG at twice the target leaves the filter enough to work with.
        image = decode(data, at_least=2 * (self.shorter_side or self.size))
        box = None
        if self.shorter_side:
            (left, right), (top, bottom) = (
                self._centre(side, side * self.shorter_side // min(image.size))
                for side in image.size
            )
            box = (left, top, right, bottom)
        return image.resize((self.size, self.size), self.resample, box, reducing_gap=4)

    def _centre(self, side: int, scaled: int) -> tuple[float, float]:
        """The crop along one side, in the picture's own pixels."""
        start = (scaled - self.size) // 2
        return start * side / scaled, (start + self.size) * side / scaled
