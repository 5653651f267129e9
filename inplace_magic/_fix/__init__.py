"""Fixes: edits to the user's source."""
