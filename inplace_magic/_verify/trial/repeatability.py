"""Makes two trials of the same computation give the same numbers, also on a GPU."""

from __future__ import annotations

import os

import torch
from torch import Tensor

from ..._compat.torch_private import DROPOUT, DROPOUT_IN_PLACE

_ENVIRONMENT = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # cuBLAS is deterministic only with this
    "TORCHDYNAMO_DISABLE": "1",  # compiling needs other programs, and would differ from one edit to the next
    # With these, libraries do without a screen or the network.
    "MPLBACKEND": "agg",
    "HF_HUB_OFFLINE": "1",
    "WANDB_MODE": "disabled",
}


def make_repeatable() -> None:
    os.environ.update(_ENVIRONMENT)
    torch.set_deterministic_debug_mode("warn")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.benchmark = False
    setattr(*DROPOUT_IN_PLACE, _dropout_in_place)


def _dropout_in_place(tensor: Tensor, p: float, is_training: bool) -> Tensor:
    """With the mask that the out-of-place form draws. On CUDA, torch's own two forms draw different ones."""
    if not (is_training and p):
        return tensor
    return tensor.mul_(getattr(*DROPOUT)(torch.ones_like(tensor), p, True))
