"""Copies a process group of one process, and DistributedDataParallel on it. A trial's group has no connections."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ..guard.patches import trusted
from .reduction import Reduction, in_two_steps


def has_group_of_one() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() == 1


def default_group() -> object:
    """In a trial."""
    if not dist.is_initialized():
        from ..._compat.torch_group import start_unconnected_group

        with trusted():  # it joins nothing
            start_unconnected_group()
    return dist.group.WORLD


def reduce_group(group: object) -> Reduction:
    """With one process, every group is like the default one."""
    if not has_group_of_one():
        raise TypeError("it is a link to other processes")
    return default_group, ()


def reduce_wrapper(wrapper: Any) -> Reduction | None:
    """Its own pickling methods build the reducer anew, which lives in C++."""
    if not has_group_of_one():
        return None
    state = DistributedDataParallel.__getstate__(wrapper)
    return in_two_steps(object.__new__, (type(wrapper),), _fill_wrapper, state)


def _fill_wrapper(wrapper: Any, state: dict[str, Any]) -> None:
    default_group()
    DistributedDataParallel.__setstate__(wrapper, state)
