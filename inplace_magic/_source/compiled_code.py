"""Finds the text that running code was compiled from. Its file may have been edited since, or reloaded in part."""

from __future__ import annotations

import dis
import functools
import warnings
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

from .._compat.ipython_private import RELOADED_CLASS
from .._compat.torch_private import code_before_compiling, is_rewritten_by_compiler
from .texts import Version, versions_of

# Which of these the compiler emits depends on the layout of the text, and on the imports around a function.
_LAYOUT_OPS = ("NOP", "EXTENDED_ARG", "PUSH_NULL", "JUMP", "NOT_TAKEN")
_NAMING_OPS = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_PYTEST_PREFIX = "@py"  # of the names that pytest adds as it rewrites an `assert`


class Call(NamedTuple):
    """What one frame of a stack was running."""

    code: CodeType
    instruction: int
    line: int


class Origin(NamedTuple):
    """Where a call stands in a text."""

    version: Version | None  # None where no known text has its code
    call: Call  # as that text has it
    is_outdated: bool = False  # the file no longer has its code


@dataclass(frozen=True)
class Code:
    """A code object as a key for caches. Its own hash takes time in proportion to its length."""

    compiled: CodeType

    def __hash__(self) -> int:
        return id(self.compiled)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and other.compiled is self.compiled


class _Step(NamedTuple):
    """One thing that code does, and where."""

    action: str
    instruction: int
    line: int


def origin_of(call: Call) -> Origin:
    """A call in the latest text that has its code."""
    versions = versions_of(call.code.co_filename)
    current = versions[0]
    if len(versions) == 1 and not current.may_be_edited:
        return Origin(current, call)
    for version in versions:
        if there := _call_in(version, call):
            return Origin(version, there, is_outdated=version is not current)
    if len(versions) == 1 and _is_rewritten_from(current, Code(call.code)):
        return Origin(current, call)
    return Origin(None, call, is_outdated=True)


def _call_in(version: Version, call: Call) -> Call | None:
    counterparts = _counterparts(version, Code(call.code))
    if counterparts is None:
        return None
    return counterparts.get(call.instruction, call)


@functools.lru_cache(maxsize=1024)
def _counterparts(version: Version, code: Code) -> dict[int, Call] | None:
    """The call in a text for each instruction of some code. Empty if nothing has moved; None if it is not there."""
    running, namesakes = code.compiled, _namesakes(version, code.compiled)
    if any(other == running and list(other.co_lines()) == list(running.co_lines()) for other in namesakes):
        return {}
    steps = _steps(running)
    actions = [step.action for step in steps]
    twins = [other for other in namesakes if actions_of(other) == actions]
    if len(twins) != 1:
        return None
    (twin,) = twins
    pairs = zip(steps, _steps(twin), strict=True)
    return {ours.instruction: Call(twin, theirs.instruction, theirs.line) for ours, theirs in pairs}


@functools.lru_cache(maxsize=1024)
def _is_rewritten_from(version: Version, code: Code) -> bool:
    """Whether pytest or torch's compiler made this code of a function that still begins on the same line."""
    running = code.compiled
    has_asserts = any(name.startswith(_PYTEST_PREFIX) for name in (*running.co_names, *running.co_varnames))
    if is_rewritten_by_compiler(running):
        running = code_before_compiling(running)
    elif not has_asserts:
        return False
    originals = _compiled(version).get(running.co_name, [])
    return any(original.co_firstlineno == running.co_firstlineno for original in originals)


def _namesakes(version: Version, code: CodeType) -> list[CodeType]:
    """The code in a text that has the same name, and the same class as far as that is known."""
    same_name = _compiled(version).get(code.co_name, [])
    full_name = getattr(code, "co_qualname", None)  # from Python 3.11
    if full_name is None or full_name.startswith(RELOADED_CLASS):
        return same_name
    return [other for other in same_name if getattr(other, "co_qualname", None) == full_name]


@functools.lru_cache(maxsize=64)
def _compiled(version: Version) -> dict[str, list[CodeType]]:
    """All the code in a text, by name."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them as it loaded the file
            codes = [compile(version.text, version.filename, "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return {}
    by_name: dict[str, list[CodeType]] = {}
    for code in codes:  # it grows as we go
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        by_name.setdefault(code.co_name, []).append(code)
    return by_name


def actions_of(code: CodeType) -> list[str]:
    """What code does. It is equal for two that differ only in their layout."""
    return [step.action for step in _steps(code)]


def _steps(code: CodeType) -> list[_Step]:
    """What code does, in a form that comments, blank lines and line breaks do not change."""
    lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
    steps = []
    for instruction in dis.get_instructions(code):
        line = lines.get(instruction.offset) or 0
        steps += [_Step(action, instruction.offset, line) for action in _actions(instruction)]
    return steps


def _actions(instruction: dis.Instruction) -> list[str]:
    name, argument = instruction.opname, instruction.argval
    if name.startswith(_LAYOUT_OPS):
        return []
    if instruction.opcode in _NAMING_OPS:  # one instruction may handle two variables of one line
        return list(argument) if isinstance(argument, tuple) else [argument]
    if isinstance(argument, CodeType):
        return [argument.co_name]
    if isinstance(argument, frozenset):
        return [repr(sorted(map(repr, argument)))]
    if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
        return [name]
    return [f"{name} {instruction.argrepr}"]
