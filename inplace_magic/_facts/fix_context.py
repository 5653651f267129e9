"""What fixes need to know about the moment of a failure. It is no part of a saved report."""

from __future__ import annotations

from dataclasses import dataclass, field

from .site import Site


@dataclass(frozen=True)
class OptimizerInfo:
    """An optimizer."""

    names: tuple[str, ...]
    leaves: frozenset[int]  # the graph nodes of its parameters
    has_frozen: bool  # some of its parameters do not require a gradient


@dataclass(frozen=True)
class FixContext:
    optimizers: tuple[OptimizerInfo, ...] = ()
    backwards: tuple[tuple[int, Site], ...] = ()  # the recent calls, each with its tick
    # Paths that hold results with a graph: None for a tensor, "tuple" or "list" for a sequence of them.
    variables: dict[str, str | None] = field(default_factory=dict)
    in_place_layers: tuple[str, ...] = ()  # their paths

    def optimizer_info(self, name: str) -> OptimizerInfo | None:
        found = [
            optimizer_info
            for optimizer_info in self.optimizers
            if any(_may_be(name, path) for path in optimizer_info.names)
        ]
        return found[0] if len(found) == 1 else None

    def container(self, name: str) -> str | None:
        return next((kind for path, kind in self.variables.items() if _may_be(name, path)), None)


def _may_be(name: str, path: str) -> bool:
    """Inside a method, `model.critic_opt` is written `self.critic_opt`."""
    return path == name or (name.startswith("self.") and path.endswith(name.removeprefix("self")))
