"""An OpenAI-compatible server, such as vLLM, as a captioner."""

import base64
import io
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import httpx2
from PIL import Image

from tailwise.errors import TailwiseError, require
from tailwise.models.captions import (
    CUT_OFF,
    EMPTY,
    MAX_TOKENS,
    NO_CAPTION,
    ONLY_REASONING,
    PROMPT,
    REASONING_TOKENS,
    Failed,
    caption_in,
)
from tailwise.models.settings import KEY_VARIABLE, CleanSettings
from tailwise.tasks import local_map

PAUSES = (1.0, 2.0, 4.0)  # seconds before each further try
LONGEST_PAUSE = 60.0
PASSING = {408, 409, 425, 429, 500, 502, 503, 504}
GIVE_UP_AFTER = 16  # pictures in a row
INVALID_REQUEST = {400, 422}


@dataclass(frozen=True)
class _Rejected(Failed):
    """The server found fault with the request. `complaint` is its whole answer."""

    complaint: str


@dataclass(frozen=True)
class _Parameters:
    """The optional fields of a request, on which servers disagree."""

    tokens: int = MAX_TOKENS
    limit_names: tuple[str, ...] = ("max_tokens", "max_completion_tokens")  # the first is sent
    sets_temperature: bool = True

    def fields(self) -> dict[str, int]:
        limit = dict.fromkeys(self.limit_names[:1], self.tokens)
        return limit | ({"temperature": 0} if self.sets_temperature else {})

    def after(self, failed: Failed) -> "_Parameters":
        """What to ask with next. They are the same if no change would help."""
        if failed in (CUT_OFF, ONLY_REASONING, EMPTY, NO_CAPTION):
            return replace(self, tokens=REASONING_TOKENS)
        if not isinstance(failed, _Rejected):
            return self
        for named in re.findall("temperature|token", failed.complaint.lower()):
            if named == "temperature" and self.sets_temperature:
                return replace(self, sets_temperature=False)
            if named == "token" and self.limit_names:
                return replace(self, limit_names=self.limit_names[1:])
        return self


class ServerCaptioner:
    """The key is read from the environment, sent to this server alone, and never stored."""

    revision: str | None = None

    def __init__(self, settings: CleanSettings) -> None:
        url = httpx2.URL(settings.captioner_name)
        path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        require(
            self._key.isascii() and self._key.isprintable(),
            f"{KEY_VARIABLE} holds characters that no key has. Set it again.",
        )
        self._url, self.at_once = settings.captioner_name, settings.captioner_requests
        self._client = httpx2.Client(
            base_url=url.copy_with(path=path),
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx2.Timeout(settings.captioner_timeout, connect=10),
            limits=httpx2.Limits(max_connections=self.at_once),
        )
        self._model, self._failures = settings.captioner_model, 0
        self._parameters = _Parameters()

    @property
    def has_given_up(self) -> bool:
        return self._failures >= GIVE_UP_AFTER

    def forget_failures(self) -> None:
        self._failures = 0

    def author(self) -> str | Failed:
        return (not self._model and self._find_model()) or f"{self._model} at {self._url}"

    def __call__(self, pictures: Sequence[Callable[[], Image.Image]]) -> list[str | Failed]:
        if isinstance(failed := self.author(), Failed):
            self._failures = GIVE_UP_AFTER
            return [failed] * len(pictures)
        return list(local_map(self._caption, pictures, threads=self.at_once))

    def _find_model(self) -> Failed | None:
        names = self._ask("models", None, lambda answer: [str(m["id"]) for m in answer["data"]])
        if isinstance(names, Failed):
            return names
        if len(names) != 1:
            raise TailwiseError(
                f"{self._url} offers {len(names)} models ({', '.join(names[:10])}). Name the one "
                "to use with --captioner-model."
            )
        self._model = names[0]
        return None

    def _caption(self, read: Callable[[], Image.Image]) -> str | Failed:
        if self.has_given_up:
            return Failed("")
        read().save(jpeg := io.BytesIO(), "JPEG", quality=90)
        url = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
        content = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": PROMPT},
        ]
        caption = self._complete([{"role": "user", "content": content}])
        self._failures = self._failures + 1 if isinstance(caption, Failed) else 0
        return caption

    def _complete(self, messages: list[dict[str, Any]]) -> str | Failed:
        """Adapts the parameters until there is a caption, and keeps those for later pictures."""
        first = parameters = self._parameters
        while True:
            request = {"model": self._model, "messages": messages, **parameters.fields()}
            caption: str | Failed = self._ask("chat/completions", request, _caption_of_reply)
            if isinstance(caption, str):
                if parameters != first:  # Otherwise another thread may have learned better ones.
                    self._parameters = parameters
                return caption
            if (adapted := parameters.after(caption)) == parameters:
                return caption
            parameters = adapted

    def _ask(self, path: str, request: object, pick: Callable[[Any], Any]) -> Any:
        """What `pick` takes from the answer, or why there is none. Passing faults are retried."""
        for pause in (*PAUSES, None):
            asked_to_wait = ""
            try:
                response = self._client.request("POST" if request else "GET", path, json=request)
                if response.is_success:
                    return pick(response.json())
                cause = f"HTTP {response.status_code} {response.text}"
                if response.status_code in (401, 403):
                    cause = f"HTTP {response.status_code}: put its key in {KEY_VARIABLE}"
                if response.status_code in INVALID_REQUEST:
                    return _Rejected(self._printable(cause), response.text)
                if response.status_code not in PASSING:
                    break
                asked_to_wait = response.headers.get("Retry-After", "")
            except httpx2.RequestError as error:
                cause = f"{type(error).__name__}: {error}"
            except (ValueError, LookupError, TypeError, AttributeError):
                cause = "an answer that is not in the form of OpenAI's API"
                break
            if pause is not None:
                wait = float(asked_to_wait) if asked_to_wait.isdecimal() else pause
                time.sleep(min(wait, LONGEST_PAUSE))
        return Failed(self._printable(cause))

    def _printable(self, cause: str) -> str:
        hidden = cause.replace(self._key, "...") if self._key else cause
        return " ".join(hidden.split())[:200]


def _caption_of_reply(reply: Any) -> str | Failed:
    choice = reply["choices"][0]
    message, ending = choice["message"], choice.get("finish_reason")
    if ending == "content_filter" or message.get("refusal"):
        return Failed("a refusal to describe the picture")
    if ending == "length":
        # Even a whole sentence may be reasoning, since a server's template can hide the first tag.
        return CUT_OFF
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    if not content.strip() and (message.get("reasoning") or message.get("reasoning_content")):
        return ONLY_REASONING
    return caption_in(content)
