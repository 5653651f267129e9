"""What the functions of this folder hand to pickle."""

from __future__ import annotations

from typing import Any, TypeAlias

# A callable and its arguments; then, optionally, a state, list items, dict items and a function that sets the state.
Reduction: TypeAlias = tuple[Any, ...]


def in_two_steps(make: Any, arguments: tuple[Any, ...], fill: Any, state: object) -> Reduction:
    """Make an object, then call `fill(object, state)`. The state may refer back to the object."""
    return make, arguments, state, None, None, fill


def itself(value: object) -> object:
    return value


def set_attributes(target: object, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)
