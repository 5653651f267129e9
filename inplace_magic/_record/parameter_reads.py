"""Notes the parameters that a reentrant checkpoint reads.

Its forward saves none of them, but its backward runs the same code again, and needs the same values.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from torch import is_grad_enabled
from torch.nn import Parameter

from .._compat.torch_private import identity_of, is_custom, is_in_custom_forward
from .._util.deep_graphs import unpacking_node
from .._util.tensors import memory_of, root_of, tensors_in
from .cuts.upstream import moment_of
from .events import Moment, ParameterRead
from .log import WriteLog
from .stacks import ThreadState


def note_custom_call(moment: Moment, arguments: Sequence[object], state: ThreadState) -> None:
    """Note that a custom Function starts. One that is handed code, as a checkpoint is, may run that code again."""
    if is_in_custom_forward():  # an inner Function, which leaves no node
        return
    state.custom_forward = moment
    may_be_handed_code = not arguments or any(map(callable, arguments))  # some releases hide the arguments
    if may_be_handed_code and is_grad_enabled():
        moment.parameters = {}


def note_parameters(log: WriteLog, arguments: Iterable[object], call: Moment, tick: int) -> None:
    """Note the parameters among an op's arguments, if the op is part of a forward that may run again."""
    if call.parameters is None or not is_in_custom_forward():
        return
    for root in map(root_of, tensors_in(arguments)):
        if type(root) is Parameter or (root.requires_grad and root.is_leaf):
            read = call.parameters[identity_of(root)] = ParameterRead(tick)
            log.of(memory_of(root)).add_unguarded(read)


def call_being_recomputed() -> Moment | None:
    """The call of the custom Function whose backward is running, if its forward has read parameters."""
    node = unpacking_node()
    if node is None or not is_custom(node):
        return None
    call = moment_of(node)
    return call if call and call.parameters else None
