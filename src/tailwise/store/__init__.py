"""The pool on disk: a manifest, immutable parts, and commits."""
