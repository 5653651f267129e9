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

from .._compat.torch_private import never_compile
from .._util.ownership import is_our_file
from .._util.patching import replaced
from .anomaly import leading_filter
from .mode import HANDLER, RecordingMode

_HAVE_FAST_PATHS = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)
_REDISPATCH = handle_torch_function.__code__
_OUR_WARNINGS = ("always", None, Warning, re.compile(re.escape(__package__)), 0)


@contextlib.contextmanager
def fast_paths_kept(mode: RecordingMode) -> Iterator[None]:
    """These layers give up their inference kernels under any mode, and then return other numbers."""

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
    """A warning names the frame that called torch, which is now ours. Give it the frame that it would have had."""
    seam = (warnings, "_showwarnmsg")
    show = getattr(*seam)

    def readdress(warning: warnings.WarningMessage) -> None:
        frame = _unchecked_frame(warning) if is_our_file(warning.filename) else None
        if frame is None:
            show(warning)
            return
        registry = frame.f_globals.setdefault("__warningregistry__", {})
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "<string>")
        warnings.warn_explicit(warning.message, warning.category, *place, registry)

    with replaced(seam, readdress), leading_filter(_OUR_WARNINGS):
        yield


def _unchecked_frame(warning: warnings.WarningMessage) -> FrameType | None:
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
        kept: list[TracebackType] = []
        entry = error.__traceback__
        while entry is not None:
            code = entry.tb_frame.f_code
            if code is HANDLER and len(kept) > 2 and kept[-1].tb_frame.f_code is _REDISPATCH:
                del kept[-2:]
            if not is_our_file(code.co_filename):
                kept.append(entry)
            entry = entry.tb_next
        for outer, inner in zip(kept, [*kept[1:], None], strict=False):
            outer.tb_next = inner
        error.__traceback__ = kept[0] if kept else None
        error = error.__cause__ or error.__context__


@functools.cache
def hide_from_compiler() -> None:
    """Between the graphs of a compiled function our hooks run eagerly, and dynamo would try to compile them too."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(__package__.split(".")[0])]
    members = [member for module in modules for member in vars(module).values()]
    members += [method for member in members if isinstance(member, type) for method in vars(member).values()]
    for member in members:
        for attribute in ("fget", "__func__", "__wrapped__"):
            member = getattr(member, attribute, member) if _is_wrapper(member) else member
        if isinstance(member, FunctionType) and is_our_file(member.__code__.co_filename):
            _never_compile_any(member.__code__)


def _is_wrapper(member: object) -> bool:
    cached = type(functools.cache(id))
    return isinstance(member, (property, classmethod, staticmethod, FunctionType, cached))


def _never_compile_any(code: CodeType) -> None:
    never_compile(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _never_compile_any(constant)
