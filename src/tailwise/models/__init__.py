"""Encoders: pictures in, unit vectors out."""
