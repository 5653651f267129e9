"""Names the line behind PyTorch's "modified by an inplace operation" error."""

from ._report import Report

__all__ = ["Report"]
