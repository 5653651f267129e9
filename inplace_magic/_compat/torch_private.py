"""Torch's private names, and the differences between its releases."""

from __future__ import annotations

import contextlib
import functools
import operator
import re
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, TypeAlias

import torch
import torch.fx.traceback
from torch import Tensor, UntypedStorage
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils import _contextlib
from torch.utils._python_dispatch import _disable_current_modes

from .torch_nodes import BUFFER_BROADCAST_OP, LEAF, TRANSPOSE

Node: TypeAlias = Any  # autograd nodes share no base class
Seam: TypeAlias = tuple[object, str]  # an attribute that torch looks up at each use, so that it can be replaced

_C: Any = torch._C

# Anomaly mode calls this for every new node, and keeps the result in the node's metadata.
FORMAT_STACK: Seam = (torch.fx.traceback, "format_stack")
ORIGIN_KEY = "traceback_"
# There it also keeps the node that backward was running when this one was made.
PARENT_KEY = "parent_"
# Both `backward` and `grad` end here.
RUN_BACKWARD: Seam = (torch.autograd, "_engine_run_backward")
RUN_BACKWARD_CODE: CodeType = getattr(*RUN_BACKWARD).__code__
PUSH_SAVE_HOOKS: Seam = (_C._autograd, "_push_saved_tensors_default_hooks")
DISABLE_SAVE_HOOKS: Seam = (_C._autograd, "_saved_tensors_hooks_disable")
ENABLE_SAVE_HOOKS: Seam = (_C._autograd, "_saved_tensors_hooks_enable")
SCRIPT_CALLS: tuple[Seam, ...] = ((_C.ScriptFunction, "__call__"), (_C.ScriptMethod, "__call__"))
# DistributedDataParallel overwrites its buffers through this before each forward.
BUFFER_BROADCASTS: tuple[Seam, ...] = ((torch.distributed, BUFFER_BROADCAST_OP),) * torch.distributed.is_available()
# DataParallel copies each layer through this, for each device and each forward.
REPLICATE: Seam = (torch.nn.Module, "_replicate_for_data_parallel")
# `Variable(tensor)` detaches in C++, where no mode sees it.
VARIABLE_CALL: Seam = (type(torch.autograd.Variable), "__call__")
# `functional.dropout` ends in one of these.
DROPOUT: Seam = (torch._VF, "dropout")
DROPOUT_IN_PLACE: Seam = (torch._VF, "dropout_")
# Classes and modules by name, since they are imported only on first use, or not in every release.
SCRIPT_CLASSES = (
    "torch.jit._script.RecursiveScriptModule",
    "torch.jit._trace.TracedModule",
    "torch.jit.ScriptFunction",
)
COMPILED_MODULE_CLASS = "torch._dynamo.eval_frame.OptimizedModule"
COMPILER_PACKAGE = "torch._dynamo"
# The names of ops, or how they start.
PROFILER_OP_PREFIX = "_record_function_"
FUSED_OP_PREFIX = "_fused_"
FOREACH_COPY_OP = "_foreach_copy_"
# For the length of a fused step, GradScaler gives the optimizer a tensor that tells the kernel to do nothing.
OVERFLOW_FLAG = "found_inf"
# And the factor by which the gradients are still too large.
GRADIENT_SCALE = "grad_scale"
# What modules and optimizers keep for themselves, which gives a tensor no name that the user would know.
INTERNAL_ATTRIBUTES = frozenset(
    (*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs", "modules_buffers", "param_groups", "defaults")
)
# The file names of code that fx and the compiler write.
GENERATED_FILE = re.compile(r"^<eval_with_key|codegen\(|fx_generated|torchinductor_")
# FSDP2 frees a parameter's memory after the forward, and these files fill it again.
FSDP_GATHERING_FILE = re.compile(r"_fsdp_(collectives|param)\.py$")
# Torch's files whose functions run an op once for each call.
SINGLE_OP_FILE = re.compile(r"[/\\](overrides|functional|_tensor|autograd.\w+|optimizer|lr_scheduler)\.py$")

MODULE_CALL: CodeType = torch.nn.Module._wrapped_call_impl.__code__
# In torch 2.16 it is written in C++, and has no frame.
FUNCTION_APPLY: CodeType | None = getattr(torch.autograd.Function.apply, "__code__", None)
OPTIMIZER_STEP: CodeType = Optimizer.profile_hook_step(lambda: None).__code__

version_of: Callable[[Tensor], int] = operator.attrgetter("_version")
base_of: Callable[[Tensor], Tensor | None] = operator.attrgetter("_base")
identity_of: Callable[[Tensor], int] = operator.attrgetter("_cdata")

set_anomaly_mode: Callable[[bool, bool], None] = _C.set_anomaly_enabled
push_mode: Callable[[object], None] = _C._push_on_torch_function_stack
pop_mode: Callable[[], object] = _C._pop_torch_function_stack
push_save_hooks: Callable[[Callable[[Tensor], Any], Callable[[Any], Tensor]], None] = getattr(*PUSH_SAVE_HOOKS)
pop_save_hooks: Callable[[], None] = _C._autograd._pop_saved_tensors_default_hooks
set_grad_mode: Callable[[bool], None] = _C._set_grad_enabled
is_jit_tracing: Callable[[], bool] = _C._is_tracing
_disable_torch_function: Callable[[], contextlib.AbstractContextManager[None]] = _C.DisableTorchFunction
_running_backward: Callable[[], int] = _C._current_graph_task_id
norms_of: Callable[[list[Tensor]], Sequence[Tensor]] = torch._foreach_norm
running_node: Callable[[], Node | None] = _C._current_autograd_node


def active_modes() -> list[object]:
    return [_C._get_function_stack_at(i) for i in range(_C._len_torch_function_stack())]


def take_save_hooks() -> list[tuple[Any, Any]]:
    """Pop this thread's saved-tensor hooks, and return them, outermost first. Before 2.8 torch does not show them."""
    top = getattr(_C._autograd, "_top_saved_tensors_default_hooks", None)
    taken: list[tuple[Any, Any]] = []
    while top and (hooks := top(True)):
        pop_save_hooks()
        taken.insert(0, hooks)
    return taken


def pop_outermost_save_hooks() -> None:
    """Before 2.8 only the innermost can be reached."""
    taken = take_save_hooks()
    if not taken:
        pop_save_hooks()
    for hooks in taken[1:]:
        push_save_hooks(*hooks)


def default_device_mode() -> object | None:
    """The mode behind `set_default_device`. Torch asserts that it is at the bottom of the stack."""
    return getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)


