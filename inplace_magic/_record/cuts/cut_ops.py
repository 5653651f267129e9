"""Notes the ops at which values leave the graph, and follows those values as far as the loss."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ..._compat.torch_private import identity_of, is_in_backward, is_in_custom_forward
from ..._facts import DELIBERATE, CutKind
from ..._util.tensors import PLAIN_TENSORS, Memory, memory_of, root_of
from ..._util.weak import dropping
from ..events import CallStack, Moment, next_tick
from ..stacks import CallStacks, ReentrantCall, ThreadState
from .cut_values import MOST_PLACES, CutOrigins, CutPlace, CutValues, Passage, at_most, changed, merged
from .parameter_use import ParameterUse
from .upstream import moment_of, outline_of
from .value_flow import ValueFlow, items_in

# Looking up a member of an enum is slow.
_BLOCKED, _DIRECT = Passage.BLOCKED, Passage.DIRECT


class Cuts:
    """One recorder's part in following cut values. The mode tells it of each op."""

    def __init__(self, values: CutValues, stacks: CallStacks) -> None:
        self.values = values
        self.exports: dict[CallStack, CutOrigins] = {}  # of what last became a Python number or an array at each place
        self.places: dict[object, CutPlace] = {}
        self.parameters = ParameterUse()
        self.zero_products: set[CallStack] = set()  # where a term has had the weight zero, once anything was cut
        self._stacks = stacks
        self._flow_of = functools.cache(ValueFlow.of)
        self._frozen_at: dict[int, tuple[weakref.ref[Memory], CallStack]] = {}  # by the identity of a parameter

    def made_node(self, func: Any, args: Any, kwargs: Any, result: Any, stack: CallStack) -> None:
        """After an op that has made a node: it may have taken cut values, and some of its results may have no graph."""
        values = self.values
        if stack.visits == 1 or stack.may_vary_parameters:
            self.parameters.note_place(items_in((*args, *kwargs.values())), stack)
        if values.tensors or values.numbers:
            flow = self._flow_of(func)
            if flow.multiplies_by_zero(args):
                self.zero_products.add(stack)
            if origins := values.origins_in(flow.inputs(args, kwargs)):
                values.note_entering(at_most(Passage.AS_TARGET, origins) if flow.compares(args) else origins, stack)
        if isinstance(result, tuple):
            for part in result:
                if type(part) is Tensor and not _can_have_gradient(part):  # as the indices that `max` returns
                    cut = self._cut("no_derivative", self._flow_of(func).op, stack, _learning(args))
                    values.mark(part, {cut: _BLOCKED})

    def made_no_node(self, func: Any, args: Any, kwargs: Any, result: Any, state: ThreadState) -> None:
        """After any other op: its result takes the origins of its inputs, unless the op is a cut itself."""
        flow = self._flow_of(func)
        is_export = flow.kind == "number" or flow.kind == "numpy"
        if type(result) is Tensor and flow.kind != "new_tensor":  # `_without_graph`, in line for nearly every op
            results = [] if result.requires_grad else [result]
        else:
            results = _without_graph(result, flow, args)
        if not (results or is_export) or is_in_backward():
            return
        inputs = flow.inputs(args, kwargs)
        inherited = self._origins_of_loss(inputs) if flow.has_target else self.values.origins_in(inputs)
        origins = self._origins_of_result(flow, inputs, result, inherited, state)
        if is_export and origins:
            self._export(flow, result, origins, state)
        elif not origins and not self.values.tensors:  # nothing to mark, and no mark to take off
            return
        for tensor in results:
            is_blocked = origins and not _can_have_gradient(tensor)
            self.values.mark(tensor, at_most(_BLOCKED, origins) if is_blocked else origins)

    def detached(self, op: str, tensor: Tensor, result: Tensor, stack: CallStack) -> None:
        """For the ways to detach that the result of an op does not show: `detach_`, and `Variable`."""
        if _learning([tensor]):
            self.values.mark(result, {self._cut("detach", op, stack, [tensor]): _DIRECT})
        else:
            self.values.mark(result, at_most(_BLOCKED, self.values.origins_in([tensor])))

    def differentiated(self, outputs: Sequence[Any], gradients: Sequence[Any], stack: CallStack) -> None:
        """After an `autograd.grad` that has made no graph for its results."""
        origins = {self._cut("gradient", "grad", stack, _learning(outputs)): _DIRECT}
        for gradient in gradients:
            if type(gradient) is Tensor:
                self.values.mark(gradient, origins)

    def freezing(self, tensor: Tensor, state: ThreadState) -> None:
        """Before `requires_grad` is set to False."""
        if type(tensor) is Parameter and tensor.requires_grad:
            key = identity_of(tensor)
            memory = weakref.ref(memory_of(tensor), dropping(self._frozen_at, key))
            self._frozen_at[key] = memory, self._stacks.at(state.caller)
            self.parameters.freezing(tensor)

    def switching_off(self, state: ThreadState) -> None:
        """Before grad mode is turned off."""
        if torch.is_grad_enabled():
            stack = self._stacks.at(state.caller)
            if not any(call.code.co_name == "__exit__" for call in stack.calls[:2]):  # that only puts it back
                state.grad_off_at = stack

    def function_starts(self, checkpoint_inputs: Sequence[Any] | None, moment: Moment, state: ThreadState) -> None:
        """Before a custom Function's forward. `checkpoint_inputs` is None unless it is a re-entrant checkpoint."""
        if is_in_custom_forward():  # the outer one has turned gradients off already
            return
        state.checkpoint = None
        if checkpoint_inputs is None or not torch.is_grad_enabled():
            return
        cuts_at = None
        if not any(isinstance(each, Tensor) and each.requires_grad for each in checkpoint_inputs):
            # In a chain of checkpoints, the first is the reason why the inputs of the others need no gradient.
            earlier = [cut.stack for cut in self.values.origins_in(checkpoint_inputs) if cut.kind == "checkpoint"]
            cuts_at = next(iter(earlier), moment.stack)
        state.checkpoint = ReentrantCall(moment, cuts_at)

    def frozen_at(self, parameter: Tensor) -> CallStack | None:
        """Where this check saw a parameter frozen."""
        memory, stack = self._frozen_at.get(identity_of(parameter), (None, None))
        return stack if memory and memory() is memory_of(parameter) else None

    def _origins_of_loss(self, inputs: Sequence[Any]) -> CutOrigins:
        """A target is meant to have no graph. It counts only where the two arguments may have been swapped."""
        origins = self.values.origins_in(inputs)
        if predicted := self.values.origins_in(inputs[:1]):
            return merged(predicted, at_most(Passage.AS_TARGET, origins))
        if torch.is_grad_enabled():
            suspects = [cut for cut in origins if cut.kind not in DELIBERATE and origins[cut] is not Passage.ADDED]
            return dict.fromkeys(suspects, Passage.AS_TARGET)
        return origins

    def _origins_of_result(
        self, flow: ValueFlow, inputs: Sequence[Any], result: Any, inherited: CutOrigins, state: ThreadState
    ) -> CutOrigins:
        learning: list[Tensor] = []
        frozen: list[Tensor] = []
        for value in items_in(inputs):
            if type(value) in PLAIN_TENSORS:
                if value.requires_grad:
                    learning.append(value)
                elif type(value) is Parameter:
                    frozen.append(value)
        if not (learning or frozen or inherited):
            return inherited
        if not torch.is_grad_enabled():
            self.parameters.note_arguments(frozen)
            if state.checkpoint and is_in_custom_forward():
                return self._in_checkpoint(flow, learning, inherited, state.checkpoint)
            return self._with_grad_off(flow, learning, inherited, state) if learning else at_most(_BLOCKED, inherited)
        if learning:
            cut = self._cut(flow.kind, flow.op, self._stacks.at(state.caller), learning)
            cut.can_stack = flow.kind == "new_tensor" and _can_stack(inputs[0])
            cut.gives_mask = type(result) is Tensor and result.dtype is torch.bool
            return {cut: _DIRECT}
        if frozen:
            return self._with_frozen(flow, frozen, inherited, state)
        if flow.kind == "new_tensor":
            return {cut: _rebuilt(cut, passage) for cut, passage in inherited.items()}
        if flow.multiplies_by_zero(inputs):
            return at_most(Passage.AS_TARGET, inherited)
        if not flow.passes_gradient:
            return at_most(_BLOCKED, inherited)
        if any(not self.values.origins_in([summand]) for summand in flow.summands(inputs)):
            return changed(inherited, _DIRECT, Passage.ADDED)
        if Passage.ADDED in inherited.values() and not flow.has_target and flow.compares(inputs):
            return changed(inherited, Passage.ADDED, Passage.LIKE_TARGET)
        return inherited

    def _in_checkpoint(
        self, flow: ValueFlow, learning: list[Tensor], inherited: CutOrigins, call: ReentrantCall
    ) -> CutOrigins:
        """Backward runs the op again with gradients on, provided that it enters the checkpoint at all."""
        self.parameters.note_checkpoint(learning, call.moment)
        if learning and call.cuts_at:
            return {self._cut("checkpoint", "checkpoint", call.cuts_at, learning): _DIRECT}
        return inherited if flow.passes_gradient else at_most(_BLOCKED, inherited)

    def _with_grad_off(
        self, flow: ValueFlow, learning: list[Tensor], inherited: CutOrigins, state: ThreadState
    ) -> CutOrigins:
        """All the layers of one forward share a cut, which spares each but the first its stack."""
        kind: CutKind = "inference" if torch.is_inference_mode_enabled() else "grad_off"
        switch = state.grad_off_at if kind == "grad_off" else None
        for cut in inherited:
            if cut.kind == kind and cut.switch is switch:
                cut.add_leaves(learning)
                return {cut: _DIRECT}
        return {self._cut(kind, flow.op, self._stacks.at(state.caller), learning, switch): _DIRECT}

    def _with_frozen(
        self, flow: ValueFlow, frozen: Sequence[Tensor], inherited: CutOrigins, state: ThreadState
    ) -> CutOrigins:
        """A frozen layer would pass a gradient on, so the cuts before it stand. Of frozen layers, the last counts."""
        cut = self._cut("frozen", flow.op, self._stacks.at(state.caller), frozen, self.frozen_at(frozen[0]))
        earlier = {other: passage for other, passage in inherited.items() if other.kind != "frozen"}
        return merged(earlier, {cut: _DIRECT})

    def _export(self, flow: ValueFlow, result: object, origins: CutOrigins, state: ThreadState) -> None:
        """Note values that are leaving torch altogether."""
        if len(self.exports) > MOST_PLACES:
            self.exports.clear()
        self.exports[self._stacks.at(state.caller)] = origins
        if flow.kind == "number":
            self.values.mark_numbers(result, origins)
        else:
            for cut in origins:
                cut.went_to_numpy = True

    def _cut(
        self, kind: CutKind, op: str, stack: CallStack, tensors: Sequence[Tensor], switch: CallStack | None = None
    ) -> CutPlace:
        """The record for cutting these tensors here. A helper that cuts the results of two layers gets two."""
        nodes = [node for tensor in tensors if (node := root_of(tensor).grad_fn) is not None]
        made = moment_of(nodes[0]) if nodes else None
        key = (kind, stack, switch, made and made.stack)
        cut = self.places.get(key)
        if cut is None:
            if len(self.places) > MOST_PLACES:
                self.places.clear()
            outlines = tuple(map(outline_of, nodes))
            cut = self.places[key] = CutPlace(kind, op, stack, switch, next_tick(), outlines)
        cut.add_leaves(tensors)
        return cut


