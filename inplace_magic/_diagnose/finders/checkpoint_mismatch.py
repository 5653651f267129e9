"""Finds the first op that ran differently when backward repeated the function of a checkpoint."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch

from ..._compat.torch_checkpoints import is_checkpoint_code
from ..._compat.torch_private import MODULE_CALL, Node, leaf_of, result_dtypes, result_shape
from ..._facts import Finding, Mutation, Recomputation, Site, TensorFacts
from ..._record.reader import CallStack, CheckpointRuns, CheckpointSave, Moment, moment_of, runs_behind
from ..._source.compiled_code import Call
from ..._source.control_flow import condition_around
from ..._source.running_code import syntax_at
from ..._util.ownership import is_users
from ..backward.finding_builder import FindingBuilder
from ..errors.failures import Explanation, FailedBackward
from ..graph.live_graph import LiveGraph
from ..names.source_names import assigned_name


class _Form(NamedTuple):
    """What torch compares of a tensor."""

    shape: tuple[int, ...] | None
    dtype: torch.dtype | None


@dataclass(frozen=True)
class _Op:
    """One op of one run, with the forms of what it saved, or of its result."""

    moment: Moment
    forms: tuple[_Form, ...]

    @property
    def place(self) -> object:
        """The same in both runs, though the calls around the checkpoint are not."""
        calls = _inside_checkpoint(self.moment.stack)
        is_in_module = any(call.code is MODULE_CALL for call in calls)
        return calls, id(self.moment.stack.live_module()) if is_in_module else None


class _Difference(NamedTuple):
    op: _Op
    facts: Recomputation


def find(failure: FailedBackward) -> Explanation:
    builder, graph = failure.builder, failure.graph()
    finding = Finding("checkpoint_mismatch", message=failure.known.text, backward=builder.backward(graph))
    runs = runs_behind(failure.error)
    if runs is None:
        return Explanation([replace(finding, detail="before_check")])
    difference = _first_difference(runs, builder.live)
    if difference is None:
        return Explanation([finding])

    around = _around_checkpoint(runs.first[0].moment.stack)
    op, facts = difference
    stack = replace(op.moment.stack, calls=_inside_checkpoint(op.moment.stack) + around)
    mutation = Mutation(
        module=builder.names.of_module(stack), module_type=stack.module_type, site=builder.sources.of(stack)
    )
    is_in_one_run = facts.difference in ("first_only", "second_only")
    facts = replace(
        facts,
        checkpoint=builder.sources.of(CallStack(around)),
        branch=_branch_around(stack, builder) if is_in_one_run else None,
        switched_to=_switched_to(op, runs),
    )
    label = assigned_name(stack) if facts.difference == "result" else None
    finding = replace(finding, mutation=mutation, recomputation=facts, tensor=TensorFacts(label=label))
    shown = _nodes_of(op, builder.live) or builder.live.made_at(failure.failed_at)
    return Explanation([replace(finding, path=tuple(builder.live.path_to(shown[0])) if shown else ())], graph)


def _switched_to(op: _Op, runs: CheckpointRuns) -> Literal["train", "eval"] | None:
    """The mode of an op's layer, if the first run saw that layer in the other mode."""
    layer = op.moment.stack.live_module()
    earlier = {save.was_training for save in runs.first if save.moment.stack.live_module() is layer}
    if layer is None or earlier != {not layer.training}:
        return None
    return "train" if layer.training else "eval"


def _first_difference(runs: CheckpointRuns, live: LiveGraph) -> _Difference | None:
    """Compare the ops that saved something. Where one saved another tensor, go back to the op that made it."""
    parting = _parting(_saving_ops(runs.first), _saving_ops(runs.second))
    if parting is None or isinstance(parting, _Difference):
        return parting
    ours, theirs = parting
    if len(ours.forms) != len(theirs.forms):
        return _Difference(ours, Recomputation("saved_count", str(len(ours.forms)), str(len(theirs.forms))))
    position = next(position for position, form in enumerate(ours.forms) if form != theirs.forms[position])
    saved = [save for save in runs.first if save.moment is ours.moment][position]
    recomputed = [save for save in runs.second if save.moment is theirs.moment][position]
    earlier = _difference_behind(ours, saved, recomputed, live)
    return earlier or _Difference(ours, _told_apart("saved", ours.forms[position], theirs.forms[position]))


def _difference_behind(
    op: _Op, saved: CheckpointSave, recomputed: CheckpointSave, live: LiveGraph
) -> _Difference | None:
    """The first op that differs on the way to a saved tensor. `op` saved it in the first run."""
    if recomputed.tensor is None or not recomputed.tensor.requires_grad:
        return None
    second = _ops_behind(recomputed.tensor.grad_fn, recomputed)
    first = _history_in_first_run(op, saved, like=second, live=live)
    parting = None if first is None else _parting(first, second)
    if parting is None or isinstance(parting, _Difference):
        return parting
    ours, theirs = parting
    if ours.moment is op.moment:  # all that is known is that it was given another tensor
        return None
    return _Difference(ours, _told_apart("result", ours.forms[0], theirs.forms[0]))


