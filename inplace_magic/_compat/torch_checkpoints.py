"""The insides of `torch.utils.checkpoint`. It is known by its file, since `import torch` may not have loaded it."""

from __future__ import annotations

import os
from types import CodeType, FrameType

import torch

from .torch_private import FUNCTION_APPLY

_MODULE = "torch.utils.checkpoint"
_FILE = os.path.join(os.path.dirname(torch.__file__), "utils", "checkpoint.py")


def is_checkpoint_code(code: CodeType) -> bool:
    return code.co_filename == _FILE


def reentrant_arguments(frame: FrameType) -> tuple[object, ...] | None:
    """The inputs of the re-entrant checkpoint whose Function this frame applies; None for any other Function."""
    caller = frame.f_back if frame.f_code is FUNCTION_APPLY else frame
    if caller is None or not is_checkpoint_code(caller.f_code) or not caller.f_locals.get("use_reentrant"):
        return None
    arguments: tuple[object, ...] = caller.f_locals["args"]
    return arguments


def packs_for_forward(hook: object) -> bool:
    """Whether it is the pack hook of a non-reentrant checkpoint's first run."""
    return _is_hook_of("_checkpoint_hook", hook)


def packs_for_recomputation(hook: object) -> bool:
    """Whether it is the pack hook of the run that such a checkpoint repeats during backward."""
    return _is_hook_of("_recomputation_hook", hook)


def _is_hook_of(class_name: str, hook: object) -> bool:
    return getattr(hook, "__module__", None) == _MODULE and getattr(hook, "__qualname__", "").startswith(class_name)
