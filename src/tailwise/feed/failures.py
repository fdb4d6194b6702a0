"""What to do, and what to say, when a picture fails to load."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tailwise.columns.view import View
from tailwise.errors import TailwiseError, inert
from tailwise.images.decode import UnreadablePicture
from tailwise.remote import is_remote
from tailwise.sources.picture_bytes import Picture
from tailwise.versions.saved_plan import SavedPlan

RELOCATION_SECONDS, SECONDS_BETWEEN_LOOKS = 60.0, 0.2


class Relocations:
    """Between moving a source and `tailwise relocate`, a job can only wait."""

    def __init__(self, plan: SavedPlan) -> None:
        self._plan = plan
        self._has_waited_in_vain = False

    def has_moved(self, picture: Picture) -> bool:
        """Whether the picture's source now lies elsewhere, so that it is worth reading again."""
        self._plan.follow_withdrawals()
        if picture.source not in self._plan.roots:
            return True
        if self._has_waited_in_vain or is_remote(picture.source) or os.path.exists(picture.source):
            return False
        waiting = f"Waiting {RELOCATION_SECONDS:.0f} s for it, or for `tailwise relocate`."
        print(f"{inert(picture.source)} is missing. {waiting}", file=sys.stderr, flush=True)
        deadline = time.monotonic() + RELOCATION_SECONDS
        while time.monotonic() < deadline:
            time.sleep(SECONDS_BETWEEN_LOOKS)
            self._plan.follow_withdrawals()
            if picture.source not in self._plan.roots or os.path.exists(picture.source):
                return True
        self._has_waited_in_vain = True
        return False


@contextmanager
def running_users_code() -> Iterator[None]:
    """A loop over a DataLoader would take a StopIteration for the end of the epoch."""
    try:
        yield
    except StopIteration as error:
        raise TailwiseError(
            "The transform or the tokenizer raised StopIteration. Mend it."
        ) from error


def described(plan: SavedPlan, row: int, failure: TailwiseError) -> str:
    if not isinstance(failure, UnreadablePicture):
        return str(failure)
    (sample,) = View(plan.pinned, [row]).samples.select(["key", "source"]).to_pylist()
    return (
        f"Row {row} ({sample['key']} in {plan.roots[sample['source']]}) cannot be used: "
        f"{failure}. A plan made after `tailwise embed` never draws such a row."
    )