def _history_in_first_run(op: _Op, saved: CheckpointSave, like: list[_Op], live: LiveGraph) -> list[_Op] | None:
    """The ops behind a tensor that `op` saved. Only its form is known, so this is None if several tensors fit."""
    own = _nodes_of(op, live)
    inputs = [source for number in own for source in live.inputs[number] if source not in own]
    form = _Form(saved.shape, saved.dtype)
    fitting = [number for number in (*inputs, *own) if _form_of(live.nodes[number]) == form]
    histories = {number: _ops_behind(live.nodes[number], saved) for number in fitting}
    for history in histories.values():
        if history and like and history[-1].place == like[-1].place:
            return history
    of_inputs = [history for number, history in histories.items() if number not in own]
    return of_inputs[0] if len(of_inputs) == 1 else None


def _nodes_of(op: _Op, live: LiveGraph) -> list[int]:
    """The nodes of an op of the first run. A custom Function saves at a later moment than it makes its node."""
    at_place = (moment for moment in live.moments if moment and moment.stack is op.moment.stack)
    made = max((each for each in at_place if each.tick <= op.moment.tick), key=lambda each: each.tick, default=None)
    return live.made_at(made) if made else []


def _parting(first: list[_Op], second: list[_Op]) -> _Difference | list[_Op] | None:
    """Where two runs part: an op of only one of them, or both runs of an op whose forms differ."""
    for position, (ours, theirs) in enumerate(itertools.zip_longest(first, second)):
        if ours is None or theirs is None or ours.place != theirs.place:
            return _in_one_run(first[position:], theirs)
        if ours.forms != theirs.forms:
            return [ours, theirs]
    return None


def _saving_ops(saves: list[CheckpointSave]) -> list[_Op]:
    by_moment = itertools.groupby(saves, key=lambda save: save.moment)
    return [_Op(moment, tuple(_Form(save.shape, save.dtype) for save in own)) for moment, own in by_moment]


def _in_one_run(rest_of_first: list[_Op], theirs: _Op | None) -> _Difference:
    """Where the runs part. Only the first is known to its end, so that decides which op the other run lacks."""
    if theirs and all(op.place != theirs.place for op in rest_of_first):
        return _Difference(theirs, Recomputation("second_only"))
    return _Difference(rest_of_first[0], Recomputation("first_only"))


def _ops_behind(last: Node | None, within: CheckpointSave) -> list[_Op]:
    """The ops that made a node and those behind it, oldest first, in the run of a checkpoint that has this save."""
    ops: dict[Moment, _Op] = {}
    around = _around_checkpoint(within.moment.stack)
    waiting, seen = [last], set()
    for node in waiting:  # it grows as we go
        if node is None or node in seen or leaf_of(node) is not None:
            continue
        seen.add(node)
        moment = moment_of(node)
        if moment is not None and moment.tick > within.run_started and _around_checkpoint(moment.stack) == around:
            ops.setdefault(moment, _Op(moment, (_form_of(node),)))  # an op is first met at the node of its result
            waiting += [following for following, _ in node.next_functions]
    return sorted(ops.values(), key=lambda op: op.moment.tick)


def _form_of(node: Node) -> _Form:
    return _Form(result_shape(node), next(iter(result_dtypes(node)), None))


def _told_apart(difference: Literal["result", "saved"], first: _Form, second: _Form) -> Recomputation:
    """The two shapes, or the two dtypes where the shapes are equal."""
    if first.shape != second.shape:
        return Recomputation(difference, str(list(first.shape or ())), str(list(second.shape or ())))
    return Recomputation(difference, str(first.dtype), str(second.dtype), is_dtype=True)


def _around_checkpoint(stack: CallStack) -> tuple[Call, ...]:
    """The calls that led to the function of the innermost checkpoint."""
    return stack.calls[len(_inside_checkpoint(stack)) :]


def _inside_checkpoint(stack: CallStack) -> tuple[Call, ...]:
    """The calls within the function of the innermost checkpoint."""
    return tuple(itertools.takewhile(lambda call: not is_checkpoint_code(call.code), stack.calls))


def _branch_around(stack: CallStack, builder: FindingBuilder) -> Site | None:
    """The user's innermost `if` within the checkpoint that an op runs under."""
    for call in _inside_checkpoint(stack):
        if is_users(call.code) and (condition := condition_around(syntax_at(call))):
            line, code = condition
            site = builder.sources.of_call(call)
            return Site(where=site.where, line=line, code=code, function=site.function)
    return None
