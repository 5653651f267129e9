"""Runs the checked code from its saved state, unseen, and leaves no trace of that."""

from __future__ import annotations

import contextlib
import io
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..._compat.ipython_private import running_shell
from ..._compat.torch_private import GLOBAL_HOOKS, RUN_BACKWARD, without_torch_function
from ..._diagnose.live_graph import LiveGraph, leaf_of
from ..._facts import Clues, Diagnosis
from ..._options import Options
from ..._record.log import LOG
from ..._record.memory import is_leaf
from ..._record.numpy_aliases import ALIASES
from ..._record.patching import replaced
from ..._record.stacks import next_tick
from ..._run import Run
from ..edits.candidate import Switch
from ..source.documents import Document, Workspace
from .learning import Learned
from .program import Program, functions_edited, switch_off
from .reachable import Unrepeatable
from .stand_ins import StandIns
from .state import State


class _Enough(BaseException):
    """Ends a long loop once it has shown enough."""


@dataclass(frozen=True)
class Attempt:
    diagnosis: Diagnosis
    clues: Clues  # of its first finding
    learned: Learned
    error: str | None  # what ended it
    error_line: tuple[str, int] | None  # the innermost that its traceback has in an edited document


class Bench:
    """Make it just before the checked code runs for real."""

    def __init__(self, program: Program, nan: bool) -> None:
        self.program, self._nan = program, nan
        self._modes = _torch_modes()
        self._before = State.behind([program.namespace, program.local_variables, *GLOBAL_HOOKS])
        self._stand_ins = StandIns(self._before.objects)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        after, modes = State(self._before.objects), _torch_modes()
        tensors = [each for each in after.objects if issubclass(type(each), torch.Tensor)]
        with without_torch_function():
            leaves = [tensor for tensor in tensors if is_leaf(tensor) and not tensor.requires_grad]
        try:
            yield
        finally:
            with _uninterrupted(), without_torch_function():
                for tensor in leaves:  # one inside a named tuple has no stand-in, and may have joined a trial's graph
                    if not is_leaf(tensor):
                        with contextlib.suppress(RuntimeError):
                            tensor.detach_()
                after.restore()
                modes()

    def run(
        self, own: str, original: Workspace, edited: Workspace, switches: list[Switch], backwards: int, copying: bool
    ) -> Attempt:
        """Run the document `own` for at most that many backward calls. With `copying`, as the reference."""
        code = self.program.compile(original[own], edited[own])
        self._before.restore(self._stand_ins.fresh())
        self._modes()
        scope, learned = self.program.scope(), Learned()
        for switch in switches:
            switch_off(switch, scope, self._before.objects)
        with contextlib.ExitStack() as stage:
            for document in edited.edited.values():
                stage.enter_context(functions_edited(original[document.where], document))
            for part in (
                _hidden(),
                LOG.set_aside(),
                ALIASES.set_aside(),
                self._limited(backwards, learned),
                learned.watching(),
            ):
                stage.enter_context(part)
            run = Run(Options(nan=self._nan, keep_going=copying), outermost=sys._getframe())
            documents = (
                original[own],
                *edited.edited.values(),
            )  # the shell's history, which labels cells, is wound back
            run.sources.stand_ins.update({document.filename: document.where for document in documents})
            try:
                exec(code, scope)
            except (Exception, SystemExit, _Enough) as error:
                learned.is_whole = not isinstance(error, _Enough)
                is_failure = isinstance(error, Exception) or (isinstance(error, SystemExit) and error.code)
                attempt = _conclude(run, error if is_failure else None, learned, list(edited.edited.values()))
            except BaseException:
                run.finish(None)
                raise
            else:
                attempt = _conclude(run, None, learned, [])
        if run.faults.first:
            raise Unrepeatable(f"inplace_magic failed in a trial run ({run.faults.first})")
        learned.note_end(scope)
        return attempt

    def _limited(self, backwards: int, learned: Learned) -> contextlib.AbstractContextManager[None]:
        run_backward, started, calls = getattr(*RUN_BACKWARD), next_tick(), iter(range(backwards))

        def limited(
            outputs: Any, gradients: Any, retains_graph: bool, creates: bool, inputs: Any, *args: Any, **kwargs: Any
        ) -> Any:
            if next(calls, None) is None:
                raise _Enough
            graph = LiveGraph(outputs, inputs)
            learned.note_backward(graph)
            older = (n for n in graph.running if graph.tick(n) < started and leaf_of(graph.nodes[n]) is None)
            if self._stand_ins.has_old_graph and not retains_graph and next(older, None) is not None:
                raise Unrepeatable("its backward frees a graph that was built before the check")
            return run_backward(outputs, gradients, retains_graph, creates, inputs, *args, **kwargs)

        return replaced(RUN_BACKWARD, limited)


def _conclude(run: Run, error: BaseException | None, learned: Learned, edited: list[Document]) -> Attempt:
    diagnosis, files = run.finish(error), {document.filename: document.where for document in edited}
    frames = traceback.walk_tb(error.__traceback__) if error else ()
    lines = [(files[frame.f_code.co_filename], line) for frame, line in frames if frame.f_code.co_filename in files]
    graph = diagnosis.findings[0].graph if diagnosis.findings else None
    clues = run.clues(None if graph is None else diagnosis.graphs[graph])
    return Attempt(diagnosis, clues, learned, type(error).__name__ if error else None, lines[-1] if lines else None)


def _torch_modes() -> Callable[[], None]:
    gradients, anomaly = torch.is_grad_enabled(), (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())

    def restore() -> None:
        torch.set_grad_enabled(gradients)
        torch.set_anomaly_enabled(*anomaly)

    return restore


@contextlib.contextmanager
def _hidden() -> Iterator[None]:
    with contextlib.ExitStack() as hiding:
        if running_shell():
            from IPython.utils.capture import capture_output

            hiding.enter_context(capture_output())
        hiding.enter_context(contextlib.redirect_stdout(io.StringIO()))
        hiding.enter_context(contextlib.redirect_stderr(io.StringIO()))
        hiding.enter_context(warnings.catch_warnings(record=True))
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            figures = set(pyplot.get_fignums())
            hiding.callback(lambda: [pyplot.close(number) for number in set(pyplot.get_fignums()) - figures])
        yield


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second interrupt must not leave the state half restored."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
