"""Autograd's other errors."""
