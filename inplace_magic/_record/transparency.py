"""Hides the side effects of recording: a checked run must look and compute like an unchecked one."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function

from .._compat.python_private import SHOW_WARNING
from .._compat.torch_private import never_compile
from .._util.ownership import is_our_file
from .._util.patching import replaced
from .._util.tracebacks import entries_of
from .anomaly import leading_filter
from .mode import HANDLER, RecordingMode

_HAVE_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_REDISPATCH = handle_torch_function.__code__
_WRAPPERS = (property, classmethod, staticmethod, FunctionType, type(functools.cache(id)))
# An entry of `warnings.filters` that lets a warning from our frames through, to be filtered at its true address.
_OUR_WARNINGS = ("always", None, Warning, re.compile(re.escape(__package__)), 0)


@contextlib.contextmanager
def fast_paths_kept(mode: RecordingMode) -> Iterator[None]:
    """Pause the mode in attention layers during inference. Under any mode they return other numbers."""

    def call(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if is_dynamo_compiling() or layer.training or _is_learning(layer):
            return nn.Module.__call__(layer, *args, **kwargs)
        with mode.paused():
            return nn.Module.__call__(layer, *args, **kwargs)

    with contextlib.ExitStack() as patches:
        for layer_type in _HAVE_FAST_PATHS:
            patches.enter_context(replaced((layer_type, "__call__"), call))
        yield


def _is_learning(layer: nn.Module) -> bool:
    return torch.is_grad_enabled() and any(parameter.requires_grad for parameter in layer.parameters())


@contextlib.contextmanager
def warnings_readdressed() -> Iterator[None]:
    """Give a warning the frame that it would have had. It names the one that called torch, which is now ours."""
    show = getattr(*SHOW_WARNING)

    def readdress(warning: warnings.WarningMessage) -> None:
        frame = _unchecked_frame(warning) if is_our_file(warning.filename) else None
        if frame is None:
            show(warning)
            return
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        warnings.warn_explicit(
            warning.message,
            warning.category,
            filename=frame.f_code.co_filename,
            lineno=frame.f_lineno,
            module=frame.f_globals.get("__name__", "<string>"),
            registry=registry,
        )

    with replaced(SHOW_WARNING, readdress), leading_filter(_OUR_WARNINGS):
        yield


def _unchecked_frame(warning: warnings.WarningMessage) -> FrameType | None:
    """The frame that a warning would name if ours were not on the stack."""
    frame: FrameType | None = sys._getframe(2)
    while frame and (frame.f_code.co_filename, frame.f_lineno) != (warning.filename, warning.lineno):
        frame = frame.f_back
    while frame and is_our_file(frame.f_code.co_filename):
        frame = frame.f_back
    if frame and frame.f_code is _REDISPATCH:  # below it is the function's first call, the one that found the mode
        frame = frame.f_back and frame.f_back.f_back
    return frame


def remove_our_frames(error: BaseException | None) -> None:
    """Make a traceback, and those chained to it, what it would be unchecked."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.__traceback__ = _linked(_unchecked_entries(error))
        error = error.__cause__ or error.__context__


def _unchecked_entries(error: BaseException) -> list[TracebackType]:
    """The entries of a traceback without ours, and without the two by which a function of torch's reached the mode."""
    kept: list[TracebackType] = []
    for entry in entries_of(error):
        code = entry.tb_frame.f_code
        if code is HANDLER and len(kept) > 2 and kept[-1].tb_frame.f_code is _REDISPATCH:
            del kept[-2:]
        if not is_our_file(code.co_filename):
            kept.append(entry)
    return kept


def _linked(entries: list[TracebackType]) -> TracebackType | None:
    """A traceback of just these entries."""
    inner = None
    for entry in reversed(entries):
        entry.tb_next = inner
        inner = entry
    return inner


@functools.cache
def hide_from_compiler() -> None:
    """Keep dynamo from compiling our hooks, which run eagerly between the graphs of a compiled function."""
    for member in _our_members():
        function = _unwrapped(member)
        if isinstance(function, FunctionType) and is_our_file(function.__code__.co_filename):
            _never_compile_any(function.__code__)


def _our_members() -> list[object]:
    """All that our loaded modules hold, and all that the classes among that hold."""
    package = __package__.split(".")[0]
    members: list[object] = []
    for name, module in list(sys.modules.items()):
        if name.startswith(package):
            members += vars(module).values()
    for member in members[:]:
        if isinstance(member, type):
            members += vars(member).values()
    return members


def _unwrapped(member: object) -> object:
    """The function inside a property, a class method or a decorator; anything else as it is."""
    for attribute in ("fget", "__func__", "__wrapped__"):
        if isinstance(member, _WRAPPERS):
            member = getattr(member, attribute, member)
    return member


def _never_compile_any(code: CodeType) -> None:
    """Hide a function, and those defined within it."""
    never_compile(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _never_compile_any(constant)
