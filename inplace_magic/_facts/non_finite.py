"""Where a NaN came from. As in `findings.py`, field names are the keys of a saved report."""

from __future__ import annotations

from dataclasses import dataclass

from .site import Site

_HUGE = 1e12  # no sound training reaches such a value


@dataclass(frozen=True)
class NonFinite:
    """The first NaN or infinity of a forward pass."""

    is_nan: bool = True  # otherwise it is an infinity
    count: int = 0  # of such values in the tensor
    size: int = 0  # of that tensor
    smallest: float | None = None  # of the finite values that the op was given
    largest: float | None = None
    fewest: int | None = None  # values in one of the op's inputs
    dtype: str | None = None  # "float16"
    is_literal: bool = False  # the op was given the value itself, as a number or in an array
    is_masked: bool = False  # the op was given an infinity that the program had put there on purpose
    mask: Site | None = None  # where it did that
    steps: int = 0  # that optimizers had taken in the check

    @property
    def magnitude(self) -> float:
        """That of the op's largest finite input."""
        return max(-(self.smallest or 0), self.largest or 0)

    @property
    def is_huge(self) -> bool:
        return self.magnitude > _HUGE
