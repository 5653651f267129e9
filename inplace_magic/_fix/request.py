"""What a rule works from: a finding, what the run knew, and the source."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection
from dataclasses import dataclass

from .._facts import Finding, FixContext, Graph, Reference, Site
from .._facts.training import TrainingRow, layers_of
from .analysis.old_graph import OldGraph
from .analysis.resolver import Resolver
from .analysis.training import Training
from .analysis.writing_line import WritingLine
from .workspace import NoEdit, NotApplicable, Workspace


@dataclass(frozen=True, eq=False)
class FixRequest:
    """Its properties raise `NoEdit` where the run did not observe what they stand for."""

    finding: Finding
    graph: Graph | None
    context: FixContext
    workspace: Workspace

    @property
    def write_chain(self) -> list[ast.AST]:
        """What was running at the write, innermost first. For a freed graph, that is the earlier backward."""
        return self.workspace.chain(self.finding.mutation.site)

    @property
    def save_chain(self) -> list[ast.AST]:
        return self.workspace.chain(self.finding.consumer.site)

    @property
    def backward_chain(self) -> list[ast.AST]:
        return self.workspace.chain(self.finding.backward.site)

    @functools.cached_property
    def resolver(self) -> Resolver:
        return Resolver(self.workspace, self.context.indices)

    @functools.cached_property
    def write(self) -> WritingLine:
        visits = [facts for facts in self.context.writes if _is_same_call(facts.site, self.finding.mutation.site)]
        if not visits:
            raise NotApplicable("the check did not see what else holds this tensor")
        return WritingLine(self.write_chain, visits, self.resolver)

    @functools.cached_property
    def aliases(self) -> list[Reference]:
        """What held the tensor at the write, and at the backward."""
        site = self.finding.mutation.site
        saves = [save for save in self.context.stale_saves if site is None or site.same_line(save.written_at)]
        at_write = [alias for facts in self.context.writes for alias in facts.aliases]
        return list(dict.fromkeys([*at_write, *(alias for save in saves for alias in save.aliases)]))

    @property
    def own_write(self) -> WritingLine:
        """The write, where the user's line makes it by itself."""
        site = self.finding.mutation.site
        if site is None or site.in_layer or site.library or self.finding.mutation.optimizer:
            raise NotApplicable("the write is not on a line of yours")
        return self.write

    @functools.cached_property
    def old_graph(self) -> OldGraph:
        if self.graph is None:
            raise NoEdit("no backward ran")
        return OldGraph(self.finding, self.graph, self.context, self.workspace)

    @functools.cached_property
    def training(self) -> Training:
        return Training(self.old_graph, self.backward_chain, self.context, self.resolver)

    def layers(self, parameters: Collection[str]) -> list[str]:
        """The shortest names for these parameters: `model.head` for its weight and its bias."""
        context = self.context
        leaves = [node.label for node in self.graph.nodes if node.label and not node.inputs] if self.graph else []
        return layers_of(parameters, [TrainingRow((*context.parameter_paths, *context.cut.parameter_paths, *leaves))])


def _is_same_call(first: Site, second: Site | None) -> bool:
    """Any caller will do, since an edit to the line holds for them all."""
    return first.same_line(second) and second is not None and first.extent == second.extent
