"""Class numbers. A class keeps its number as the pool grows."""

import pyarrow as pa
import pyarrow.compute as pc

from tailwise.errors import notice
from tailwise.store.schemas import LOOKUPS

MAX_DIGITS = 7
# Plans and classifiers have an entry for each label up to the highest. So numbers that are far
# above the count of classes, as product codes are, are names like any other.
ALWAYS_A_LABEL_BELOW, MOST_LABELS_PER_CLASS = 2**16, 256


class Classes:
    def __init__(self, table: pa.Table) -> None:
        self._labels: dict[str, int] = dict(zip(*table.to_pydict().values(), strict=True))
        self._taken = set(self._labels.values())

    def number(
        self, names: pa.ChunkedArray, *, numbered: bool, listed: list[str]
    ) -> pa.ChunkedArray:
        """The label for each name. New names get the next numbers, in sorted order.

        Where the source is `numbered`, as `.cls` files are, a name that is a number keeps it. So
        does a name keep its place in those that the source has `listed`.
        """
        distinct = pc.unique(names.drop_null())
        new = sorted({*distinct.to_pylist(), *listed} - self._labels.keys())
        own = {n: int(n) for n in new if numbered and n.isdecimal() and len(n) <= MAX_DIGITS}
        room = ALWAYS_A_LABEL_BELOW + MOST_LABELS_PER_CLASS * (len(self._labels) + len(new))
        if max(own.values(), default=0) >= room:
            own = {}
        own |= {name: label for label, name in enumerate(listed) if name not in self._labels}
        clashes = []
        for name, label in own.items():
            if label in self._taken:
                clashes.append(name)
            else:
                self._give(name, label)
        rest = [name for name in new if name not in self._labels]
        for label, name in enumerate(rest, max(self._taken, default=-1) + 1 if rest else 0):
            self._give(name, label)
        if clashes:
            notice(
                f"{len(clashes):,} class numbers belong to other classes of this pool, so they "
                f"get new labels: class {clashes[0]} has label {self._labels[clashes[0]]}."
            )
        labels = pa.array([self._labels[name] for name in distinct.to_pylist()], pa.int32())
        return labels.take(pc.index_in(names, distinct))

    def _give(self, name: str, label: int) -> None:
        self._labels[name] = label
        self._taken.add(label)

    def table(self) -> pa.Table:
        fields = [list(self._labels), list(self._labels.values())]
        return pa.table(fields, schema=LOOKUPS["classes"])
