"""What a trial gets in place of the objects that cannot be copied. None supplies a value to compute with."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch import Tensor

from ..._render.messages import unverified
from ..protocol import Ending
from ..trial.ending import end_trial
from .reduction import Reduction, in_two_steps, set_attributes


class StandIn:
    """Ends the trial when it is asked for a number, a truth value, an order or its items."""

    def __init__(self, reason: str) -> None:
        self._why_trial_ends = reason

    def _end(self, *args: object, **kwargs: object) -> NoReturn:
        end_trial(Ending("blocked", self._why_trial_ends))

    __bool__ = __int__ = __float__ = __complex__ = __index__ = __round__ = __fspath__ = _end
    __iter__ = __next__ = __len__ = __contains__ = __lt__ = __le__ = __gt__ = __ge__ = _end
    __neg__ = __pos__ = __abs__ = __invert__ = __and__ = __rand__ = __or__ = __ror__ = _end
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _end
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _end


class _ForObject(StandIn):
    """Stands for an object whose type is known. Its truth and equality are known too, unless that type defines them."""

    def __init__(self, reason: str, is_always_true: bool = True, equals_only_itself: bool = True) -> None:
        super().__init__(reason)
        self._is_always_true, self._equals_only_itself = is_always_true, equals_only_itself

    def __bool__(self) -> bool:  # type: ignore[override]
        return self._is_always_true or self._end()

    def __eq__(self, other: object) -> bool:
        return self is other if self._equals_only_itself else self._end()

    __hash__ = object.__hash__


class Missing(_ForObject):
    """Stands for something that the training may depend on, such as a thread. Any use ends the trial."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self._end()

    __call__ = __getitem__ = __setitem__ = __enter__ = __exit__ = StandIn._end


class Sink(_ForObject):
    """Stands for something that takes output, such as a logger. It accepts every call, and does nothing."""

    def __getattr__(self, name: str) -> Sink:
        if name.startswith("__"):
            raise AttributeError(name)
        return self()

    def __call__(self, *args: object, **kwargs: object) -> Sink:
        return unknown(self._why_trial_ends)

    __getitem__ = __enter__ = __call__

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


def unknown(reason: str) -> Sink:
    """A result that only the real run has. It may be passed on, printed or called, but not computed with."""
    return Sink(reason, is_always_true=False, equals_only_itself=False)


def as_missing(value: object, variable: str) -> Reduction:
    reason = unverified.uses_uncopied(variable, type(value))
    return Missing, (reason, *_known_of(type(value)))


def as_sink(value: object, variable: str, attributes: dict[str, Any]) -> Reduction:
    """The attributes travel with their real values."""
    reason = unverified.computes_with_uncopied(variable, type(value))
    return in_two_steps(Sink, (reason, *_known_of(type(value))), set_attributes, attributes)


def _known_of(kind: type) -> tuple[bool, bool]:
    defined = {name for base in kind.__mro__[:-1] for name in vars(base)}
    return defined.isdisjoint({"__bool__", "__len__"}), "__eq__" not in defined


class EarlierGraph(torch.autograd.Function):
    """Stands for a graph that was built before the check. Its result can be read, but a backward ends the trial."""

    @staticmethod
    def forward(context: Any, anchor: Tensor, values: list[Tensor], variable: str) -> Tensor:
        context.variable = variable
        return values[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> NoReturn:
        reason = unverified.reaches_earlier_graph(context.variable)
        end_trial(Ending("earlier_graph", reason))
