"""Tensors to bytes and back: layout, codecs, topics and chunk transfer."""