def is_in_backward() -> bool:
    """Whether the engine is running a node on this thread."""
    return _running_backward() != -1


_compiler_state = torch._guards._TLS  # thread-local; asking it for an attribute that it lacks is slow


def is_tracing() -> bool:
    """Whether a compiler is building a graph from stand-in tensors."""
    return _compiler_state.__dict__.get("tracing_context") is not None or torch.fx.traceback.should_preserve_node_meta


def without_torch_function() -> contextlib.AbstractContextManager[None]:
    """For looking at tensors. No function mode sees that, nor does `jit.trace`, which would record even a size."""
    return _outside_trace() if is_jit_tracing() else _disable_torch_function()


@contextlib.contextmanager
def _outside_trace() -> Iterator[None]:
    trace = _C._get_tracing_state()
    try:
        _C._set_tracing_state(None)
        with _disable_torch_function():
            yield
    finally:
        _C._set_tracing_state(trace)


def without_dispatch_modes() -> contextlib.AbstractContextManager[object]:
    """For reading saves, which dispatches a `detach`. A tensor subclass still handles its own."""
    return _disable_current_modes() if _C._len_torch_dispatch_stack() else contextlib.nullcontext()


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """For our own tensor operations: no mode, trace, transform, autocast or autograd of the user's sees them."""
    with (
        without_torch_function(),
        _C._DisableTorchDispatch(),
        _C._DisableFuncTorch(),
        _C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


def never_compile(code: CodeType) -> None:
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "skip_code"):
        frames.skip_code(code)
    else:
        action = frames._FrameAction
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, action.DEFAULT))


def is_call_of_compiled_graph(caller: CodeType, callee: CodeType) -> bool:
    """Whether `caller` is a function that dynamo has rewritten, in the act of calling its graph."""
    return "_dynamo" in callee.co_filename and any(name.startswith("__compiled_fn") for name in caller.co_names)


def is_rewritten_by_compiler(code: CodeType) -> bool:
    """Whether dynamo made this code out of one of the user's functions."""
    has_additions = any(name.startswith(("__compiled_fn", "__resume_at")) for name in code.co_names)
    return has_additions or is_continuation(code)


