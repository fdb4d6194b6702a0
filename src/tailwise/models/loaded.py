"""The models of one run, each loaded when it is first needed."""

import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from tailwise.errors import TailwiseError
from tailwise.models.settings import OBJECT_SUFFIX, CleanSettings, EmbedSettings, Encoder, is_server

if TYPE_CHECKING:
    from tailwise.models.captions import Captioner
    from tailwise.models.object_encoder import ObjectEncoder
    from tailwise.models.pairs import PairEncoder
    from tailwise.models.vision import VisionEncoder

Model = TypeVar("Model")


class Models:
    """torch and transformers take seconds to import, so that waits too.

    `encoder` is the user's own object, where the pool's vectors come from one.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        gpu_workers: bool = False,
        encoder: Encoder | None = None,
    ) -> None:
        self.device, self.gpu_workers, self.encoder = device, gpu_workers, encoder
        self._loaded: dict[object, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads its own, once for all its tasks."""
        gpu = "mps" if sys.platform == "darwin" else "cuda"  # Ray counts Apple's as a GPU too
        device = gpu if self.gpu_workers else self.device
        return _of_this_process, (device,), {"encoder": self.encoder}

    def vision(
        self, settings: EmbedSettings, revision: str | None
    ) -> "VisionEncoder | ObjectEncoder":
        if (name := str(settings.encoder)).endswith(OBJECT_SUFFIX):
            return self._object(name)
        from tailwise.models.vision import VisionEncoder

        return self._once(
            settings,
            name,
            revision,
            lambda weights, device: VisionEncoder(weights, settings.embed_size, device),
        )

    def _object(self, name: str) -> "ObjectEncoder":
        if self.encoder is None:
            raise TailwiseError(
                f"The pool's vectors come from {name}, and a pool stores no code. Give that object "
                "again, as in tailwise.curate(..., encoder=...)."
            )
        from tailwise.models.object_encoder import ObjectEncoder

        if name not in self._loaded:
            self._loaded[name] = ObjectEncoder(self.encoder)
        encoder: ObjectEncoder = self._loaded[name]
        return encoder

    def pair(self, name: str, revision: str | None) -> "PairEncoder":
        from tailwise.models.pairs import PairEncoder

        return self._once("pair", name, revision, PairEncoder)

    def captioner(self, settings: CleanSettings, revision: str | None) -> "Captioner":
        if not is_server(settings.captioner_name):
            from tailwise.models.local_captioner import LocalCaptioner

            return self._once("captioner", settings.captioner_name, revision, LocalCaptioner)
        from tailwise.models.server_captioner import ServerCaptioner

        if settings not in self._loaded:
            self._loaded[settings] = ServerCaptioner(settings)
        server: Captioner = self._loaded[settings]
        return server

    def _once(
        self, role: object, name: str, revision: str | None, load: Callable[[Any, Any], Model]
    ) -> Model:
        from tailwise.devices import pick_device
        from tailwise.models.weights import fetch

        if (role, name) not in self._loaded:
            device = pick_device(self.device)
            self._loaded[role, name] = load(fetch(name, revision), device)
        model: Model = self._loaded[role, name]
        return model


@cache
def _of_this_process(device: str | None) -> Models:
    return Models(device)
