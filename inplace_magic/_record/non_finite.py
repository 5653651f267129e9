"""Under `--nan`, follows each NaN and infinity of the forward pass back to where it first appeared.

This reads the result of each op, and so waits for the GPU each time.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.amp import GradScaler

from .._compat.torch_private import base_of, unobserved, unwrapped
from .._facts import NonFinite
from .._util.internal_errors import InternalErrors
from .._util.snapshots import can_snapshot
from .._util.tensors import Memory, memory_of, tensors_in
from .._util.weak import dropping
from .events import Moment
from .op_kinds import OpKind, name_of
from .stacks import CallStacks, ThreadState

_MOST_OPS = 50_000  # a mask passes through a few ops in each step of a long loop
_WRITING = (OpKind.WRITE, OpKind.ASSIGN)
_SCALING = GradScaler.scale.__code__


@dataclass(frozen=True, slots=True)
class NonFiniteOrigin:
    """The op that made a NaN or an infinity, or else the first op to be given one."""

    moment: Moment
    op: str
    values: NonFinite
    brought_by: weakref.ref[Memory] | None = None  # the input that held it already
    infinity: NonFiniteOrigin | None = None  # the one that the op has turned into NaN
    is_mask: bool = False  # it is an infinity that the program has put there on purpose

    @property
    def cause(self) -> NonFiniteOrigin:
        """The origin to blame: that of the infinity behind a NaN, unless that infinity is a mask."""
        return self.infinity if self.infinity and not self.infinity.is_mask else self


class NonFiniteTrace:
    """The origin of the NaN or the infinity in each tensor, and in each op that has made a node."""

    def __init__(self, stacks: CallStacks, internal_errors: InternalErrors) -> None:
        self.requests = 0  # from checks with the `nan` option
        self.is_loss_scaled = False
        self._stacks = stacks
        self._internal_errors = internal_errors
        self._in_memory: dict[int, tuple[weakref.ref[Memory], NonFiniteOrigin]] = {}  # by the id of that memory
        self._in_op: dict[int, NonFiniteOrigin] = {}  # by the tick of its moment

    @contextlib.contextmanager
    def switched_on(self) -> Iterator[None]:
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    def origin_at(self, moment: Moment | None) -> NonFiniteOrigin | None:
        """The origin of the NaN or the infinity in an op's result; None if that result was finite."""
        return self._in_op.get(moment.tick) if moment else None

    def nan_in(self, tensor: Tensor) -> NonFiniteOrigin | None:
        """The origin of a tensor's NaN, if it has one that an op was seen to make or to pass on."""
        with unobserved():
            return self._marked(tensor) if _readable([tensor]) and tensor.isnan().any() else None

    def before(self, op_kind: OpKind, func: Any, args: Any, state: ThreadState) -> None:
        """Look at what an op is about to overwrite."""
        if op_kind not in _WRITING or not args:
            return
        with self._internal_errors.contained(), unobserved():
            for target in _readable(args[:1]):
                self._origin_of(target, name_of(func), state)

    def after(self, op_kind: OpKind, func: Any, args: Any, kwargs: Any, result: Any, state: ThreadState) -> None:
        """Note where the NaN or the infinity in an op's result comes from, if it has one."""
        with self._internal_errors.contained(), unobserved():
            if state.caller and state.caller.f_code is _SCALING and name_of(func) == "mul":
                self.is_loss_scaled = _is_finite(result) and bool(args[1] > 1)
            for tensor in _readable([args[0] if op_kind is OpKind.ASSIGN else result]):
                if _is_finite(tensor):
                    if op_kind in _WRITING and base_of(tensor) is None:
                        self._in_memory.pop(id(memory_of(tensor)), None)
                    continue
                origin = self._origin_of_result(tensor, name_of(func), (*args, *kwargs.values()), op_kind, state)
                self._mark(tensor, origin)
                if state.moment is not None:
                    self._in_op[state.moment.tick] = origin
                if len(self._in_op) > _MOST_OPS:
                    del self._in_op[next(iter(self._in_op))]

    def _origin_of_result(
        self, result: Tensor, op: str, arguments: Sequence[Any], op_kind: OpKind, state: ThreadState
    ) -> NonFiniteOrigin:
        inputs = _readable(arguments)
        # A target no longer has the values that the op was given, but `before` has seen those.
        intact = inputs[1:] if op_kind in _WRITING else inputs
        given = [self._origin_of(each, op, state) for each in intact]
        if op_kind in _WRITING:
            given.insert(0, self._marked(result))
        origins = sorted(filter(None, given), key=_likeliest_cause_first)

        values = _describe(result)
        if origins and (origins[0].values.is_nan or not values.is_nan):
            return origins[0]
        sizes = [each.numel() for each in tensors_in(arguments) if not each.is_nested]
        is_written_out = any(isinstance(each, float) and not math.isfinite(each) for each in arguments)
        is_mask = not values.is_nan and (is_written_out or (not sizes and _is_additive_mask(result)))
        is_literal = is_written_out or not sizes
        values = replace(_with_range(values, intact), fewest=min(sizes, default=None), is_literal=is_literal)
        return NonFiniteOrigin(self._moment(state), op, values, infinity=next(iter(origins), None), is_mask=is_mask)

    def _origin_of(self, tensor: Tensor, op: str, state: ThreadState) -> NonFiniteOrigin | None:
        """The origin of an input's NaN or infinity. If no op was seen to make it, the input itself brought it."""
        if _is_finite(tensor):
            return None
        values, known = _describe(tensor), self._marked(tensor)
        if known and (known.values.is_nan or not values.is_nan):
            return known
        memory = weakref.ref(memory_of(tensor))
        is_weight = tensor.requires_grad and tensor.is_leaf
        is_mask = not is_weight and _is_additive_mask(tensor)
        origin = NonFiniteOrigin(self._moment(state), op, values, brought_by=memory, is_mask=is_mask)
        self._mark(tensor, origin)
        return origin

    def _moment(self, state: ThreadState) -> Moment:
        return state.moment or self._stacks.glance(state.caller)

    def _marked(self, tensor: Tensor) -> NonFiniteOrigin | None:
        entry = self._in_memory.get(id(memory_of(tensor)))
        return entry[1] if entry else None

    def _mark(self, tensor: Tensor, origin: NonFiniteOrigin) -> None:
        memory = memory_of(tensor)
        self._in_memory[id(memory)] = weakref.ref(memory, dropping(self._in_memory, id(memory))), origin