def is_continuation(code: CodeType) -> bool:
    """Whether this is the rest of a function, which dynamo calls after a graph break."""
    return name_before_compiling(code) != code.co_name


def name_before_compiling(code: CodeType) -> str:
    """The name that the user gave a function. After a graph break, dynamo goes on in one of its own making."""
    return re.sub(r"^torch_dynamo_resume_in_(.*)_at_\d+$", r"\1", code.co_name)


def may_be_renamed(code: CodeType) -> bool:
    """Whether it is the wrapper of a decorator such as `no_grad`. Torch 2.16 names that code after the decorator."""
    return code.co_filename == _contextlib.__file__


def code_before_compiling(code: CodeType) -> CodeType:
    """The user's function that dynamo made this code of. What follows a graph break begins on another line."""
    from torch._dynamo.resume_execution import ContinueExecutionCache
    from torch._dynamo.utils import orig_code_map

    traced: CodeType = orig_code_map.get(code, code)
    continuation = ContinueExecutionCache.generated_code_metadata.get(traced)
    return continuation.code if continuation else traced


def applies_custom_function(frame: FrameType) -> bool:
    """Whether a node that this frame makes outside any op is a custom Function's."""
    if FUNCTION_APPLY is None:  # the frame is then that of `apply`'s caller
        return "apply" in frame.f_code.co_names
    return frame.f_code is FUNCTION_APPLY


def custom_function_arguments(frame: FrameType) -> tuple[object, ...]:
    """The arguments of the custom Function that a frame applies; none where `apply` has no frame."""
    return () if FUNCTION_APPLY is None else frame.f_locals["args"]


def unwrapped(tensor: Tensor) -> Tensor:
    """The real tensor inside the wrappers of `torch.func`."""
    while _C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
    return tensor


def has_hollow_storage(tensor: Tensor) -> bool:
    """Whether a tensor's storage has a size but no memory, so that reading it would crash."""
    return bool(torch._is_functional_tensor(tensor) or tensor._is_zerotensor())


def uncompiled(target: Any) -> Any:
    """The function or module that `torch.compile` was given; any other object as it is."""
    if isinstance(target, torch.nn.Module):
        return target._modules.get("_orig_mod", target)
    attributes = vars(target)
    is_disabled = attributes.get("_torchdynamo_disable")  # that wrapper has the same attribute
    return target if is_disabled else attributes.get("_torchdynamo_orig_callable", target)


def is_compiled_module(module: torch.nn.Module) -> bool:
    """Whether `torch.compile` has returned it, or its `compile` was called."""
    return uncompiled(module) is not module or module._compiled_call_impl is not None


def runs_step_hooks(kind: type) -> bool:
    """False for a wrapper that derives from Optimizer but never calls its `__init__`."""
    return issubclass(kind, Optimizer) and getattr(kind.step, "hooked", False)


def enable_step_hooks(optimizer: Optimizer) -> None:
    """Torch does this to an optimizer's class in `__init__`, which a copy skips."""
    optimizer._patch_step_function()


_MODULE_GLOBALS = vars(torch.nn.modules.module)
MODULE_HOOK_TABLES: list[dict[int, Any]] = [
    table for name, table in _MODULE_GLOBALS.items() if name.startswith("_global_") and isinstance(table, dict)
]
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


def set_version(tensor: Tensor, version: int) -> None:
    if version_of(tensor) != version:
        try:
            _C._autograd._unsafe_set_version_counter((tensor,), (version,))
        except TypeError:  # 2.6 takes one tensor
            _C._autograd._unsafe_set_version_counter(tensor, version)


def tensors_sharing(storage: UntypedStorage) -> int:
    count: int = _C._storage_Use_Count(storage._cdata)
    return count - 1  # the Python object holds one


# Python counts as one. So does each view of the tensor, each node that has saved it, and a leaf's AccumulateGrad.
holders_of: Callable[[Tensor], int] = _C.TensorBase._use_count


def is_held_only_by_python(tensor: Tensor, storage: UntypedStorage) -> bool:
    """Whether only Python holds a tensor and its storage, so that no node has saved it or a view of it."""
    return holders_of(tensor) == 1 and tensors_sharing(storage) == 1