def _rebuilt(cut: CutPlace, passage: Passage) -> Passage:
    """How a cut's values have come, once a new tensor is made of them."""
    is_mistaken = cut.kind in ("detach", "number") and passage > Passage.AS_TARGET
    return Passage.REBUILT if is_mistaken else min(passage, _BLOCKED)


def _learning(values: Iterable[Any]) -> list[Tensor]:
    return [value for value in values if type(value) in PLAIN_TENSORS and value.requires_grad]


def _can_have_gradient(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _without_graph(result: Any, flow: ValueFlow, args: Sequence[Any]) -> list[Tensor]:
    """The tensors among an op's results that no gradient could leave. `torch.tensor` can make one that requires it."""
    if type(result) is Tensor:
        is_new_leaf = flow.kind == "new_tensor" and not any(result is argument for argument in args)
        return [result] if is_new_leaf or not result.requires_grad else []
    if isinstance(result, tuple):
        return [part for part in result if type(part) is Tensor and not part.requires_grad]
    return []


def _can_stack(data: object) -> bool:
    """Whether `torch.stack` would give what `torch.tensor` does."""
    if not isinstance(data, (list, tuple)) or any(type(item) not in PLAIN_TENSORS for item in data):
        return False
    return {(item.shape, item.dtype, item.device.type) for item in data} == {((), data[0].dtype, data[0].device.type)}
