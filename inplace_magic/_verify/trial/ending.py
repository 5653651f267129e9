"""Ends a trial from anywhere in it. No exception would do, since a bare `except:` swallows them all."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NoReturn

from ..obstacles import Refused
from ..protocol import Ending

_enders: dict[int, Callable[[Ending], NoReturn]] = {}  # by process


def end_trials_with(ender: Callable[[Ending], NoReturn]) -> None:
    _enders[os.getpid()] = ender


def end_trial(ending: Ending) -> NoReturn:
    ender = _enders.get(os.getpid())
    if ender is None:  # a DataLoader worker, which hands its errors to the trial
        raise Refused(ending.reason)
    ender(ending)
