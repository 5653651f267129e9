"""Torch's private names that only the copy and the guard of `--verify` need."""

from __future__ import annotations

# The attribute in which a DataLoader keeps its persistent workers; None until it is iterated.
LOADER_ITERATOR = "_iterator"
