"""Weights to bytes and back. A blob is a series of tagged fields, so any node can decode any codec's."""
