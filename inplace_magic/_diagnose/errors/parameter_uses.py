"""When a parameter last ran, measured against the backward calls. Both errors of DistributedDataParallel ask."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..._compat.torch_parallel import DDP_FORWARD
from ..._record.reader import BackwardCall, CallStack, Reader

_BACKWARD = torch.autograd.backward.__code__


class ParameterRun(NamedTuple):
    """An op, or a re-entrant checkpoint, that ran a parameter in a forward pass."""

    tick: int
    stack: CallStack
    is_checkpoint: bool

    @property
    def is_in_wrapper(self) -> bool:
        """Whether it was within the `forward` of a DistributedDataParallel."""
        return self.stack.runs(DDP_FORWARD)


def runs_of(parameter: Tensor, reader: Reader) -> list[ParameterRun]:
    """The latest run at each place that uses a parameter, and its latest checkpoints, oldest first."""
    uses = [use for use in reader.latest_uses(parameter) if not use.stack.runs(_BACKWARD)]
    runs = [ParameterRun(use.tick, use.stack, is_checkpoint=False) for use in uses]
    runs += [ParameterRun(call.tick, call.stack, is_checkpoint=True) for call in reader.checkpoints_using(parameter)]
    return sorted(runs, key=lambda run: run.tick)


def backward_calls(reader: Reader) -> list[BackwardCall]:
    """The program's own recent calls of `backward`, oldest first: no `autograd.grad`, and none within another."""
    calls = [event for event in reader.activity() if isinstance(event, BackwardCall)]
    return [call for call in calls if _is_outermost_backward(call.moment.stack)]


def start_of_step(tick: int, reader: Reader) -> int:
    """The tick of the last backward before this one; 0 if there was none."""
    return max((call.moment.tick for call in backward_calls(reader) if call.moment.tick < tick), default=0)


def _is_outermost_backward(stack: CallStack) -> bool:
    positions = [position for position, call in enumerate(stack.calls) if call.code is _BACKWARD]
    return positions == [0]
