"""Fixes: edits to the user's source, and the trial runs that measure them."""
