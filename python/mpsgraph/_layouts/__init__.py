"""Tensors that are stored as textures are."""
