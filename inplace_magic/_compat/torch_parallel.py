"""The insides of DistributedDataParallel."""

from __future__ import annotations

from types import CodeType

from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from .torch_private import identity_of, unobserved

DDP_FORWARD: CodeType = DistributedDataParallel.forward.__code__


def reduced_parameters(wrapper: DistributedDataParallel) -> list[Tensor]:
    """The parameters whose gradients it waits for, at the indices that its errors give.

    Those are the ones that required a gradient when it was built, which only its reducer still knows.
    """
    with unobserved():
        buckets = wrapper.reducer._get_zeros_like_grad_buckets()
    reduced = {identity_of(parameter) for bucket in buckets for parameter in bucket.parameters()}
    return [parameter for parameter in parameters_when_built(wrapper) if identity_of(parameter) in reduced]


def parameters_when_built(wrapper: DistributedDataParallel) -> list[Tensor]:
    """The model's parameters at that time, frozen or not. A layer may have been replaced since."""
    return list(wrapper._module_parameters)


def is_built(wrapper: DistributedDataParallel) -> bool:
    """False where its constructor has raised."""
    return "reducer" in vars(wrapper)


def is_mid_step(wrapper: DistributedDataParallel) -> bool:
    """Whether it has had some gradients of a step, and is waiting for the others."""
    try:
        wrapper.reducer._check_reducer_finalized()
    except RuntimeError:
        return True
    return False
