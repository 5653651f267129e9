"""Tells the edits that live objects can take from those to code that has had its effect, such as a constructor's."""

from __future__ import annotations

import ast
import functools
from collections.abc import Container, Sequence

from ..._compat.ipython_private import running_shell
from ..._facts import Cell, Edit
from ..._source.documents import Document
from ..._source.fragments import parse
from ..._source.tree import FUNCTIONS


def edited_text(document: Document, edits: Sequence[Edit]) -> str:
    """The Python that a document holds once it is edited. The edits to a cell are to its text as typed."""
    shell = running_shell()
    if document.typed is None or shell is None:
        return Cell(document.where, document.text).edited(tuple(edits))
    return str(shell.transform_cell(Cell(document.where, document.typed).edited(tuple(edits))))


def spent_changes(old: str, new: str, runs_again: Container[str], ignores_flags: bool) -> list[ast.stmt]:
    """The top-level statements of `new` that differ from `old` outside the functions that will run again.

    With `ignores_flags`, a layer's `inplace=True` makes no difference.
    """

    def outline(statement: ast.stmt) -> str:
        return ast.dump(_Outliner(runs_again, ignores_flags).visit(parse(ast.unparse(statement))))

    before, after = _statements(old), _statements(new)
    replaced = {outline(statement) for text, statement in before.items() if text not in after}
    changed = [statement for text, statement in after.items() if text not in before]
    spent = [statement for statement in changed if outline(statement) not in replaced]
    if len(replaced) > len(changed):  # a statement is gone
        return [*spent, *(statement for text, statement in before.items() if text not in after)]
    return spent


@functools.lru_cache(maxsize=8)
def _statements(text: str) -> dict[tuple[str, ...], ast.stmt]:
    """The top-level statements, by their lines and their column."""
    lines = text.split("\n")
    return {
        (str(statement.col_offset), *lines[statement.lineno - 1 : statement.end_lineno]): statement
        for statement in parse(text).body
    }


class _Outliner(ast.NodeTransformer):
    """Leaves out what a live object can be given."""

    def __init__(self, runs_again: Container[str], ignores_flags: bool) -> None:
        self._runs_again = runs_again
        self._ignores_flags = ignores_flags

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, FUNCTIONS) and node.name in self._runs_again:
            node.body = []
        elif isinstance(node, ast.Lambda) and "<lambda>" in self._runs_again:
            node.body = ast.Constant(None)
        elif isinstance(node, ast.Call) and self._ignores_flags:
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "inplace"]
            node.args = [each for each in node.args if not isinstance(getattr(each, "value", None), bool)]
        return self.generic_visit(node)
