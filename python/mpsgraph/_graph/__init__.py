"""Tensors, extents, recording, promotion, variables and graphs."""
