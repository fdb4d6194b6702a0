"""What a plan version's record says about its samples."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class Facts:
    """The first three count rows that it leaves out, and the next five rows that it does.

    `subset` is a digest of the file of --subset. `clusters` is the generation of the pool's
    clusters, and `verdicts` a cache key for which rows were dropped.
    """

    filtered: int = 0
    left_out: int = 0
    pending: int = 0
    without_label: int = 0
    without_caption: int = 0
    without_text: int = 0
    without_picture: int = 0
    unopened: int = 0
    subset: str | None = None
    clusters: int = 0
    verdicts: int | None = None
