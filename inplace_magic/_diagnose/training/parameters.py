"""Finds the parameters of a check, and reaches them again without keeping them alive.

A weak reference to a tensor would make `swap_tensors` refuse it. So a parameter is reached through an optimizer or a
module that has it, and its history ends with its memory.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterable

from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from ..._compat.torch_private import identity_of, own_parameters
from ..._record.reader import Leaf
from ..._util.tensors import Memory, is_leaf, memory_of, parameters_of, version_or_none
from ..._util.weak import dropping
from ..names.names import Names
from ..names.paths import has_private_part
from .histories import Name, OptimizerHistory, ParameterHistory

Tracked = list[tuple[ParameterHistory, Tensor]]  # it holds the user's tensors, so it must not be kept

_has_gradient = operator.attrgetter("gradient_mark")


class TrackedParameters:
    """The history of each parameter and optimizer that a check has met."""

    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._living: dict[int, ParameterHistory] = {}  # by identity
        self._named: list[ParameterHistory] = []  # these are kept for the report when their model is gone
        self._optimizers: dict[int, tuple[weakref.ref[Optimizer], OptimizerHistory]] = {}  # by id
        self._modules: dict[int, weakref.ref[Module]] = {}  # by id; those with a parameter that no optimizer has

    def all(self) -> list[ParameterHistory]:
        """In the order in which they were met."""
        return list(dict.fromkeys([*self._named, *self._living.values()]))

    def find(self, identity: int) -> ParameterHistory | None:
        return self._living.get(identity)

    def knows_all(self, tensors: list[Tensor]) -> bool:
        """Whether each has a history already."""
        return all(identity_of(tensor) in self._living for tensor in tensors)

    def of(self, tensor: Tensor) -> ParameterHistory:
        """A tensor's history, which starts now if it has none."""
        history, memory = self._living.get(identity_of(tensor)), memory_of(tensor)
        if history is not None and history.memory() is memory:
            return history
        leaf = Leaf.of(tensor)
        history = self._living[leaf.identity] = ParameterHistory(
            leaf=leaf,
            memory=self._ending_with(memory, leaf.identity),
            requires_grad=tensor.requires_grad,
            version=version_or_none(tensor),
            looked_at=self._now(),
            gradient_mark=gradient_mark(tensor),
        )
        return history

    def with_histories(self, tensors: Iterable[Tensor]) -> Tracked:
        """Quicker than `of` for each, as it does not look at a known tensor's memory."""
        find = self._living.get
        return [
            (find(identity_of(tensor)) or self.of(tensor), tensor)
            for tensor in tensors
            if type(tensor) is Parameter or is_readable(tensor)
        ]

    def have_gradients(self) -> bool:
        return any(map(_has_gradient, list(self._living.values())))

    def within_reach(self) -> Tracked:
        """Those whose `.grad` can be read now."""
        tensors = []
        for reference, _ in list(self._optimizers.values()):
            if (optimizer := reference()) is not None:
                tensors += parameters_of(optimizer)
        for module_reference in list(self._modules.values()):
            if (module := module_reference()) is not None:
                tensors += own_parameters(module)
        return self.with_histories(tensors)

    def is_within_reach(self, history: ParameterHistory) -> bool:
        owner = history.owner() if history.owner else None
        return history.optimizer is not None or id(owner) in self._modules

    def lacks_names(self, leaves: list[Tensor]) -> bool:
        return any(history.leaf.is_parameter and history.name is None for history, _ in self.with_histories(leaves))

    def rebinding(self, tensor: Tensor, new: Tensor) -> None:
        if history := self._living.get(identity_of(tensor)):
            history.memory = self._ending_with(memory_of(new), history.leaf.identity)

    def knows(self, optimizer: Optimizer) -> bool:
        return id(optimizer) in self._optimizers

    def of_optimizer(self, optimizer: Optimizer) -> OptimizerHistory:
        """An optimizer's history. From now on its parameters are within reach."""
        key = id(optimizer)
        if key not in self._optimizers:
            history = OptimizerHistory(kind=type(optimizer).__name__)
            self._optimizers[key] = weakref.ref(optimizer, dropping(self._optimizers, key)), history
            for parameter, _ in self.with_histories(parameters_of(optimizer)):
                parameter.optimizer = parameter.optimizer or history
        return self._optimizers[key][1]

    def meet(self, names: Names, leaves: list[Tensor]) -> None:
        """Name the parameters that the variables lead to, and bring the leaves of a graph within reach."""
        for module in names.modules():
            for history, parameter in self.with_histories(own_parameters(module)):
                history.owner = history.owner or weakref.ref(module)
                self._name(history, parameter, names)
        in_graph = set(map(identity_of, leaves))
        for optimizer in names.optimizers:
            if not in_graph.isdisjoint(map(identity_of, parameters_of(optimizer))):
                known, name = self.of_optimizer(optimizer), names.best(optimizer)
                if known.name is None and name and not has_private_part(name):
                    known.name = name
        reached = self.with_histories(leaves)
        for history, leaf in reached:
            self._name(history, leaf, names)
        self.reach(history for history, _ in reached)

    def reach(self, histories: Iterable[ParameterHistory]) -> None:
        """Reach those that no optimizer holds through their modules."""
        for history in histories:
            if history.optimizer is None and history.owner and (owner := history.owner()) is not None:
                self._modules[id(owner)] = weakref.ref(owner, dropping(self._modules, id(owner)))

    def _name(self, history: ParameterHistory, tensor: Tensor, names: Names) -> None:
        if history.name is None and (key := names.key_of(tensor)):
            history.name = Name(names.by_key, key)
            self._named.append(history)

    def _ending_with(self, memory: Memory, identity: int) -> weakref.ref[Memory]:
        return weakref.ref(memory, dropping(self._living, identity))


def is_readable(tensor: Tensor) -> bool:
    """False for what cannot have a gradient of its own: a result, or a lazy layer's parameter before its first call."""
    return not is_lazy(tensor) and is_leaf(tensor)


def gradient_mark(tensor: Tensor) -> tuple[int, int] | None:
    """What changes whenever a backward adds to a tensor's gradient."""
    gradient = tensor.grad
    return None if gradient is None else (identity_of(gradient), version_or_none(gradient) or 0)
