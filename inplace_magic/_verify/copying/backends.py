"""The switches of `torch.backends`, and the precision of matrix products. They decide which kernels run."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

import torch
import torch.backends.opt_einsum  # torch 2.6 imports it only at the first `einsum`, which a trial may not have run

# Within `torch`: a function that reads a switch, and the one that sets it.
_FUNCTIONS = {
    "get_float32_matmul_precision": "set_float32_matmul_precision",
    "backends.cuda.flash_sdp_enabled": "backends.cuda.enable_flash_sdp",
    "backends.cuda.mem_efficient_sdp_enabled": "backends.cuda.enable_mem_efficient_sdp",
    "backends.cuda.math_sdp_enabled": "backends.cuda.enable_math_sdp",
    "backends.cuda.cudnn_sdp_enabled": "backends.cuda.enable_cudnn_sdp",
    "backends.cuda.fp16_bf16_reduction_math_sdp_allowed": "backends.cuda.allow_fp16_bf16_reduction_math_sdp",
    "backends.cuda.preferred_linalg_library": "backends.cuda.preferred_linalg_library",
    "backends.mha.get_fastpath_enabled": "backends.mha.set_fastpath_enabled",
}
# Setting one may change those below it, so the general ones come first.
_ATTRIBUTES = (
    "backends.cudnn.enabled",
    "backends.cudnn.deterministic",
    "backends.cudnn.allow_tf32",
    "backends.cuda.matmul.allow_tf32",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.mkldnn.enabled",
    "backends.mkldnn.deterministic",
    "backends.opt_einsum.enabled",
    "backends.opt_einsum.strategy",
    "backends.quantized.engine",
    "backends.fp32_precision",
    "backends.cuda.matmul.fp32_precision",
    "backends.cudnn.fp32_precision",
    "backends.cudnn.conv.fp32_precision",
    "backends.cudnn.rnn.fp32_precision",
    "backends.mkldnn.fp32_precision",
    "backends.mkldnn.matmul.fp32_precision",
    "backends.mkldnn.conv.fp32_precision",
    "backends.mkldnn.rnn.fp32_precision",
)


def backend_switches() -> dict[str, Any]:
    """Older releases lack some. Newer ones refuse to read `allow_tf32` once `fp32_precision` is in use."""
    switches = {}
    for name in (*_FUNCTIONS, *_ATTRIBUTES):
        with contextlib.suppress(AttributeError, RuntimeError):
            switches[name] = _in_torch(name)() if name in _FUNCTIONS else _in_torch(name)
    return switches


def restore_backend_switches(switches: dict[str, Any]) -> None:
    """Only those that differ are set, so that the trial does not mix the two ways to choose a precision."""
    for name, value in switches.items():
        if backend_switches().get(name) == value:
            continue
        if name in _FUNCTIONS:
            _in_torch(_FUNCTIONS[name])(value)
        else:
            owner, _, attribute = name.rpartition(".")
            setattr(_in_torch(owner), attribute, value)


def _in_torch(name: str) -> Any:
    return operator.attrgetter(name)(torch)
