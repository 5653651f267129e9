"""What a fix is made from, and what it is until it has been tried."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..._facts import Finding, FixContext, Graph
from ..code.documents import NoEdit, Workspace
from ..code.splices import Splice


@dataclass(frozen=True, eq=False)
class FixRequest:
    finding: Finding
    graph: Graph | None
    fix_context: FixContext
    workspace: Workspace

    @property
    def write(self) -> list[ast.AST]:
        return self.workspace.chain(self.finding.mutation.site)

    @property
    def own_write(self) -> list[ast.AST]:
        """The same, where the user's line does the writing itself and not through a layer or a library."""
        site = self.finding.mutation.site
        if site is None or site.in_layer or site.library or self.finding.mutation.optimizer:
            raise NoEdit
        return self.write

    @property
    def save(self) -> list[ast.AST]:
        return self.workspace.chain(self.finding.consumer.site)

    @property
    def backward(self) -> list[ast.AST]:
        return self.workspace.chain(self.finding.backward.site)


@dataclass(frozen=True)
class Switch:
    """What removing `inplace=True` does to layers that exist already, since a trial does not build them again."""

    owner_type: str | None  # None where the path starts at a variable
    layer_type: str
    paths: tuple[tuple[str, ...], ...]  # from an instance of that class, or from the variable, to each layer


@dataclass(frozen=True)
class Candidate:
    summary: str
    splices: Sequence[Splice]
    effect: str | None = None
    differs: bool = False  # it is another computation or algorithm, so other gradients are to be expected
    tidying: Sequence[Splice] = ()  # welcome, but left out if it fails
    switch: Switch | None = None
    last_resort: bool = False


Strategy = Callable[[FixRequest], Candidate]
