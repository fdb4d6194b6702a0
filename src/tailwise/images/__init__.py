"""The one rule for decoding, orienting and resizing pictures."""
