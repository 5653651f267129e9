"""`--steps`: ends the process within an optimizer's step. An exception would run handlers that save the model."""

from __future__ import annotations

import contextlib
import gc
import io
import logging
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._render.terminal import flush
from .faults import INTERRUPTED
from .streams import flush_programs_streams

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_SECONDS_TO_END = 5.0  # for each child process


class StepLimit:
    """From its making, this process ends after so many steps of all its optimizers together."""

    def __init__(self, steps: int, report: Callable[[], int]) -> None:
        """`report` returns the exit status."""
        self._steps_left, self._report = steps, report
        self._process = os.getpid()
        register_optimizer_step_pre_hook(self._count)

    def _count(self, *_: object) -> None:
        if is_dynamo_compiling() or not self._counts(sys._getframe(1)):
            return
        self._steps_left -= 1
        if self._steps_left == 0:  # added only now, so that it runs after the hook that records the step
            register_optimizer_step_post_hook(self._end)

    def _end(self, *_: object) -> None:
        if not is_dynamo_compiling() and self._counts(sys._getframe(1)):
            end_process(self._report)

    def _counts(self, step: FrameType) -> bool:
        """A step within another, as of a wrapped optimizer, does not. Nor does one in a forked child."""
        is_nested = any(frame.f_code is step.f_code for frame, _ in traceback.walk_stack(step.f_back))
        return os.getpid() == self._process and not is_nested


def end_process(report: Callable[[], int]) -> NoReturn:
    """Report and exit. No more of the program's code runs, whatever goes wrong here."""
    status = 1
    try:
        _flush_output()
        status = report()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception:
        traceback.print_exc()
    finally:
        with contextlib.suppress(BaseException):
            end_children()
        os._exit(status)


def end_children() -> None:
    """Such as a DataLoader's workers, which torch expects to be terminated and not killed."""
    children = multiprocessing.active_children()
    for child in children:
        if child.daemon:
            child.terminate()
        else:
            child.kill()
    for child in children:
        child.join(_SECONDS_TO_END)


def _flush_output() -> None:
    """What the program has printed, logged or written to a file that is still open."""
    flush_programs_streams()
    for each in gc.get_objects():
        if issubclass(type(each), logging.Handler):
            flush(each)
    for each in gc.get_objects():
        if issubclass(type(each), _BUFFERED):
            flush(each)
