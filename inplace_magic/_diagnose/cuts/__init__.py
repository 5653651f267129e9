"""Explains a loss that has lost its route to the parameters."""
