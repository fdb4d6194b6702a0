"""DataComp's subset file: sorted uids, each as often as it is drawn."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from tailwise.columns import uids
from tailwise.errors import notice, require
from tailwise.exports.request import Output, Request
from tailwise.mapped import blocks, scratch


def subset(request: Request) -> Output:
    counts, listed = request.counts(), scratch(request.draws, uids.BYTES)
    done, lacking, example, changed = 0, 0, None, 0
    for view in request.views(counts):
        texts = uids.of_rows(request.pool, view.rows)
        if without := view.samples["key"].filter(pc.invert(uids.are_digits(texts))):
            lacking, example = lacking + len(without), example or without[0].as_py()
            continue
        some = np.repeat(uids.to_bytes(texts), counts[view.rows])
        listed[done : (done := done + len(some))] = some
        changed += int(view.recaptioned.sum())
    require(
        not lacking,
        f"A DataComp subset lists uids of 32 hexadecimal digits, and {lacking:,} of the samples "
        f"have none, such as {example}. It belongs in the field uid of a sample's JSON. For other "
        "data, use --format webdataset or parquet.",
    )
    if changed:
        notice(
            f"A DataComp subset holds no captions, so {changed:,} recaptioned samples would train "
            "with their old ones. --format webdataset holds the new ones."
        )

    def write(path: Path, advance: Callable[[int], None]) -> None:
        listed.sort()
        header = {"descr": uids.HALVES.descr, "fortran_order": False, "shape": listed.shape}
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(uids.to_halves(listed[span]).data for span in blocks(len(listed)))
        advance(request.draws)

    return Output(request.draws, request.draws * uids.HALVES.itemsize, write)
