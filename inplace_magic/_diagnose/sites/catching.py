"""Tells an error that fails a test from one that the program swallows."""

from __future__ import annotations

import re

from ..._record.reader import CallStack
from ..._source.compiled_code import Call
from ..._source.control_flow import may_be_caught
from ..._source.running_code import statements_on_line
from ..._util.ownership import is_users

_TEST_RUNNER = re.compile(r"[/\\](_pytest[/\\]|unittest[/\\]case\.py$)")


def reaches_a_test_runner(stack: CallStack) -> bool:
    """Whether an error at this place gets to pytest or unittest, with no handler of the user's on the way."""
    for call in stack.calls:
        if _TEST_RUNNER.search(call.code.co_filename):
            return True
        if is_users(call.code) and _may_catch(call):
            return False
    return False


def _may_catch(call: Call) -> bool:
    statements = statements_on_line(call)
    return not statements or any(map(may_be_caught, statements))  # with no statements, its source is unknown
