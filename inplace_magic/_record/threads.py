"""Takes the mode where torch does not: into worker threads and calls of C++ that no mode sees."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch.compiler import is_dynamo_compiling

from .._compat.torch_private import BUFFER_BROADCASTS, SCRIPT_CALLS, active_modes
from .._util.patching import replaced
from .mode import RecordingMode
from .op_kinds import OpKind
from .stacks import CallStacks, program_thread, this_thread


@contextlib.contextmanager
def into_threads(mode: RecordingMode, stacks: CallStacks) -> Iterator[None]:
    """Give the mode to the threads that the checked code starts, and to the work that it hands to pools."""
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def watched(work: Callable[..., Any]) -> Callable[..., Any]:
        """`work` under the mode. Its stacks go on from the line that is handing it over."""
        started_at = stacks.at(sys._getframe(2))
        checks = program_thread().checks

        def run(*args: Any, **kwargs: Any) -> Any:
            state = this_thread.state
            state.started_at, state.checks = started_at, checks
            try:
                with mode.on_this_thread():
                    return work(*args, **kwargs)
            finally:
                state.started_at, state.checks = None, ()

        return run

    def start_watched(thread: threading.Thread) -> None:
        if mode in active_modes() and "run" not in vars(thread):
            run = watched(thread.run)

            def run_once() -> None:
                del vars(thread)["run"]  # it refers to the thread, which could then not be freed
                run()

            vars(thread)["run"] = run_once
        start(thread)

    def submit_watched(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if mode not in active_modes():
            return submit(pool, work, *args, **kwargs)
        work = watched(work)
        with mode.paused():  # the pool's threads outlive the check, so only the work gets the mode
            return submit(pool, work, *args, **kwargs)

    with replaced((threading.Thread, "start"), start_watched), replaced((ThreadPoolExecutor, "submit"), submit_watched):
        yield


@contextlib.contextmanager
def into_native_calls(mode: RecordingMode) -> Iterator[None]:
    """Send calls of TorchScript, and DistributedDataParallel's broadcast of its buffers, through the mode."""

    def watched(call: Callable[..., Any], op_kind: OpKind) -> Callable[..., Any]:
        def native(*args: Any, **kwargs: Any) -> Any:  # a method of C++ is not hashable, as a key of `op_kinds` must be
            __tracebackhide__ = True
            return call(*args, **kwargs)

        def through_mode(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if is_dynamo_compiling():
                return call(*args, **kwargs)
            return mode.__torch_function__(native, (), args, kwargs)

        native.__name__ = call.__name__
        mode.op_kinds[native] = op_kind
        return through_mode

    with contextlib.ExitStack() as patches:
        for seam in SCRIPT_CALLS:
            patches.enter_context(replaced(seam, watched(getattr(*seam), OpKind.SCRIPT)))
        for seam in BUFFER_BROADCASTS:
            patches.enter_context(replaced(seam, watched(getattr(*seam), OpKind.COMPARE)))
        yield
