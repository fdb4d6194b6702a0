"""The stored columns that are tables. docs/pool-format.md explains each field."""

import pyarrow as pa

from tailwise.store.snapshot import Snapshot

SCHEMAS = {
    "blocked": pa.schema({"digest": pa.binary(16)}),
    "retired": pa.schema({"row": pa.int64()}),
    "held_out_copies": pa.schema({"row": pa.int64()}),
    "picture_problems": pa.schema({"problem": pa.string()}),
    "pair_problems": pa.schema({"problem": pa.string()}),
    "caption_scores": pa.schema({"score": pa.float32(), "scores": pa.list_(pa.float32())}),
    "matches": pa.schema({"row": pa.int64(), "cosine": pa.float32(), "matched": pa.bool_()}),
    "recaptions": pa.schema({"row": pa.int64(), "caption": pa.string(), "author": pa.string()}),
    "recaption_scores": pa.schema({"score": pa.float32()}),
    "votes": pa.schema({"outvoted": pa.bool_(), "label": pa.int32()}),
    "gains": pa.schema(
        {
            "image": pa.float32(),
            "text": pa.float32(),
            "entropy": pa.float32(),
            "original": pa.int64(),
            "neighbours": pa.list_(pa.int64()),
            "cosines": pa.list_(pa.float32()),
        }
    ),
}


def stored_table(pool: Snapshot, column: str) -> pa.Table:
    """A user's column has the schema that its parts have."""
    return pool.table(column, SCHEMAS.get(column) or pool.parts(column)[0].schema)


def table_of(column: str, *fields: object) -> pa.Table:
    """New rows for the column, from the values of each of its fields."""
    return pa.table(fields, schema=SCHEMAS[column])
