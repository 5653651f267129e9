"""What an op does that a check must know of: its writes, its aliases and its cuts.

Nearly every op comes here, so the common kinds are handled in line, and only the rare ones have functions of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.jit import ScriptModule

from .._compat.torch_private import (
    FUSED_OP_PREFIX,
    base_of,
    without_torch_function,
)
from .._facts import Route
from .._util.internal_errors import InternalErrors
from .._util.tensors import memory_of, root_of, tensors_in, version_or_none
from .cuts.cut_ops import Cuts
from .events import WHOLE, History, Moment, Write
from .gradient_access import GradientAccess
from .living_nodes import COUNTED_VISITS, LivingNodes
from .log import WriteLog, warn_running_backwards
from .numpy_aliases import NumpyAliases
from .op_kinds import OpKind, name_of
from .parameter_reads import note_parameters
from .stacks import CallStacks, ThreadState
from .writes import Writes

# Looking up a member of an enum is slow.
_READ = OpKind.READ
_WRITE = OpKind.WRITE
_COMPARE = OpKind.COMPARE
_BATCH_NORM = OpKind.BATCH_NORM
_SCRIPT = OpKind.SCRIPT
_ASSIGN = OpKind.ASSIGN
_GET_DATA = OpKind.GET_DATA
_DETACH = OpKind.DETACH
_EXPORT = OpKind.EXPORT
_SET_DATA = OpKind.SET_DATA
_SET_REQUIRES_GRAD = OpKind.SET_REQUIRES_GRAD
_COMMON = (_READ, _WRITE, _COMPARE, _ASSIGN)
_CUTTING = (OpKind.DETACH_IN_PLACE, OpKind.SET_GRAD_MODE, OpKind.SET_REQUIRES_GRAD)

# A write that was described beforehand, or a tensor's version from before the call.
_Pending = list[tuple[Tensor, tuple[History, Write] | int]]


class OpEffects:
    """The work that the mode does before and after an op."""

    def __init__(
        self,
        stacks: CallStacks,
        log: WriteLog,
        numpy_aliases: NumpyAliases,
        writes: Writes,
        cuts: Cuts,
        gradients: GradientAccess,
        living_nodes: LivingNodes,
        internal_errors: InternalErrors,
        on_write: Callable[[Moment, str, Tensor, Sequence[object]], None],
    ) -> None:
        self._stacks = stacks
        self._log = log
        self._numpy_aliases = numpy_aliases
        self._writes = writes
        self._cuts = cuts
        self._gradients = gradients
        self._living_nodes = living_nodes
        self._internal_errors = internal_errors
        self._on_write = on_write

    def before(self, op_kind: OpKind, func: Any, args: Any, kwargs: Any, state: ThreadState) -> _Pending | None:
        """Note what an op may write to, for `after` to log."""
        try:
            with without_torch_function():  # tensor subclasses and other modes must not see us look
                if self._numpy_aliases.followed:
                    self._numpy_aliases.follow(self._stacks.glance(state.caller))
                is_activation = op_kind is _COMPARE and args and kwargs.get("inplace") is True
                if is_activation and self._writes.is_harmless(args[0]):
                    self._stacks.op_moment(state)  # it still counts as a pass through its line
                    self._writes.count += 1
                    return None
                if op_kind is _WRITE or is_activation:
                    return self._prepare_in_place(func, args, kwargs, WHOLE, state)
                if op_kind is _ASSIGN:
                    return self._prepare_in_place(func, args, kwargs, args[1], state)
                if op_kind is _COMPARE:
                    return _versions((*args, *kwargs.values()))
                return self._before_rare(op_kind, func, args, kwargs, state)
        except Exception as error:
            self._internal_errors.note(error)
            return None

    def _before_rare(self, op_kind: OpKind, func: Any, args: Any, kwargs: Any, state: ThreadState) -> _Pending | None:
        if op_kind is _BATCH_NORM:
            at_risk = self._statistics_at_risk(args, kwargs)
            return self._prepare(func, at_risk, WHOLE, state) if at_risk else None
        if op_kind is _SCRIPT:
            module = self._stacks.op_moment(state).stack.live_module()
            buffers = module.buffers() if isinstance(module, ScriptModule) else ()
            return _versions((*args, *kwargs.values(), *buffers))
        if op_kind in _CUTTING:
            self._before_cut(op_kind, args, kwargs, state)
        if op_kind is _SET_REQUIRES_GRAD:
            self._writes.note_thawing(args[0])
        if op_kind is OpKind.ADD_HOOK:
            self._gradients.last_hook = state.op_tick
        if op_kind is _SET_DATA and isinstance(args[1], Tensor):
            self._gradients.listener.rebinding(args[0], args[1])
            self._writes.rebind(args[0], args[1], state.op_tick, lambda: self._stacks.op_moment(state))
        out = kwargs.get("out")
        if isinstance(out, Tensor):
            self._on_write(self._stacks.op_moment(state), name_of(func), out, args)
        return None if out is None else self._prepare(func, [out], WHOLE, state)

    def _before_cut(self, op_kind: OpKind, args: Any, kwargs: Any, state: ThreadState) -> None:
        """Note a call that keeps gradients away, and has no result to show it."""
        arguments = (*args, *kwargs.values())
        if op_kind is OpKind.DETACH_IN_PLACE:
            self._cuts.detached("detach_", args[0], args[0], self._stacks.at(state.caller))
        elif op_kind is OpKind.SET_GRAD_MODE and arguments[-1] is False:
            self._cuts.switching_off(state)
        elif arguments[-1] is False:
            self._cuts.freezing(args[0], state)
        elif op_kind is _SET_REQUIRES_GRAD:
            self._cuts.parameters.unfreezing(args[0])

    def _statistics_at_risk(self, args: Any, kwargs: Any) -> list[Tensor]:
        """The running statistics that a call of `batch_norm` will update, and that some node may have saved."""
        if not kwargs.get("training") or kwargs.get("momentum") == 0:
            return []
        return [tensor for tensor in args[1:3] if tensor is not None and self._writes.may_be_saved(tensor)]

    def _prepare(self, func: Any, targets: Any, index: object, state: ThreadState) -> _Pending:
        """Describe the write that the running op is about to make to each of `targets`."""
        moment, op = self._stacks.op_moment(state), name_of(func)
        pending: _Pending = []
        for tensor in tensors_in(targets):
            if prepared := self._writes.prepare(tensor, op, state.op_tick, moment, index):
                pending.append((tensor, prepared))
        return pending

    def _prepare_in_place(self, func: Any, args: Any, kwargs: Any, index: object, state: ThreadState) -> _Pending:
        """Describe the write of an op to its first argument."""
        target = args[0] if args else kwargs.get("input")
        if isinstance(target, Tensor):
            self._on_write(self._stacks.op_moment(state), name_of(func), target, args)
            if func is Tensor.zero_:
                self._gradients.zeroing(target, self._stacks.op_moment(state).stack)
            if not _may_make_node(args, kwargs) and self._writes.needs_no_entry(target, args[-1] if args else None):
                self._writes.count += state.step is None
                return []
        pending = self._prepare(func, [target], index, state)
        for tensor, _ in pending:
            if base_of(tensor) is not None and is_grad_enabled():
                # A write to a view gets a CopySlices node, which does not show what the op saved.
                arguments = tensors_in((*args, *kwargs.values()))
                self._stacks.op_moment(state).operands = tuple(map(self._log.operand, arguments))
                break
        return pending

    def after(
        self,
        op_kind: OpKind,
        func: Any,
        args: Any,
        kwargs: Any,
        result: Any,
        pending: _Pending | None,
        state: ThreadState,
    ) -> None:
        """Log what an op has written, and note the aliases and the cut values that it has made or read."""
        try:
            with without_torch_function():
                if pending:
                    self._log_writes(op_kind, func, args, pending, state)
                if op_kind not in _COMMON:
                    self._after_rare(op_kind, args, result, state)
                moment = state.moment
                # With gradients off, autocast still makes a node for each weight that it casts.
                if moment is not None and self._writes.last_node >= state.op_tick and is_grad_enabled():
                    self._numpy_aliases.watch_arguments((*args, *kwargs.values()) if kwargs else args, moment, result)
                    self._cuts.made_node(func, args, kwargs, result, moment.stack)
                    if moment.stack.visits in COUNTED_VISITS:
                        self._living_nodes.count(moment.stack)
                elif op_kind not in _CUTTING:
                    if state.custom_forward:
                        note_parameters(self._log, (*args, *kwargs.values()), state.custom_forward, state.op_tick)
                    self._cuts.made_no_node(func, args, kwargs, args[0] if op_kind is _ASSIGN else result, state)
        except Exception as error:
            self._internal_errors.note(error)

    def _log_writes(self, op_kind: OpKind, func: Any, args: Any, pending: _Pending, state: ThreadState) -> None:
        for tensor, earlier in pending:
            if not isinstance(earlier, int):
                history, write = earlier
                unversioned: Route | None = None
                if op_kind is _BATCH_NORM:
                    unversioned = "batch_norm"
                elif write.op.startswith(FUSED_OP_PREFIX):
                    unversioned = "fused"
                self._writes.commit(tensor, history, write, unversioned)
            elif version_or_none(tensor) != earlier:
                op = "TorchScript" if op_kind is _SCRIPT else name_of(func)
                self._writes.observed(tensor, op, state.op_tick, self._stacks.op_moment(state), earlier)
                if self._writes.may_be_saved(tensor):  # autograd has not refused the write, so only a save can suffer
                    self._on_write(self._stacks.op_moment(state), op, tensor, args)

    def _after_rare(self, op_kind: OpKind, args: Any, result: Any, state: ThreadState) -> None:
        writes = self._writes
        if op_kind is _GET_DATA or op_kind is _DETACH:
            writes.note_aliased(args[0], is_data=op_kind is _GET_DATA)
            if op_kind is _GET_DATA or writes.is_data_alias(args[0]):
                writes.note_data_alias(result)
        elif op_kind is _EXPORT:
            self._after_export(args[0], state)
        elif op_kind is _SCRIPT:
            self._after_script(args, result, state)

    def _after_export(self, tensor: Tensor, state: ThreadState) -> None:
        """Watch what NumPy has been given, if a node may have saved it. A later node starts a watch of its own."""
        storage = self._numpy_aliases.note_export(tensor)
        if storage is None or self._writes.is_unsaved(tensor, arrays=1):
            return
        moment = self._stacks.glance(state.caller)
        if self._numpy_aliases.watch(tensor, storage, moment):
            self._numpy_aliases.last_export = moment.tick
            warn_running_backwards()

    def _after_script(self, args: Any, result: Any, state: ThreadState) -> None:
        """Log what a script has done. A new result that is past version 0 was written inside it."""
        moment = self._stacks.op_moment(state)
        inputs = list(tensors_in(args))
        results = list(tensors_in([result]))
        given = {id(memory_of(tensor)) for tensor in inputs}
        for tensor in results:
            is_new = id(memory_of(tensor)) not in given and not root_of(tensor).is_leaf
            if is_new and version_or_none(tensor):
                self._writes.observed(tensor, "TorchScript", state.op_tick, moment, before=0)
        moment.operands = tuple(map(self._log.operand, inputs + results))
        moment.is_script = True


def _may_make_node(args: Any, kwargs: dict[str, Any]) -> bool:
    return is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in((*args, *kwargs.values())))


def _versions(values: Any) -> _Pending:
    """The tensors among some arguments, each with its present version."""
    return [(tensor, version) for tensor in tensors_in(values) if (version := version_or_none(tensor)) is not None]
