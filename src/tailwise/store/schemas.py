"""The tables that say where samples lie. docs/pool-format.md explains each field."""

import pyarrow as pa

MISSING = "is missing"  # a source's problem

SAMPLES = pa.schema(
    {
        "source": pa.int32(),
        "key": pa.string(),
        "occurrence": pa.int32(),
        "file": pa.binary(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "stamp": pa.uint32(),
        "captions": pa.list_(pa.string()),
        "label": pa.int32(),
        "problem": pa.string(),
    }
)
LOOKUPS = {
    "sources": pa.schema(
        {
            "path": pa.string(),
            "kind": pa.string(),
            "root": pa.string(),
            "settings": pa.string(),
            "size": pa.int64(),
            "fingerprint": pa.string(),
            "contents": pa.string(),
            "sampled": pa.bool_(),
            "problem": pa.string(),
            "ranges": pa.list_(pa.list_(pa.int64(), 2)),
            "layout": pa.string(),
        }
    ),
    "classes": pa.schema({"name": pa.string(), "label": pa.int32()}),
    "held_out": pa.schema(
        {
            "path": pa.string(),
            "fingerprint": pa.string(),
            "stamps": pa.list_(pa.int64()),
            "checksums": pa.list_(pa.int64()),
        }
    ),
}
