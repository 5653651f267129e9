"""`%autograd_check last`: explains the shell's last error. Nothing is run again."""

from __future__ import annotations

import sys
from typing import NamedTuple

from IPython.core.error import UsageError
from IPython.display import display

from .._compat.ipython_private import Shell, error_of_last_traceback
from .._diagnose.errors.wrapped_errors import where_raised
from .._diagnose.graph.torch_messages import is_autograd_error
from .._options import Options
from .._report import Report, remember
from .._session.session import Audience, Session
from .._util.tracebacks import causes_of
from .._verify.program import Program

_POINTER = "inplace_magic: `%autograd_check last` explains the last error. Nothing is run again."
_TYPOS = (UsageError, SyntaxError)


class _Checked(NamedTuple):
    """An error that a check has explained. It goes by its id, since it would keep its frames' tensors alive."""

    error: int
    report: Report


class LastError:
    """The error of the last cell that failed, apart from one that was mistyped."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell
        self._checked: _Checked | None = None

    def note_check(self, report: Report, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, _TYPOS):
            self._checked = _Checked(id(error), report)

    def cell_ended(self) -> None:
        if self._checked and self._checked.error != id(_last_error(self._shell)):
            self._checked = None  # a later error could get its id

    def point_to_it(self) -> None:
        if _is_explicable(_last_error(self._shell)):
            print(_POINTER)

    def explain(self, options: Options) -> None:
        """Having nothing to explain is no `UsageError`, which would take the last error's place for `%debug`."""
        error = _last_error(self._shell)
        if error is None:
            print("autograd_check: no cell has failed yet, so there is no error to explain.")
        elif not _is_explicable(error):
            print(
                f"autograd_check: the last error, {type(error).__name__}, is not an error about gradients. "
                "For an earlier error, put `%%autograd_check` on the first line of its cell, and run that cell again."
            )
        elif self._checked and self._checked.error == id(error):
            _show_again(self._checked.report, options)  # it may know more than the traceback now does
        else:
            self._explain_from_traceback(error, options)

    def _explain_from_traceback(self, error: BaseException, options: Options) -> None:
        program = Program(self._shell.user_ns, source="", find_file=lambda: None)
        session = Session(options, Audience(in_notebook=True, is_quiet=True, is_automatic=True), lambda: program)
        session.recording.examine_unchecked(error)
        session.finish(error)
        if session.diagnosis.findings or where_raised(error):
            self.note_check(session.report, error)  # before torch 2.10, an overwritten save can be read only once
        else:
            print(
                "autograd_check: the details of the last error are gone. "
                "Put `%%autograd_check` on the first line of the cell that failed, and run that cell again."
            )


def _last_error(shell: Shell) -> BaseException | None:
    error: BaseException | None = getattr(sys, "last_value", None)
    if isinstance(error, _TYPOS):
        return error_of_last_traceback(shell) or error
    return error


def _is_explicable(error: BaseException | None) -> bool:
    return any(map(is_autograd_error, causes_of(error))) or where_raised(error) is not None


def _show_again(report: Report, options: Options) -> None:
    remember(report)
    bundle = {"text/plain": str(report)}
    if not options.text:
        bundle["text/html"] = report.to_html()
    display(bundle, raw=True)