def _readable(values: Sequence[Any]) -> list[Tensor]:
    """The tensors among some values that can hold NaN, and whose values can be read."""
    plain = [each for each in tensors_in(values) if can_snapshot(each) and unwrapped(each) is each]
    return [each for each in plain if each.is_floating_point() and each.untyped_storage().nbytes()]


def _is_finite(tensor: Tensor) -> bool:
    return bool(tensor.isfinite().all())


def _is_additive_mask(tensor: Tensor) -> bool:
    """Whether a tensor has nothing but 0 and `-inf`, as a mask has that is added to attention scores."""
    return bool(((tensor == 0) | tensor.isneginf()).all())


def _likeliest_cause_first(origin: NonFiniteOrigin) -> tuple[bool, bool, int]:
    """A NaN comes before an infinity, and a mask comes last."""
    return not origin.values.is_nan, origin.is_mask, origin.moment.tick


def _describe(tensor: Tensor) -> NonFinite:
    nans = int(tensor.isnan().sum())
    return NonFinite(
        is_nan=nans > 0,
        count=nans or int(tensor.isinf().sum()),
        size=tensor.numel(),
        dtype=str(tensor.dtype).removeprefix("torch."),
    )


def _with_range(values: NonFinite, inputs: list[Tensor]) -> NonFinite:
    """The description, with the range of the finite values in an op's inputs."""
    finite = [each[each.isfinite()] for each in inputs]
    ends = [float(end) for each in finite if each.numel() for end in each.aminmax()]
    return replace(values, smallest=min(ends, default=None), largest=max(ends, default=None))
