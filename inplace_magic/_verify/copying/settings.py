"""The state of a process that no variable holds."""

from __future__ import annotations

import os
import random
import sys
from dataclasses import dataclass
from typing import Any

import torch

from ..._compat.accelerate_private import restore_shared_states, shared_states
from ..._compat.torch_private import MODULE_HOOK_TABLES
from .backends import backend_switches, restore_backend_switches
from .distributed import default_group, has_group_of_one

_AUTOCAST_DEVICES = ("cpu", "cuda", "mps")


@dataclass(frozen=True)
class Surroundings:
    """What a trial needs before it can import or open anything."""

    folder: str
    import_path: list[str]
    arguments: list[str]
    environment: dict[str, str]

    @classmethod
    def now(cls) -> Surroundings:
        return cls(os.getcwd(), list(sys.path), list(sys.argv), dict(os.environ))

    def restore(self) -> None:
        os.chdir(self.folder)
        sys.path[:], sys.argv[:] = self.import_path, self.arguments
        os.environ.clear()
        os.environ.update(self.environment)


@dataclass(frozen=True)
class Switches:
    """The global settings of torch, and of what is built on it."""

    is_grad_enabled: bool
    dtype: torch.dtype
    device: torch.device
    gpu: int | None
    threads: int
    autocasts: dict[str, torch.dtype]
    backends: dict[str, Any]
    has_process_group: bool
    module_hooks: list[dict[int, Any]]
    next_hook_id: int
    recursion_limit: int
    accelerate: dict[str, dict[str, Any]]

    @classmethod
    def now(cls) -> Switches:
        autocasting = filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES)
        return cls(
            is_grad_enabled=torch.is_grad_enabled(),
            dtype=torch.get_default_dtype(),
            device=torch.empty(0).device,  # on torch 2.6, `get_default_device` raises once the default was reset
            gpu=torch.cuda.current_device() if torch.cuda.is_initialized() else None,
            threads=torch.get_num_threads(),
            autocasts={device: torch.get_autocast_dtype(device) for device in autocasting},
            backends=backend_switches(),
            has_process_group=has_group_of_one(),
            module_hooks=[dict(table) for table in MODULE_HOOK_TABLES],
            next_hook_id=torch.utils.hooks.RemovableHandle.next_id,
            recursion_limit=sys.getrecursionlimit(),
            accelerate=shared_states(),
        )

    def restore(self) -> None:
        torch.set_grad_enabled(self.is_grad_enabled)
        torch.set_default_dtype(self.dtype)
        if self.device.type != "cpu":
            torch.set_default_device(self.device)
        if self.gpu is not None:
            torch.cuda.set_device(self.gpu)
        torch.set_num_threads(self.threads)
        for device, dtype in self.autocasts.items():
            torch.autocast(device, dtype, cache_enabled=False).__enter__()
        restore_backend_switches(self.backends)
        if self.has_process_group:
            default_group()
        for table, hooks in zip(MODULE_HOOK_TABLES, self.module_hooks, strict=True):
            table.update(hooks)
        handles = torch.utils.hooks.RemovableHandle
        handles.next_id = max(handles.next_id, self.next_hook_id)  # or a new hook would replace a copied one
        sys.setrecursionlimit(self.recursion_limit)
        restore_shared_states(self.accelerate)


@dataclass(frozen=True)
class RandomState:
    """The global generators of Python, NumPy and torch."""

    python: Any
    numpy: Any
    seed: int
    cpu: torch.Tensor
    cuda: list[torch.Tensor]
    mps: torch.Tensor | None

    @classmethod
    def now(cls) -> RandomState:
        numpy_random = sys.modules.get("numpy.random")
        uses_mps = torch.backends.mps.is_available() and torch.mps.current_allocated_memory() > 0
        return cls(
            python=random.getstate(),
            numpy=numpy_random.get_state() if numpy_random else None,
            seed=torch.initial_seed(),
            cpu=torch.get_rng_state(),
            cuda=torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
            mps=torch.mps.get_rng_state() if uses_mps else None,
        )

    def restore(self) -> None:
        """A generator that was not in use yet gets a seed, so that all trials draw the same numbers."""
        random.setstate(self.python)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(0)
            if self.numpy is not None:
                numpy.random.set_state(self.numpy)
        torch.manual_seed(self.seed)
        torch.set_rng_state(self.cpu)
        torch.cuda.set_rng_state_all(self.cuda)
        if self.mps is not None:
            torch.mps.set_rng_state(self.mps)
