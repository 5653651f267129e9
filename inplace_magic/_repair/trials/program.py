"""The checked code, as something that can be run again with edits."""

from __future__ import annotations

import ast
import contextlib
import gc
import linecache
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch.nn import Module

from ..edits.candidate import Switch
from ..source.differences import line_origins
from ..source.documents import Document
from ..source.syntax import FUNCTIONS, calls_in, contains, source_of
from .reachable import Unrepeatable


@dataclass(frozen=True)
class Program:
    namespace: dict[str, Any]
    find_file: Callable[[], str | None]  # a cell gets its file name only once it runs
    block_line: int | None = None  # of the `with check()` statement, where only its block is checked
    local_variables: dict[str, Any] | None = None  # of the function around that block

    @classmethod
    def of_block(cls, frame: FrameType) -> Program:
        filename = frame.f_code.co_filename
        variables = None if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        return cls(frame.f_globals, lambda: filename, frame.f_lineno, variables)

    def scope(self) -> dict[str, Any]:
        return self.namespace if self.local_variables is None else {**self.namespace, **self.local_variables}

    def compile(self, original: Document, edited: Document) -> CodeType:
        try:
            tree = ast.Module(self._statements(original, edited), [])
            return compile(tree, edited.filename, "exec", dont_inherit=True)
        except SyntaxError as error:
            raise Unrepeatable(f"the code cannot run on its own ({error.msg})") from None

    def reruns(self, own: Document, document: Document, line: int) -> bool:
        """Whether a run of the checked code can see an edit to this line."""
        statements = self._statements(own, own) if document.where == own.where else []
        functions = [node for node in ast.walk(document.tree) if isinstance(node, FUNCTIONS)]
        if self.block_line and statements:
            block = self._block(own, self.block_line)
            functions = [function for function in functions if not contains(function, block)]
        elif statements:
            return True
        return any(node.lineno <= line <= (node.end_lineno or 0) for node in (*statements, *functions))

    def _statements(self, original: Document, edited: Document) -> list[ast.stmt]:
        if self.block_line is None:
            return [statement for statement in edited.tree.body if not _starts_the_check(statement)]
        lines = [line for line, origin in line_origins(original, edited).items() if origin == self.block_line]
        block = self._block(edited, lines[-1] if lines else 0)
        ours = [n for n, item in enumerate(block.items) if "verify" in source_of(item.context_expr)] or [0]
        inner = block.items[ours[0] + 1 :]
        return [ast.copy_location(ast.With(inner, block.body), block)] if inner else block.body

    def _block(self, document: Document, line: int) -> ast.With:
        for node in ast.walk(document.tree):
            if isinstance(node, ast.With) and node.lineno <= line < max(node.body[0].lineno, node.lineno + 1):
                return node
        raise Unrepeatable("the `with check()` block was not found in the source")


def _starts_the_check(statement: ast.stmt) -> bool:
    is_magic = isinstance(statement, ast.Expr) and calls_in([statement], "run_line_magic")
    return bool(is_magic) and "autograd_check" in source_of(statement)


@contextlib.contextmanager
def functions_edited(original: Document, edited: Document) -> Iterator[None]:
    """Gives the functions that exist already their edited code, and lets source lookups find its text."""
    old, new = _functions(original), _functions(edited)
    replacements = {(code.co_name, code.co_firstlineno): new.get(key) for key, code in old.items()}
    functions = [each for each in gc.get_objects() if type(each) is FunctionType]
    swapped = []
    linecache.cache[edited.filename] = (0, None, [f"{line}\n" for line in edited.lines], edited.filename)
    try:
        for function in functions:
            code = function.__code__
            if code.co_filename == original.filename:
                replacement = replacements.get((code.co_name, code.co_firstlineno))
                if replacement and replacement.co_freevars == code.co_freevars:
                    swapped.append((function, code))
                    function.__code__ = replacement
        yield
    finally:
        linecache.cache.pop(edited.filename, None)
        for function, code in swapped:
            function.__code__ = code


def _functions(document: Document) -> dict[tuple[str, int], CodeType]:
    """By name, and by position among those of that name."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    codes = [compile(document.text, document.filename, "exec", flags, dont_inherit=True)]
    for code in codes:  # it grows as we go
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    seen: Counter[str] = Counter()
    found = {}
    for code in sorted(codes, key=lambda code: code.co_firstlineno):
        seen[code.co_name] += 1
        found[code.co_name, seen[code.co_name]] = code
    return found


def switch_off(switch: Switch, scope: dict[str, Any], objects: list[Any]) -> None:
    """Restoring the state undoes this."""
    if switch.owner_type is None:
        starts = [(scope.get(switch.holder[0]), switch.holder[1:])]
    else:
        owners = [each for each in objects if switch.owner_type in (kind.__name__ for kind in type(each).__mro__)]
        starts = [(owner, switch.holder) for owner in owners]
    for holder, path in starts:
        for name in path:
            holder = getattr(holder, name, None)
        for name, layer in holder.named_modules() if isinstance(holder, Module) else ():
            if type(layer).__name__ == switch.layer_type and switch.covers(name.split(".")):
                vars(layer)["inplace"] = False
