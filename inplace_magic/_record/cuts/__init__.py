"""Follows the values that leave the graph."""
