"""Finds the saved tensors that were overwritten, and the writes that did it."""
