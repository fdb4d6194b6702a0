"""The JSON files that the two papers' released code reads."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tailwise.columns.gains import gain
from tailwise.columns.rules import Rules
from tailwise.columns.selecting import mask_where
from tailwise.columns.stored import Mask, mask
from tailwise.columns.view import View
from tailwise.errors import notice, require
from tailwise.exports.request import Output, Request, mean_bytes
from tailwise.feed.captions import completed
from tailwise.mapped import blocks, gathered

SUSPECTS = 10_000


def dynamics(request: Request) -> Output:
    """{key: probability}, with 0 for a sample that the plan never draws."""
    plan = request.plan
    _without_epochs(request, "dynamics-json")
    rates = plan.rates()

    def is_listed(view: View) -> Mask:
        """A changed sample has an old row and a new one; one with no picture reaches no loader.

        A withdrawn or held-out picture is still in its shard, so it must be listed, with a 0.
        """
        is_there = mask(view.samples["problem"].is_null()) | (
            np.asarray(view.samples["length"]) > 0
        )
        is_there &= ~View(request.pool, view.rows).retired
        return np.asarray(is_there | request.drawable[view.rows])

    listed = mask_where(plan.pinned, is_listed)
    _require_distinct(request, listed)
    excess = (np.maximum(rates[span] - 1, 0) for span in blocks(len(rates)))
    lost, cut = np.sum([(some.sum(), np.count_nonzero(some)) for some in excess], 0).round()
    if lost:
        notice(
            f"A probability cannot repeat a sample, so {cut:,.0f} rates are cut to 1, "
            f"and an epoch loses {lost:,.0f} of its {plan.epoch_length:,} draws. A plan with "
            "--max-repeat 1 fits this format."
        )
    if plan.settings.draw == "rotate" or len(plan.epoch_lengths) > 1:
        notice("This format holds mean rates alone: its reader draws anew, and does not rotate.")
    if Rules.of(plan.pinned).cleaning:
        notice("This format holds no captions or labels, so those that were repaired are lost.")

    def chunks() -> Iterator[dict[str, float]]:
        for view in request.views(listed):
            names = view.samples["key"].to_pylist()
            yield dict(zip(names, rates[view.rows].clip(max=1).tolist(), strict=True))

    count, each = int(np.count_nonzero(listed)), mean_bytes(request.probe.samples["key"]) + 20
    return Output(count, count * each, _json_writer(chunks, "{}"))


def infogrowth(request: Request) -> Output:
    """[{"image", "caption", "gains": [image, text]}], with raw gains, for the plan's samples."""
    plan, members = request.plan, request.drawable
    _without_epochs(request, "infogrowth-json")

    def gains(view: View) -> NDArray[np.float32]:
        now = View(request.pool, view.rows)
        return np.stack([gain(now, kind, raw=True) for kind in ("image", "text")], 1)

    unscored, lacking = np.sum([np.isnan(gains(v)).sum(0) for v in request.views(members)], 0)
    require(
        not unscored,
        f"{unscored:,} samples of {plan.version} have no gain. Run `tailwise curate`, and export "
        "the plan that it makes.",
    )
    _require_distinct(request, members)
    if lacking:
        notice(f"{lacking:,} samples have no text gain, so their image gain stands for both.")
    notice("This format holds the plan's samples and their raw gains, but not its quotas.")

    def chunks() -> Iterator[list[dict[str, Any]]]:
        for view in request.views(members):
            pairs = np.where(np.isnan(own := gains(view)), own[:, :1], own)
            columns = view.samples["key"].to_pylist(), completed(view, view.caption).to_pylist()
            yield [
                {"image": key, "caption": caption, "gains": pair}
                for key, caption, pair in zip(*columns, pairs.tolist(), strict=True)
            ]

    each = mean_bytes(request.probe.samples["key"], request.probe.caption) + 75
    count = int(np.count_nonzero(members))
    return Output(count, count * each, _json_writer(chunks, "[]"))


def _without_epochs(request: Request, format: str) -> None:
    require(request.asked is None, f"{format} holds no epochs. Leave out --epochs.")


def _require_distinct(request: Request, rows: Mask) -> None:
    """Keys whose hashes differ are distinct, so only the others are compared."""

    def hashed(view: View) -> NDArray[np.int64]:
        return np.fromiter(map(hash, view.samples["key"].to_pylist()), np.int64)

    hashes = gathered(map(hashed, request.views(rows)), len(rows), np.int64)
    hashes.sort()
    pairs = ((hashes[:-1][span], hashes[1:][span]) for span in blocks(len(hashes) - 1))
    shared = gathered((np.unique(one[one == next_]) for one, next_ in pairs), len(hashes), np.int64)
    keys: set[str] = set()
    for view in request.views(rows) if len(shared) else ():
        for key in view.samples["key"].filter(np.isin(hashed(view), shared[:SUSPECTS])).to_pylist():
            require(
                key not in keys,
                f"This format knows a sample by its key alone, and {len(shared):,} keys belong to "
                f"several, such as {key}. Use --format webdataset or parquet.",
            )
            keys.add(key)


def _json_writer(
    chunks: Callable[[], Iterator[Any]], brackets: str
) -> Callable[[Path, Callable[[int], None]], None]:
    def write(path: Path, advance: Callable[[int], None]) -> None:
        with path.open("w", encoding="ascii") as file:
            for number, chunk in enumerate(chunks()):
                file.write((", " if number else brackets[0]) + json.dumps(chunk)[1:-1])
                advance(len(chunk))
            file.write(brackets[1] + "\n")

    return write
