"""Reads autograd's graph, its saved tensors and torch's messages about them."""
