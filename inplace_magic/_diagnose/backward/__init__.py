"""Follows one backward call, and builds its findings."""
