"""Uniform sampling without replacement."""

from tailwise.methods.method import Method


class Preset(Method):
    """All rows are one group."""
