"""What a run learned: the gradients that its steps used and the values that it ended with."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..._compat.torch_private import base_of, unobserved
from ..._diagnose.live_graph import LiveGraph, leaf_of
from ..._diagnose.names import Names
from ..._record.memory import is_leaf

_WIDTH = 16_381  # a longer tensor is folded to this length, so that a large model's steps fit in memory
_CLOSE = {"rtol": 5e-5, "atol": 5e-7}


@dataclass
class Learned:
    gradients: dict[str, list[Tensor]] = field(default_factory=dict)  # one for each step, or else the last one
    unused: dict[str, list[Tensor]] = field(default_factory=dict)  # the last gradients of what no optimizer stepped
    values: dict[str, list[Tensor]] = field(default_factory=dict)
    is_whole: bool = True  # False where the run was cut short
    _stepped: dict[int, tuple[str, Tensor]] = field(default_factory=dict)
    _reached: dict[int, Tensor] = field(default_factory=dict)

    def note_backward(self, graph: LiveGraph) -> None:
        for number in sorted(graph.running, key=graph.tick):
            if (leaf := leaf_of(graph.nodes[number])) is not None:
                self._reached[id(leaf)] = leaf

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with register_optimizer_step_post_hook(self._note_step):
            yield

    def _note_step(self, optimizer: Optimizer, *_: object) -> None:
        with unobserved():
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            if new := [parameter for parameter in parameters if id(parameter) not in self._stepped]:
                names = Names.in_frames(frame for frame, _ in traceback.walk_stack(sys._getframe()))
                for parameter in new:
                    name = names.best(parameter) or f"parameter {len(self._stepped) + 1}"
                    self._stepped[id(parameter)] = (name, parameter)
            for parameter in parameters:
                if parameter.grad is not None:
                    self.gradients.setdefault(self._stepped[id(parameter)][0], []).append(_folded(parameter.grad))

    def note_end(self, scope: dict[str, Any]) -> None:
        with unobserved():
            names, is_comparable = Names([scope]), self.is_whole or not self._stepped
            for tensor in names.tensors() if is_comparable else ():
                is_trained = is_leaf(tensor) and tensor.requires_grad and base_of(tensor) is None
                if (is_trained or names.is_buffer(tensor)) and not tensor.is_meta and (name := names.best(tensor)):
                    self.values[name] = [_folded(tensor)]
                    if is_trained and id(tensor) not in self._stepped and tensor.grad is not None:
                        (self.unused if self._stepped else self.gradients)[name] = [_folded(tensor.grad)]
            # With no optimizer and no variable to go by, the leaves go by the order of their first use.
            for number, leaf in enumerate(() if self.gradients else self._reached.values(), 1):
                self.gradients[f"leaf {number}"] = [] if leaf.grad is None else [_folded(leaf.grad)]
        self._stepped.clear()
        self._reached.clear()


def _folded(tensor: Tensor) -> Tensor:
    flat = tensor.data.to_dense().flatten()
    flat = torch.view_as_real(flat.resolve_conj()).flatten() if flat.is_complex() else flat
    if len(flat) > _WIDTH:
        rows = torch.nn.functional.pad(flat.float(), (0, -len(flat) % _WIDTH)).view(-1, _WIDTH)
        weights = torch.arange(len(rows), device=rows.device).cos() + 2  # none is zero, and no two are alike
        flat = weights.float() @ rows / len(rows) ** 0.5
    return flat.to("cpu", torch.float64, copy=True)


class Difference(NamedTuple):
    size: float  # relative
    parameter: str | None
    stopped: tuple[str, ...]
    is_used: bool = True  # False where only gradients that no step used differ


def difference(ours: Learned, reference: Learned) -> Difference:
    """Values count only where the gradients show nothing, as under a hand-written update."""
    stopped = tuple(
        name
        for name, wanted in reference.gradients.items()
        if any(map(torch.any, wanted)) and not any(map(torch.any, ours.gradients.get(name, ())))
    )
    is_whole = ours.is_whole and reference.is_whole
    for got, wanted in (
        (ours.gradients, reference.gradients),
        (ours.values, reference.values),
        (ours.unused, reference.unused),
    ):
        names = wanted if is_whole else wanted.keys() & got.keys()
        sizes = {name: _relative(got.get(name, []), wanted[name], is_whole) for name in names}
        worst = max(sizes, key=sizes.__getitem__, default=None)
        if worst and sizes[worst]:
            return Difference(sizes[worst], worst, stopped, is_used=wanted is not reference.unused)
    return Difference(float(bool(stopped)), None, stopped)


def _relative(ours: list[Tensor], wanted: list[Tensor], is_whole: bool) -> float:
    sizes = [float(is_whole and len(ours) != len(wanted))]
    for got, right in zip(ours, wanted, strict=False):
        if got.shape != right.shape:
            sizes.append(1.0)
        elif not torch.allclose(got, right, equal_nan=True, **_CLOSE):
            sizes.append(float(((got - right).norm() / (right.norm() or got.norm())).nan_to_num(1.0, 1.0)))
    return max(sizes)
