"""A process group for one process, which opens no socket. Import it only if torch has `distributed`."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import HashStore, _create_work_from_future  # type: ignore[attr-defined]

_BACKEND = "unconnected"
_ProcessGroup: Any = dist.ProcessGroup  # its stubs have overloads that no call from torch uses


def start_unconnected_group() -> None:
    """Make it the default group."""
    dist.Backend.register_backend(_BACKEND, lambda *_: _Group(0, 1), devices=["cpu", "cuda"])
    dist.init_process_group(_BACKEND, store=HashStore(), rank=0, world_size=1)


class _Group(_ProcessGroup):  # type: ignore[misc]
    """Torch calls these by name. Any other collective raises."""

    def getBackendName(self) -> str:
        return _BACKEND

    def allreduce(self, tensors: Any, *options: Any, **named: Any) -> Any:
        return _done(tensors)

    broadcast = reduce = allreduce

    def allgather(self, outputs: Any, tensors: Any, *options: Any, **named: Any) -> Any:
        with torch.no_grad():
            return _done([output.copy_(tensor) for (output,), tensor in zip(outputs, tensors, strict=True)])

    def barrier(self, *options: Any, **named: Any) -> Any:
        return _done([])


def _done(result: list[Tensor]) -> Any:
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(result)
    return _create_work_from_future(future)
