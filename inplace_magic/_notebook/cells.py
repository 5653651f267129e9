"""Runs checks that last until their cell ends."""

from __future__ import annotations

import ast
import contextlib
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from .._compat.ipython_private import (
    Shell,
    cell_runner,
    file_of_cell,
    running_cell_result,
    running_cell_text,
    statement_runner,
)
from .._facts import Diagnosis
from .._options import Options
from .._report import Report
from .._session.session import Audience, Session
from .._util.patching import replaced
from .._verify.program import Program
from .last_error import LastError
from .shell_lines import program_started_by
from .tracebacks import tidied


@dataclass
class _CellCheck:
    session: Session
    cell: FrameType | None
    is_automatic: bool
    patches: contextlib.ExitStack


class Cells:
    """The checks that are open in one shell, and whether every cell gets one."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._open: list[_CellCheck] = []
        self._every_cell: Options | None = None
        self._until_cell_ends = contextlib.ExitStack()
        self.last_error = LastError(shell)
        self.on_report: Callable[[Report], None] | None = None  # for the command, which reports on all cells
        self.on_preview: Callable[[Diagnosis], None] | None = None  # the same, before the trials

    def events(self) -> list[tuple[str, Callable[..., None]]]:
        return [("pre_run_cell", self._cell_starts), ("post_execute", self._cell_ended)]

    def check_this_cell(self, options: Options, is_automatic: bool = False, info: Any = None) -> None:
        cell = next(iter(_running_cells()), None)
        if self._open and self._open[-1].is_automatic and self._open[-1].cell is cell:
            self._close(self._open.pop(), None)  # the cell's own options take over
        shell, patches = self._shell, contextlib.ExitStack()
        typed = info.raw_cell if info else running_cell_text(shell)
        audience = Audience(
            in_notebook=True,
            is_quiet=is_automatic,
            is_automatic=is_automatic,
            other_process=program_started_by(typed),
            on_preview=self.on_preview,
        )

        def program() -> Program:
            return Program(shell.user_ns, shell.transform_cell(typed), lambda: file_of_cell(shell, typed))

        session = Session(options, audience, program, runner=statement_runner(shell))
        check = _CellCheck(session, cell, is_automatic, patches)
        self._open.append(check)
        show_traceback = shell.showtraceback

        def show_after_report(*args: Any, **kwargs: Any) -> None:
            error = sys.exc_info()[1]
            session.recording.examine(error)
            try:
                if self._is_ending(check, caller=sys._getframe(1)):
                    self._close(self._open.pop(), error)
                elif error:
                    session.recording.note_uncaught(error)
            finally:
                with tidied(shell, typed):
                    show_traceback(*args, **kwargs)

        patches.enter_context(replaced((self._shell, "showtraceback"), show_after_report))
        patches.enter_context(tidied(shell, typed))  # Colab formats an ImportError before it calls `showtraceback`

    def check_every_cell(self, options: Options | None) -> None:
        self._every_cell = options
        if self._open and self._open[-1].is_automatic:
            self._close(self._open.pop(), None)
        if options and not self._open and _running_cells():
            self.check_this_cell(options, is_automatic=True)

    def close(self) -> None:
        self._every_cell = None
        self._until_cell_ends.close()
        while self._open:
            self._close(self._open.pop(), None)

    def run_checked(self, options: Options, body: str) -> object:
        """Run a body that could not be made an ordinary cell, and return its last expression's value."""
        __tracebackhide__ = True
        shell = self._shell
        statements, last = _compile(shell, body)
        program = Program(shell.user_ns, shell.transform_cell(body), lambda: statements.co_filename)
        audience = Audience(in_notebook=True, on_preview=self.on_preview)
        session = Session(options, audience, lambda: program, outermost=sys._getframe())
        try:
            exec(statements, shell.user_global_ns, shell.user_ns)
            value = last and eval(last, shell.user_global_ns, shell.user_ns)
        except BaseException as error:
            self._finish(session, error)
            if _running_cells():
                self._until_cell_ends.enter_context(tidied(shell, typed=""))
            raise
        if to_raise := self._finish(session, None):
            raise to_raise
        return None if body.rstrip().endswith(";") else value

    def _is_ending(self, check: _CellCheck, caller: FrameType) -> bool:
        """Whether the error that `caller` shows ends the check's cell. `%run` shows one, and lets the cell go on."""
        is_innermost = bool(self._open) and self._open[-1] is check and _running_cells()[:1] == [check.cell]
        return is_innermost and caller.f_code is statement_runner(self._shell)

    def _cell_starts(self, info: object) -> None:
        if self._every_cell and not self._open:
            self.check_this_cell(self._every_cell, is_automatic=True, info=info)

    def _cell_ended(self) -> None:
        """Also called after an interrupt, and for each cell that runs within a cell."""
        self._until_cell_ends.close()
        result = self._shell.last_execution_result
        while self._open and self._open[-1].cell not in _running_cells():
            error = result and (result.error_before_exec or result.error_in_exec)
            to_raise = self._close(self._open.pop(), error)
            if to_raise and not error:
                result.error_in_exec, self._shell.last_execution_succeeded = to_raise, False
                self._shell.showtraceback((type(to_raise), to_raise, None), exception_only=True)
        self.last_error.cell_ended()

    def _close(self, check: _CellCheck, error: BaseException | None) -> BaseException | None:
        check.patches.close()
        return self._finish(check.session, error)

    def _finish(self, session: Session, error: BaseException | None) -> BaseException | None:
        to_raise = session.finish(error)
        self.last_error.note_check(session.report, error)
        if self.on_report:
            self.on_report(session.report)
        return to_raise


def _running_cells() -> list[FrameType]:
    runner = cell_runner()
    return [frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is runner]


def _compile(shell: Shell, body: str) -> tuple[Any, Any]:
    # The magic is line 1, and IPython drops the blank lines after it.
    blank = len(body[: len(body) - len(body.lstrip())].split("\n"))
    source = "\n" * blank + shell.transform_cell(body)
    number = getattr(running_cell_result(shell), "execution_count", None) or shell.execution_count
    filename = shell.compile.cache(source, number, raw_code=source)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=filename))
    last = tree.body.pop().value if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    return shell.compile(tree, filename, "exec"), last and shell.compile(ast.Expression(last), filename, "eval")