def is_in_custom_forward() -> bool:
    """Whether a custom Function's forward may be running. Its node exists already, and takes its saves at the end."""
    return not _C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def revive(reference: weakref.ref[Any]) -> Any:
    """Follow a weak reference to a tensor or storage, which only C++ may still own."""
    target = reference()
    if target is not None:
        target._fix_weakref()
    return target


def forward_hooks_of(module: torch.nn.Module) -> list[object]:
    """Its own, and the global ones."""
    return [*module._forward_hooks.values(), *torch.nn.modules.module._global_forward_hooks.values()]


def hook_tables_of(module: torch.nn.Module) -> list[dict[int, Any]]:
    """The tables that hold a module's own forward and backward hooks."""
    names = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return [table for name in names if (table := vars(module).get(name))]


def has_step_hooks(optimizer: Optimizer) -> bool:
    """Whether hooks other than our own global pair run within its step."""
    others = len(_global_optimizer_pre_hooks) + len(_global_optimizer_post_hooks) - 2
    return bool(others or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def members_of(attributes: dict[str, Any]) -> Iterator[tuple[str, object, bool]]:
    """Name, value and whether it is a buffer, for all that a module with this `__dict__` has registered."""
    for table in ("_parameters", "_buffers", "_modules"):
        members = attributes.get(table)
        for name, value in members.items() if members is not None else ():
            yield name, value, table == "_buffers"


def own_parameters(module: torch.nn.Module) -> list[Tensor]:
    """A module's parameters, without those of its layers. No code of the user's runs."""
    return [parameter for parameter in vars(module).get("_parameters", {}).values() if parameter is not None]


def leaf_of(node: Node) -> Tensor | None:
    return node.variable if type(node).__name__ == LEAF else None


def sequence_number(node: Node) -> int:
    number: int = node._sequence_nr()
    return number


def result_shape(node: Node) -> tuple[int, ...] | None:
    try:
        shape = tuple(node._input_metadata[0].shape)
    except (RuntimeError, IndexError):  # nested tensors have no shape, or one with a ragged size in it
        return None
    return None if torch.SymInt in map(type, shape) else shape


def result_dtypes(node: Node) -> list[torch.dtype]:
    return [meta.dtype for meta in node._input_metadata]


def run_on_ones(node: Node) -> None:
    """Run a built-in node's backward formula, for the error that it may raise."""
    node(*(torch.ones(meta.shape, dtype=meta.dtype, device=meta.device) for meta in node._input_metadata))


def ran_in_training_mode(node: Node) -> bool:
    return bool(getattr(node, "_saved_training", False))


def saves_before_filling(node: Node | None) -> bool:
    """Whether a copy from the time of a node's save is of no use. RReLU saves its noise while that is still empty."""
    return node is not None and str(node.name()).startswith("RreluWithNoise")


def is_custom(node: Node) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction)


def save_slots(node: Node) -> tuple[str, ...]:
    return _save_slots(node.__class__)


@functools.cache
def _save_slots(node_type: type) -> tuple[str, ...]:
    return tuple(name.removeprefix("_raw_saved_") for name in dir(node_type) if name.startswith("_raw_saved_"))


# From torch 2.10, a save can be looked at without running the hooks that packed it.
CAN_PEEK = hasattr(_C._autograd.SavedTensor, "data")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (tuple, list)) else [value]


def backward_arguments(variables: dict[str, Any]) -> tuple[Any, bool, Any]:
    """The losses, `retain_graph` and `inputs=` of a backward, from the variables of a frame of `RUN_BACKWARD`."""
    _, retains_graph, _, inputs, *_ = variables["args"]
    return variables[RUN_BACKWARD_CODE.co_varnames[0]], bool(retains_graph), inputs


def can_read(node: Node, slot: str, is_harmless: Callable[[object], bool]) -> bool:
    """False where the slot is certainly empty, which spares a slow exception, or has a hook that must not run."""
    saves = getattr(node, f"_raw_saved_{slot}")
    if isinstance(saves, tuple):
        return all(map(is_harmless, unpack_hooks(node, slot)))
    hook = getattr(saves, "unpack_hook", None)
    return (not CAN_PEEK or saves.data is not None) if hook is None else is_harmless(hook)


def is_never_written(node: Node, slot: str) -> bool:
    """Whether a slot's tensor is certainly at version 0. Asking is quicker than reading the slot."""
    held = getattr(getattr(node, f"_raw_saved_{slot}"), "data", None)
    return type(held) is Tensor and version_of(held) == 0


