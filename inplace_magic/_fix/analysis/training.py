"""Which parameters the failing loss trains, and what cutting its graph would cost them."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ..._compat import torch_nodes
from ..._facts import FixContext, OptimizerInfo, StepInfo
from ..._source.calls import arguments_of, called, calls_in, receiver
from ..._source.dataflow import reads, sets
from ..._source.fragments import parse
from ..._source.tree import LOOPS, enclosing, following, local_names, scope_of, source_of
from ..._util.paths import root_name
from .old_graph import Edge, OldGraph
from .resolver import Resolver


class NextStep(NamedTuple):
    """An optimizer that would have used the failing backward's gradients."""

    optimizer: OptimizerInfo
    expression: ast.expr | None  # how the code after the backward names it


class Training:
    def __init__(self, old: OldGraph, backward: list[ast.AST], context: FixContext, resolver: Resolver) -> None:
        self._old, self._backward, self._context, self._resolver = old, backward, context, resolver

    @functools.cached_property
    def next_steps(self) -> list[NextStep]:
        """The failure kept them from running, so they are read off the code, with its variables as they were."""
        for node in self._backward:
            if steps := list(self._steps_after(node)):
                return [*steps, *self._later_steps(steps)]
        optimizers = self._context.optimizers
        in_graph = [number for number, optimizer in enumerate(optimizers) if optimizer.leaves]
        have_stepped = {step.optimizer for step in self._old.steps}
        waiting = [number for number in in_graph if number not in have_stepped]
        chosen = in_graph if self._old.previous_pass or not waiting else waiting
        return [NextStep(optimizers[number], None) for number in chosen]

    @functools.cached_property
    def learners(self) -> set[int]:
        """The leaves that the failing backward is meant to train. With no optimizer in sight, all of them."""
        stepped = {leaf for step in self.next_steps for leaf in step.optimizer.leaves}
        return stepped | self.updated_by_hand if stepped else self._old.leaves

    @functools.cached_property
    def updated_by_hand(self) -> set[int]:
        """The parameters in no optimizer, if the code after the backward reads gradients."""
        if not any(name.endswith(".grad") for name in reads(*self._later_statements)):
            return set()
        return set(self._context.parameters).difference(*(each.leaves for each in self._context.optimizers))

    @functools.cached_property
    def learning(self) -> set[int]:
        """The nodes through which a gradient reaches a learner."""
        return self._old.computed_from(self.learners)

    def stepped_by(self, steps: Iterable[StepInfo]) -> set[int]:
        """The leaves that these steps have updated."""
        optimizers = [self._context.optimizers[step.optimizer] for step in steps if step.optimizer is not None]
        return {leaf for optimizer in optimizers for leaf in optimizer.leaves}

    @functools.cached_property
    def repeated_losses(self) -> list[int]:
        """The earlier backward's losses that the failing loss is, or has among its terms."""
        old = self._old
        if old.earlier_backward is None or old.earlier_backward.is_limited or self._context.backwards[-1].is_limited:
            return []
        return [loss for loss in old.earlier_losses if all(map(self._is_sum, old.computed_from([loss]) - {loss}))]

    @functools.cached_property
    def reached_twice(self) -> set[int]:
        """The learners that still hold the gradient of a loss which the failing backward would give them again."""
        old = self._old
        return self.learners & self._context.with_gradient & old.behind(self.repeated_losses) & old.behind(old.spoiled)

    @functools.cached_property
    def _later_statements(self) -> list[ast.stmt]:
        """Those that would have run after the backward, in its function and then in the callers."""
        return [statement for node in self._backward for statement in following(node)]

    def _later_steps(self, first: list[NextStep]) -> list[NextStep]:
        """The optimizers that collect the gradients of several losses before they step, as a shared trunk's does."""
        if self._old.previous_pass:
            return []  # what an optimizer holds may be another agent's spill
        taken = self.stepped_by(self._old.steps).union(*(step.optimizer.leaves for step in first))
        waiting = [each for each in self._context.optimizers if each.leaves - taken]
        return [NextStep(each, None) for each in waiting if self._steps_before_clearing(each)]

    def _steps_before_clearing(self, optimizer: OptimizerInfo) -> bool:
        """Where the later code shows neither, gradients that nothing has cleared so far are taken as meant."""
        for statement in self._later_statements:
            if any(self.is_called_on(optimizer, call) for call in calls_in([statement], "zero_grad")):
                return False
            if calls_in([statement], "step") and any(step.optimizer is optimizer for step in self._steps_in(statement)):
                return True
        return bool(optimizer.leaves & self._context.with_gradient)

    def is_called_on(self, optimizer: OptimizerInfo, call: ast.Call) -> bool:
        """Whether this calls a method of the optimizer, of its scheduler, or of a model with its parameters."""
        owner = receiver(call)
        holders = (*optimizer.references, *optimizer.companions, *optimizer.containers)
        return owner is not None and self._resolver.denotes(owner, holders)

    def _steps_after(self, node: ast.AST) -> Iterator[NextStep]:
        has_found = False
        for statement in following(node):
            if has_found and calls_in([statement], "backward"):
                return
            for step in self._steps_in(statement):
                if step.optimizer.leaves:  # one that this loss does not reach says nothing about it
                    has_found = True
                    yield step

    def _steps_in(self, statement: ast.stmt) -> Iterator[NextStep]:
        """An optimizer counts where it is stepped, or handed to a call, as to a scaler or a helper."""
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            operands = arguments_of(call)
            if isinstance(call.func, ast.Attribute) and called(call) == "step":
                operands.append(call.func.value)
            for operand in operands:
                for optimizer in self._optimizers_named(operand):
                    yield NextStep(optimizer, operand if self.optimizer_at(operand) is optimizer else None)

    def _optimizers_named(self, expression: ast.expr) -> list[OptimizerInfo]:
        """The variable of a later `for optimizer in optimizers` stands for them all."""
        for loop in enclosing(expression):
            is_later = isinstance(loop, ast.For) and not any(loop in enclosing(node) for node in self._backward)
            if is_later and isinstance(loop, ast.For) and source_of(expression) in sets(loop.target):
                return self._optimizers_within(loop.iter)
        optimizer = self.optimizer_at(expression)
        return [optimizer] if optimizer else []

    def _optimizers_within(self, expression: ast.expr) -> list[OptimizerInfo]:
        names, found = reads(expression), []
        for optimizer in self._context.optimizers:
            paths = [each.path for each in self._resolver.visible(optimizer.references, expression)]
            if any(path.partition("[")[0] in names for path in paths):
                found.append(optimizer)
        return found

    def optimizer_at(self, expression: ast.AST) -> OptimizerInfo | None:
        optimizers = self._context.optimizers
        return next((each for each in optimizers if self._resolver.denotes(expression, each.references)), None)

    def parameters_text(self, step: NextStep, node: ast.AST) -> str | None:
        """An expression for the optimizer's parameters at this node, through its model where that is sure to hold."""
        optimizer = step.optimizer
        if step.expression is not None and scope_of(step.expression) is scope_of(node):
            name: str | None = source_of(step.expression)
        else:
            name = self._resolver.spelling(optimizer.references, node)
        if name is None:
            return None
        owners = [each.path for each in self._resolver.visible(optimizer.owner, node)]
        # In a loop over agents, or in a helper, the same words mean another optimizer each time.
        if self._varies(name, node):
            owners = [path for path in owners if root_name(path) == root_name(name) and "[" not in name + path]
        owners = [path for path in owners if root_name(path) == root_name(name) or not self._varies(path, node)]
        if owners and not optimizer.has_frozen:
            return f"list({min(owners, key=lambda path: (len(path), path))}.parameters())"
        condition = " if p.requires_grad" if optimizer.has_frozen else ""
        return f'[p for group in {name}.param_groups for p in group["params"]{condition}]'

    def _varies(self, path: str, node: ast.AST) -> bool:
        loops = [each for call in self._backward for each in enclosing(call) if isinstance(each, LOOPS)]
        changing = sets(*loops) | (local_names(scope_of(node)) - {"self"})
        return bool(reads(parse(path)) & changing)

    def loses_a_term(self, cut: Collection[Edge]) -> bool:
        """Whether detaching at these edges would make a constant of something that the loss only adds."""
        points = self._meeting_points(cut)
        return any(all(map(self._is_sum, self._old.computed_from([number], cut))) for number in points)

    def is_only_a_target(self, cut: Collection[Edge]) -> bool:
        """Whether the cut values only weigh new results or are compared with them, as targets and advantages are."""
        nodes = [self._old.nodes[number] for number in self._meeting_points(cut)]
        return bool(nodes) and all(torch_nodes.weighs_or_compares(node.name) for node in nodes)

    def _meeting_points(self, cut: Collection[Edge]) -> set[int]:
        """The nodes at which a value that the cut makes constant meets one that still trains something."""
        old, cut = self._old, set(cut)
        still_learning = old.computed_from(self.learners, cut)
        points = set()
        for number in still_learning & old.behind(old.graph.roots, cut):
            for source in old.nodes[number].inputs:
                if source in self.learning and ((number, source) in cut or source not in still_learning):
                    points.add(number)
        return points

    def _is_sum(self, number: int) -> bool:
        """Whether the node only adds its inputs up, or scales one."""
        node = self._old.nodes[number]
        if torch_nodes.is_product(node.name):
            return len(node.inputs) == 1
        return torch_nodes.is_sum(node.name)
