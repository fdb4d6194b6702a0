"""The settings of embedding and cleaning."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, runtime_checkable
from urllib.parse import urlsplit

from tailwise.errors import require
from tailwise.options import Auto, Given, Option, PathName, Settings, local_path

if TYPE_CHECKING:
    from PIL import Image

ENCODER, PAIR_ENCODER = "facebook/dinov2-base", "google/siglip-base-patch16-224"
NO_CAPTIONER = "none"
KEY_VARIABLE = "TAILWISE_CAPTIONER_KEY"
OBJECT_SUFFIX = " (a Python object)"


@runtime_checkable
class Encoder(Protocol):
    """Any object that turns pictures into vectors can be a pool's encoder.

    It may also have a `batch_size`, and a `picture_size`: the shortest side that it needs, which
    lets large JPEGs be decoded faster.
    """

    def encode(self, pictures: "list[Image.Image]", /) -> Any:
        """For N RGB pictures, an array or a tensor of shape (N, width)."""


@dataclass(frozen=True, kw_only=True)
class GivenVectorSettings(Settings):
    GROUP = "Embedding"

    embeddings: Annotated[
        PathName | None, Option("Vectors that you have, in place of an encoder.", "PATH")
    ] = None
    embeddings_array: Annotated[str | None, Option("Their array in an .npz.", "NAME")] = None

    @classmethod
    def completed(cls, given: Given) -> Given:
        if given.get("embeddings") is not None:
            pieces = str(given["embeddings"]).split("::")
            given["embeddings"] = "::".join(local_path("embeddings", piece) for piece in pieces)
        return super().completed(given)


@dataclass(frozen=True, kw_only=True)
class EncoderSettings(Settings):
    GROUP = "Embedding"

    encoder: Annotated[
        PathName | Encoder, Option("A transformers vision model, or its folder.", "NAME")
    ] = ENCODER
    embed_size: Annotated[
        int | None, Option("The side of the pictures that it sees.", "PX", "the encoder's own")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.embed_size is None or 16 <= self.embed_size <= 2048,
            f"embed_size is {self.embed_size}. Give 16 to 2048 pixels; the paper uses 224.",
        )

    @classmethod
    def completed(cls, given: Given) -> Given:
        if given.keys() & EncoderSettings.names():
            require(
                not given.get("embeddings"), "Give embeddings or an encoder and its size, not both."
            )
            given["embeddings"] = None
        if isinstance(encoder := given.get("encoder"), str):
            given["encoder"] = resolved(encoder)
        elif encoder is not None:
            require(
                isinstance(encoder, Encoder)
                and not isinstance(encoder, type)
                and "embed_size" not in given,
                "An encoder is a model's name or folder, or an object with a method "
                "encode(pictures). Such an object sizes the pictures itself, without embed_size.",
            )
            given["embed_size"] = None
        return super().completed(given)


@dataclass(frozen=True, kw_only=True)
class EmbedSettings(EncoderSettings, GivenVectorSettings):
    """Where a pool's image vectors come from. With `embeddings`, no encoder runs."""


@dataclass(frozen=True, kw_only=True)
class PairSettings(Settings):
    GROUP = "Embedding"

    pair_encoder: Annotated[
        PathName | None,
        Option("The SigLIP, CLIP or BLIP model that scores captions.", "NAME", PAIR_ENCODER),
    ] = None

    @classmethod
    def completed(cls, given: Given) -> Given:
        if isinstance(given.get("pair_encoder"), str):
            given["pair_encoder"] = resolved(given["pair_encoder"])
        return super().completed(given)


@dataclass(frozen=True, kw_only=True)
class CleanSettings(Settings):
    GROUP = "Cleaning"

    clean: Annotated[
        bool, Option("Repair or drop wrong captions and labels.", off="--no-clean", common=True)
    ] = False
    delta: Annotated[
        float | Auto,
        Option("The lowest score of a good caption. auto derives it from the pool.", "COSINE|auto"),
    ] = "auto"
    captioner: Annotated[
        PathName,
        Option(
            "What writes new captions: a model, or an OpenAI-compatible server with its key in "
            f"{KEY_VARIABLE}.",
            "NAME|URL|none",
        ),
    ] = "HuggingFaceTB/SmolVLM-500M-Instruct"
    captioner_model: Annotated[
        str | None, Option("The model to ask that server for.", "NAME", "its only one")
    ] = None
    captioner_requests: Annotated[int, Option("The requests that it gets at once.", "N")] = 16
    captioner_timeout: Annotated[float, Option("How long each request may take.", "SECONDS")] = 300
    wrong_labels: Annotated[
        Literal["relabel", "drop", "keep"],
        Option("What to do with a label that the sample's neighbours vote against."),
    ] = "relabel"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.delta == "auto" or (-1 <= self.delta <= 1 and not isinstance(self.delta, bool)),
            f"delta is {self.delta!r}. Give a cosine from -1 to 1, or auto.",
        )
        require(
            1 <= self.captioner_requests <= 1024,
            f"captioner_requests is {self.captioner_requests}. Give a whole number from 1 to 1024.",
        )
        require(
            0 < self.captioner_timeout <= 86_400,
            f"captioner_timeout is {self.captioner_timeout}. Give seconds, up to a day.",
        )
        captioner = self.captioner_name
        require(captioner, "captioner is empty. Give a model, a server's URL, or none.")
        if is_server(captioner):
            require(
                not set("@?#") & set(captioner),
                "The captioner's URL is recorded in the pool, so it may hold no password and no "
                f"query. Put the server's key in {KEY_VARIABLE}.",
            )
            require(
                _is_web_address(captioner),
                f"{captioner} is not a server's URL. Give one like http://localhost:8000/v1.",
            )

    @classmethod
    def completed(cls, given: Given) -> Given:
        if given.keys() & CleanSettings.names():  # any cleaning option implies --clean
            given.setdefault("clean", True)
        if (captioner := given.get("captioner")) and isinstance(captioner, str):
            is_none = captioner.lower() == NO_CAPTIONER
            given["captioner"] = NO_CAPTIONER if is_none else resolved(captioner)
            given.setdefault("captioner_model", None)  # a model's name belongs to one server
        return super().completed(given)

    @property
    def captioner_name(self) -> str:
        return str(self.captioner)


def batch_size_of(own: object, usual: int) -> int:
    """Of a user's encoder or step."""
    size = getattr(own, "batch_size", None)
    require(
        size is None or (isinstance(size, Integral) and int(size) >= 1),
        f"{type(own).__name__}.batch_size is {size!r}. Give a whole number, 1 or more.",
    )
    return int(size or usual)


def is_server(captioner: str) -> bool:
    """No model's name or folder is likely to hold a colon, as "localhost:8000" does."""
    return ":" in captioner and not Path(captioner).is_dir()


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def resolved(model: str) -> str:
    """A folder by its real path, so that the pool finds it from anywhere; a name as it is."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model
