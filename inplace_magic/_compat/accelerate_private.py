"""Accelerate's private names. Importing this does not import accelerate."""

from __future__ import annotations

import importlib
import sys
from typing import Any

_STATE_CLASSES = ("PartialState", "AcceleratorState")


def shared_states() -> dict[str, dict[str, Any]]:
    """What making an `Accelerator` has stored in accelerate's classes, where no variable leads."""
    module = sys.modules.get("accelerate.state")
    states = {name: dict(getattr(module, name)._shared_state) for name in _STATE_CLASSES} if module else {}
    return {name: state for name, state in states.items() if state}


def restore_shared_states(states: dict[str, dict[str, Any]]) -> None:
    for name, state in states.items():
        getattr(importlib.import_module("accelerate.state"), name)._shared_state.update(state)
