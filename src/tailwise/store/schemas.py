"""The Arrow tables of a pool. docs/pool-format.md explains each field."""

import pyarrow as pa

MISSING = "is missing"  # a source's problem

SCHEMAS = {
    "samples": pa.schema(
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
    ),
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
    "blocked": pa.schema({"digest": pa.binary(16)}),
    "retired": pa.schema({"row": pa.int64()}),
    "held_out": pa.schema(
        {
            "path": pa.string(),
            "fingerprint": pa.string(),
            "stamps": pa.list_(pa.int64()),
            "checksums": pa.list_(pa.int64()),
        }
    ),
    "held_out_copies": pa.schema({"row": pa.int64()}),
    "pictures": pa.schema({"problem": pa.string()}),
    "fits": pa.schema(
        {"score": pa.float32(), "scores": pa.list_(pa.float32()), "problem": pa.string()}
    ),
    "matches": pa.schema({"row": pa.int64(), "cosine": pa.float32(), "matched": pa.bool_()}),
    "recaptions": pa.schema({"row": pa.int64(), "caption": pa.string(), "author": pa.string()}),
    "refits": pa.schema({"score": pa.float32()}),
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