def unpack_each(node: Node, slot: str) -> list[RuntimeError | None] | None:
    """The error, if any, that each save of a list raises; None where this release cannot read them one by one."""
    errors: list[RuntimeError | None] = []
    for save in getattr(node, f"_raw_saved_{slot}"):
        if not hasattr(save, "unpack"):
            return None
        try:
            save.unpack()
            errors.append(None)
        except RuntimeError as error:
            errors.append(error.with_traceback(None))
    return errors


def unpack_hooks(node: Node, slot: str) -> list[object]:
    """The hooks that reading this slot would run, as far as this release tells."""
    saves = _as_list(getattr(node, f"_raw_saved_{slot}"))
    return [hook for save in saves if (hook := getattr(save, "unpack_hook", None)) is not None]


def may_have_hooks(node: Node, slot: str) -> bool:
    """Whether reading a slot runs a hook. Older releases do not tell, so there it is true for every slot."""
    return not CAN_PEEK or bool(unpack_hooks(node, slot))


def unpack(node: Node, slot: str) -> list[Tensor | None]:
    """Read a slot as backward would. Raises torch's own error if a save in it is stale or freed."""
    if not is_custom(node):
        return _as_list(getattr(node, f"_saved_{slot}"))
    if getattr(node._forward_cls, "clear_saved_tensors_on_access", False):
        return [save.data for save in node._raw_saved_tensors]
    return list(node.saved_tensors)


def may_hide_hooks(is_observed: bool) -> bool:
    """Whether reading a node's saves could run a hook from before the check. Older releases do not show one."""
    return not is_observed and not CAN_PEEK


def has_lost_its_base(is_peeked: bool) -> bool:
    """Whether a saved view no longer knows its base. Older releases give up a stale one only through hooks."""
    return is_peeked and not CAN_PEEK


def broken_view_in(node: Node, slot: str, is_broken: Callable[[Tensor], bool]) -> tuple[Tensor | None, bool]:
    """The view in a slot whose base was written to, and True. Older releases give only that base, and False."""
    if CAN_PEEK:
        views = [view for view in peek(node, slot, "") if view is not None]
        return next(filter(is_broken, views), None), True
    written = (leaf for leaf in _weights_of(node) if not leaf.is_inference() and version_of(leaf))
    return next(written, None), False


def _weights_of(node: Node) -> list[Tensor]:
    """The leaves whose views a node took, largest first, since a layer saves its weight and seldom its bias."""
    found = [_leaf_behind(*edge) for edge in node.next_functions]
    return sorted((leaf for leaf in found if leaf is not None), key=lambda leaf: -leaf.numel())


def _leaf_behind(node: Node | None, output: int) -> Tensor | None:
    """The leaf behind a result of a node that returned several, or behind its transpose."""
    if node is not None and node.name() == TRANSPOSE:
        node, output = node.next_functions[0]
    if node is None or len(result_dtypes(node)) < 2 or not node.next_functions:
        return None
    # A broadcast returns all its inputs for one device after another.
    source, _ = node.next_functions[output % len(node.next_functions)]
    return None if source is None else leaf_of(source)


def peek(node: Node, slot: str, message: str) -> list[Tensor | None]:
    """The tensors in a slot that raises `message` when it is read."""
    saves = _as_list(getattr(node, f"_raw_saved_{slot}"))
    if CAN_PEEK:
        return [save.data for save in saves]
    seen: list[Tensor | None] = []

    def raise_again(_: object) -> Tensor:  # hooks switch torch's own check off
        raise RuntimeError(message)

    for save in saves:
        with contextlib.suppress(RuntimeError):  # it is empty, or has hooks already
            save.register_hooks(seen.append, raise_again)
    found = seen[:]
    seen.clear()  # the hooks outlive this call
    return found


# Each process of `spawn` and `start_processes` starts in this, with the function, its index, its arguments and a file.
WORKER_ENTRY: Seam = (sys.modules["torch.multiprocessing.spawn"], "_wrap")
run_worker: Callable[..., None] = getattr(*WORKER_ENTRY)


def is_compilers_error(error: BaseException) -> bool:
    """Whether `torch.compile` raised it, as it does in place of any error that it meets while it traces."""
    return type(error).__module__.startswith((COMPILER_PACKAGE, "torch._inductor"))
