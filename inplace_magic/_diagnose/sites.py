"""From recorded stacks to source lines. The one place that decides which frames are the user's."""

from __future__ import annotations

import ast
import dis
import itertools
import linecache
import os
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import executing

from .._compat.ipython_private import CELL_MAGIC_CALL, TIMED_FILES, body_of_magic, cell_label
from .._compat.torch_private import MODULE_CALL, SINGLE_OP_FILE, is_call_of_compiled_graph, name_before_compiling
from .._facts import Site
from .._record.reader import (
    Call,
    CallStack,
    Moment,
)
from .._util.ownership import installed_path, is_users, owner_of

_MOST_CALLERS = 6


def user_calls(stack: CallStack) -> list[Call]:
    """Innermost first."""
    return [call for i, call in enumerate(stack.calls) if is_users(call.code) and not _calls_compiled_graph(stack, i)]


def _calls_compiled_graph(stack: CallStack, position: int) -> bool:
    """Dynamo rewrites a function to call its graph, and the line number of that call means nothing."""
    return position > 0 and is_call_of_compiled_graph(stack.calls[position].code, stack.calls[position - 1].code)


def library_call(stack: CallStack) -> Call | None:
    """The innermost line of a library other than torch, if the user's own line leads into one."""
    inner = itertools.takewhile(lambda call: not is_users(call.code), stack.calls)
    return next((call for call in inner if owner_of(call.code.co_filename) == "library"), None)


def is_in_layer(stack: CallStack) -> bool:
    """Whether the op ran inside a module that the user's line called, rather than on that line itself."""
    for call in stack.calls:
        if call.code is MODULE_CALL or is_users(call.code):
            return call.code is MODULE_CALL
    return False


def _visits_are_passes(stack: CallStack) -> bool:
    """Not so where the line calls a helper that loops by itself, as `load_state_dict` does."""
    inner = itertools.takewhile(lambda call: not is_users(call.code), stack.calls)
    return is_in_layer(stack) or all(SINGLE_OP_FILE.search(call.code.co_filename) for call in inner)


def syntax_at(call: Call) -> ast.AST | None:
    """The expression that a call was running, or None where `executing` is not sure."""
    frame: Any = SimpleNamespace(f_code=call.code, f_lasti=call.instruction, f_lineno=call.line, f_globals={})
    node: Any = executing.Source.executing(frame).node
    if node is None and dis.opname[call.code.co_code[call.instruction]].startswith("INPLACE_"):  # Python 3.10
        statements = executing.Source.for_filename(call.code.co_filename).statements_at_line(call.line)
        augmented = [statement for statement in statements if isinstance(statement, ast.AugAssign)]
        node = augmented[0] if len(augmented) == 1 else None
    if isinstance(node, (ast.Subscript, ast.Attribute)) and isinstance(node.ctx, ast.Store):
        parent = getattr(node, "parent", None)
        node = parent if isinstance(parent, (ast.Assign, ast.AugAssign)) else node
    return node  # type: ignore[no-any-return]


def statement_at(call: Call) -> ast.stmt | None:
    node: Any = syntax_at(call)
    if node is None:
        statements = executing.Source.for_filename(call.code.co_filename).statements_at_line(call.line)
        node = next(iter(statements)) if len(statements) == 1 else None
    while node is not None and not isinstance(node, ast.stmt):
        node = node.parent
    return node


class Sources:
    def __init__(self) -> None:
        self._sites: dict[CallStack, Site | None] = {}
        self.filenames: dict[str, str] = {}  # by `Site.where`
        self.labels: dict[str, str] = {}  # each `Site.where` by file name, for a trial, which has no shell to ask

    def at(self, moment: Moment | None) -> Site | None:
        site = self.of(moment.stack) if moment else None
        if site is None or moment is None:
            return None
        if moment.is_script:
            site = replace(site, opaque="TorchScript")
        if moment.visit and moment.stack.visits > 1 and _visits_are_passes(moment.stack):
            site = replace(site, visit=moment.visit, visits=moment.stack.visits)
        return site

    def of(self, stack: CallStack) -> Site | None:
        if stack not in self._sites:
            self._sites[stack] = self._resolve(stack)
        return self._sites[stack]

    def of_call(self, call: Call) -> Site:
        filename, name = call.code.co_filename, name_before_compiling(call.code)
        where = self.labels.get(filename) or where_is(filename)
        self.filenames[where] = filename
        text = linecache.getline(filename, call.line).rstrip()
        function = None if name.startswith(("<module>", "<cell line")) else name
        site = Site(where, call.line, text.strip(), function)
        node: Any = syntax_at(call) if text else None
        if node is None or not node.lineno <= call.line <= node.end_lineno:
            return site
        start = _column(filename, node.lineno, node.col_offset)
        end = _column(filename, node.end_lineno, node.end_col_offset)
        indent = len(text) - len(site.code)
        underline = (
            start - indent if node.lineno == call.line else 0,
            end - indent if node.end_lineno == call.line else len(site.code),
        )
        return replace(site, underline=underline, extent=(node.lineno, start, node.end_lineno, end))

    def _in_timed_cell(self, call: Call, calls: list[Call]) -> Site | None:
        """`%%time` keeps no source for its body, but the call of the magic holds it."""
        if call.code.co_filename not in TIMED_FILES or call.code.co_name != "<module>":
            return None
        cell = self.of_call(next(iter(calls[calls.index(call) + 1 :]), call))
        lines = (body_of_magic(cell.code) or "").split("\n")
        line = call.line + next((blank for blank, text in enumerate(lines) if text.strip()), len(lines))
        return Site(cell.where, cell.line + line, lines[line - 1].strip()) if line <= len(lines) else None

    def _resolve(self, stack: CallStack) -> Site | None:
        calls = user_calls(stack)
        inner = stack.calls[: stack.calls.index(calls[0])] if calls else stack.calls
        library = library_call(stack)
        if not calls:  # the whole program is an installed package
            return library and self.of_call(library)
        compiled = next((call for i, call in enumerate(inner) if _calls_compiled_graph(stack, i)), None)
        # A comprehension is a frame of its own on the same line.
        lines = {(call.code.co_filename, call.line): call for call in reversed(calls)}
        callers = [call for call in calls[1:] if lines[call.code.co_filename, call.line] is call]
        site, *outer = (
            self._in_timed_cell(call, calls) or self.of_call(call) for call in [calls[0], *callers[:_MOST_CALLERS]]
        )
        if site.function and site.function.startswith("<") and len(calls) > 1 and calls[1].line == site.line:
            site = replace(site, function=self.of_call(calls[1]).function)
        return replace(
            site,
            callers=tuple(each for each in outer if each.code and not each.code.startswith(CELL_MAGIC_CALL)),
            in_layer=is_in_layer(stack),
            library=library and self.of_call(library),
            opaque=compiled and f"the compiled {name_before_compiling(compiled.code)}()",
        )


def where_is(filename: str) -> str:
    if label := cell_label(filename):
        return label
    if installed := installed_path(filename):
        return installed
    return filename.removeprefix(os.getcwd() + os.sep)


def _column(filename: str, line: int, byte_offset: int) -> int:
    return len(linecache.getline(filename, line).encode()[:byte_offset].decode(errors="ignore"))
