"""`check()`, the way in that needs no IPython."""

from __future__ import annotations

import functools
import sys
import traceback
from types import TracebackType
from typing import TYPE_CHECKING

from ._options import Options
from ._report import Report

if TYPE_CHECKING:
    from ._session.session import Session


def check(
    *,
    nan: bool = False,
    strict: bool = False,
    keep_going: bool = False,
    verify: bool = False,
    allow_unsealed: bool = False,
    text: bool = False,
) -> Check:
    """Check the code in a `with` block. Findings are printed; the full report is `.report` afterwards.

    The keywords are the flags of `%%autograd_check`; see docs/options.md.
    """
    return Check(
        Options(nan=nan, strict=strict, keep_going=keep_going, verify=verify, allow_unsealed=allow_unsealed, text=text)
    )


class Check:
    """The context manager that `check()` returns."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._session: Session | None = None
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        if self._report is None:
            raise RuntimeError("there is no report until the `with check()` block has ended")
        return self._report

    def __enter__(self) -> Check:
        from ._session.session import Audience, Session
        from ._util.ownership import is_users  # torch is imported only now, so that reports load without it
        from ._verify.program import Program

        if self._session is not None:
            raise RuntimeError("this check is already running; call check() again for a nested one")
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        outermost = next((frame for frame in frames if is_users(frame.f_code)), None)
        program = functools.partial(Program.of_block, outermost or sys._getframe(1))
        self._session = Session(self._options, Audience(is_quiet=True), program, outermost)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        __tracebackhide__ = True
        session, self._session = self._session, None
        assert session is not None
        to_raise = session.finish(error)
        self._report = session.report
        if to_raise:
            raise to_raise
