"""The default: `classes` where labels are all there is to learn, and otherwise `concepts`."""

import numpy as np
import pyarrow.compute as pc

from tailwise.columns.view import scan
from tailwise.methods.method import Method
from tailwise.methods.table import method_named
from tailwise.store.snapshot import Snapshot


class Preset(Method):
    def chosen_for(self, pool: Snapshot) -> Method:
        return default_for("label" if _has_only_labels(pool) else "cluster")


def default_for(groups: str) -> Method:
    return method_named("classes" if groups == "label" else "concepts")


def _has_only_labels(pool: Snapshot) -> bool:
    if pc.count_distinct(pool.samples["label"]).as_py() < 2:
        return False
    for view in scan(pool):
        is_other = np.asarray(view.label.is_null()) | view.has_caption
        if np.any(~view.dropped & ~view.pending & is_other):
            return False
    return True
