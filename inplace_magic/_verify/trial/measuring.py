"""Takes digests of a trial's gradients: at its start, and around each backward call that went wrong."""

from __future__ import annotations

import array
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.weak import WeakTensorKeyDictionary

from ..._compat.torch_private import base_of, result_dtypes, unobserved, unwrapped
from ..._diagnose.graph.live_graph import LiveGraph
from ..._diagnose.names.names import Names
from ..._util.tensors import is_leaf, parameters_of
from ..gradients import Digest, Key, Measurement, TrialGradients

_WIDTH = 127  # numbers in a digest; a prime, so that it does not line up with a tensor's rows
_CALLS_AT_START, _CALLS_BEFORE, _CALLS_AFTER = 4, 4, 25
# Relative. Each is some hundreds of roundings, but only a few for the half types, whose sums are made in float32.
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float32: 5e-5, torch.complex64: 5e-5}
_FINEST_TOLERANCE = 1e-10


class GradientMeter:
    def __init__(self, failing_calls: Sequence[int]) -> None:
        self._failing_calls = failing_calls
        self._gradients = TrialGradients(tolerance=_FINEST_TOLERANCE)
        self._names = WeakTensorKeyDictionary()
        self._steps = WeakTensorKeyDictionary()  # how many each parameter has had
        self._backwards_by_name: Counter[str] = Counter()

    def watch_steps(self) -> None:
        """A step's gradients are there before it, unless its closure computes them."""

        def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not _has_closure(args, kwargs):
                self._note_step(optimizer)

        def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if _has_closure(args, kwargs):
                self._note_step(optimizer)

        register_optimizer_step_pre_hook(before)
        register_optimizer_step_post_hook(after)

    def run_backward(self, engine: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Run it, and measure what it gives to leaves that no optimizer has stepped."""
        _, _, _, inputs, *_ = args
        leaves = self._read_graph(outputs, inputs) if self._is_measuring() else []
        results = engine(outputs, *args, **kwargs)
        self._gradients.backwards += 1
        with unobserved():
            if kwargs.get("accumulate_grad"):
                self._note_backward([(leaf, leaf.grad) for leaf in leaves])
            elif leaves:  # `autograd.grad` returns them
                wanted = set(map(id, leaves))
                self._note_backward([pair for pair in zip(inputs, results, strict=True) if id(pair[0]) in wanted])
        return results

    def finish(self, scope: dict[str, Any] | None) -> TrialGradients:
        """`scope` holds the variables of a run that got to its end."""
        gradients = self._gradients
        gradients.measurements = [self._without_stepped(each) for each in list(gradients.measurements)]
        if scope is not None:
            gradients.is_whole = True
            with unobserved():
                gradients.final_values = _values_in(scope)
        return gradients

    def _is_measuring(self) -> bool:
        calls = self._gradients.backwards
        is_near_failure = any(-_CALLS_BEFORE <= calls - failing <= _CALLS_AFTER for failing in self._failing_calls)
        return is_near_failure or calls <= _CALLS_AT_START

    def _read_graph(self, outputs: Any, inputs: Any) -> list[Tensor]:
        with unobserved():
            graph = LiveGraph(outputs, inputs)
            dtypes = {dtype for node in graph.nodes for dtype in result_dtypes(node)}
            tolerances = [_TOLERANCES[dtype] for dtype in dtypes & _TOLERANCES.keys()]
            self._gradients.tolerance = max([self._gradients.tolerance, *tolerances])
            return [leaf for leaf in graph.leaves.values() if leaf not in self._steps and unwrapped(leaf) is leaf]

    def _note_step(self, optimizer: Optimizer) -> None:
        with unobserved():
            parameters = parameters_of(optimizer)
            for parameter in parameters:
                self._steps[parameter] = self._steps.get(parameter, 0) + 1
            if not self._is_measuring():
                return
            digests: dict[Key, Digest] = {}
            for parameter, name in zip(parameters, self._named(parameters), strict=True):
                self._gradients.steps[name] = self._steps[parameter]
                digests[name, self._steps[parameter]] = _digest(parameter.grad)
            self._gradients.measurements.append(Measurement(self._gradients.backwards, digests, is_step=True))

    def _note_backward(self, pairs: list[tuple[Tensor, Tensor | None]]) -> None:
        digests: dict[Key, Digest] = {}
        for name, (_, gradient) in zip(self._named([leaf for leaf, _ in pairs]), pairs, strict=True):
            self._backwards_by_name[name] += 1
            digests[name, self._backwards_by_name[name]] = _digest(gradient)
        if digests:
            self._gradients.measurements.append(Measurement(self._gradients.backwards, digests, is_step=False))

    def _named(self, tensors: list[Tensor]) -> list[str]:
        """A tensor keeps the name that it first had. One with no name goes by its shape and its position."""
        if any(tensor not in self._names for tensor in tensors):
            names = Names.in_frames(frame for frame, _ in traceback.walk_stack(sys._getframe()))
            taken = set(self._gradients.steps)
            for tensor in tensors:
                if tensor not in self._names:
                    self._names[tensor] = _unique(names.best(tensor) or f"a tensor {list(tensor.shape)}", taken)
                taken.add(self._names[tensor])
        return [self._names[tensor] for tensor in tensors]

    def _without_stepped(self, measurement: Measurement) -> Measurement:
        """A parameter's first backward comes before it is known to have an optimizer."""
        if measurement.is_step:
            return measurement
        digests = {key: digest for key, digest in measurement.digests.items() if key[0] not in self._gradients.steps}
        return Measurement(measurement.backwards, digests, is_step=False)


def _has_closure(args: Sequence[object], kwargs: dict[str, object]) -> bool:
    return any(map(callable, (*args[1:], *kwargs.values())))


def _unique(name: str, taken: Iterable[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate


def _values_in(scope: dict[str, Any]) -> dict[str, Digest]:
    names, values = Names([scope]), {}
    for tensor in names.tensors():
        is_trained = is_leaf(tensor) and tensor.requires_grad and base_of(tensor) is None
        is_readable = not (tensor.is_meta or tensor.is_nested or torch.nn.parameter.is_lazy(tensor))
        if (is_trained or names.is_buffer(tensor)) and is_readable and (name := names.best(tensor)):
            values[name] = _digest(tensor)
    return values


def _digest(tensor: Tensor | None) -> Digest:
    """The tensor's own numbers, or weighted sums of them if there are many. Distances stay about the same."""
    if tensor is None:
        return ()
    flat = tensor.detach().to_dense().flatten()
    if flat.is_complex():
        flat = torch.view_as_real(flat.resolve_conj()).flatten()
    if len(flat) > _WIDTH:
        flat = flat if flat.dtype is torch.float64 else flat.float()
        rows = torch.nn.functional.pad(flat, (0, -len(flat) % _WIDTH)).view(-1, _WIDTH)
        waves = torch.arange(1, len(rows) + 1, device=rows.device, dtype=rows.dtype).square().sin()
        weights = waves + waves.sign()  # of both signs, none near zero, and no two alike
        flat = (rows * weights[:, None]).sum(0)
    # An Apple GPU has no float64, so the copy must come before the conversion.
    return array.array("d", flat.cpu().double().tolist())
