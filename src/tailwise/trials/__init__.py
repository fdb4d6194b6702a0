"""Comparing plans by what light probes learn from them."""
