"""The steps that an optimizer takes without moving anything: at a learning rate of zero, or after an overflow."""

from __future__ import annotations

from torch import Tensor
from torch.optim import Optimizer

from ..._compat.torch_private import OVERFLOW_FLAG, identity_of, unobserved
from .histories import OptimizerHistory, ParameterHistory
from .norms import as_numbers


def without_learning_rate(optimizer: Optimizer) -> set[int]:
    """The identities of the parameters whose rate is zero. Reading a rate that is a tensor would wait for the GPU."""
    groups = vars(optimizer).get("param_groups", ())
    at_rest = [group for group in groups if type(group.get("lr")) in (int, float) and group["lr"] == 0]
    return {identity_of(parameter) for group in at_rest for parameter in group["params"]}


def note_overflow(history: OptimizerHistory, optimizer: Optimizer) -> None:
    """GradScaler calls a fused step even after an overflow, and leaves it to the kernel to do nothing."""
    flag = vars(optimizer).get(OVERFLOW_FLAG)
    if isinstance(flag, Tensor):
        with unobserved():
            skipped = flag.sum().sign()
            history.skipped = skipped if history.skipped is None else history.skipped + skipped


def discount_skipped_steps(histories: list[ParameterHistory]) -> None:
    optimizers = dict.fromkeys(optimizer for history in histories for optimizer in history.stepped_by)
    counts = {optimizer: optimizer.skipped for optimizer in optimizers if optimizer.skipped is not None}
    for optimizer, skipped in zip(counts, as_numbers(list(counts.values())), strict=True):
        optimizer.skipped = None
        for history in histories:
            if optimizer in history.stepped_by:
                history.updates = max(history.updates - int(skipped), 0)
