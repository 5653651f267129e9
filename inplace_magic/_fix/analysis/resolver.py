"""Joins the paths that the run recorded to the expressions in the source."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from ..._facts import Frame, Reference
from ..._source.dataflow import read_in
from ..._source.tree import FUNCTIONS, document_of, kept_on_node, local_names, scope_of
from ..._util.paths import root_name
from ..workspace import Workspace

_INDEX = re.compile(r"\[[^\[\]]*\]")


def without_indices(path: str) -> str:
    """ "self.layers[]" for "self.layers[i + 1]"."""
    while (shorter := _INDEX.sub("\0", path)) != path:
        path = shorter
    return path.replace("\0", "[]")


class Resolver:
    def __init__(self, workspace: Workspace, indices: Iterable[tuple[Frame, str, str]]) -> None:
        self._workspace, self._indices = workspace, list(indices)
        self._cell_files = {workspace.filenames[where] for where in workspace.cells}

    def is_visible(self, frame: Frame, name: str, node: ast.AST) -> bool:
        """Whether the name, written at this node, is that frame's variable."""
        filename, scope = document_of(node).filename, scope_of(node)
        if frame.line is not None:
            line = self._workspace.present_lines.get((frame.filename, frame.line), frame.line)
            return frame.filename == filename and _function_at(document_of(node).tree, line) is scope
        shares_globals = frame.filename == filename or {frame.filename, filename} <= self._cell_files
        return shares_globals and name not in local_names(scope)

    def visible(self, references: Iterable[Reference], node: ast.AST) -> list[Reference]:
        return [each for each in references if self.is_visible(each.frame, root_name(each.path), node)]

    def matching(self, expression: ast.AST, references: Iterable[Reference]) -> list[Reference]:
        """Those that the expression may be. An index is not compared, since it changes from pass to pass."""
        text = without_indices(_text_of(expression))
        return self.visible((each for each in references if without_indices(each.path) == text), expression)

    def denotes(self, expression: ast.AST, references: Iterable[Reference]) -> bool:
        """Whether the expression was one of these at the failing backward, with its indices as they were then."""
        text = _text_of(expression)
        for frame, name, value in self._indices:
            if f"[{name}]" in text and self.is_visible(frame, name, expression):
                text = text.replace(f"[{name}]", f"[{value}]")
        return bool(self.visible((each for each in references if each.path == text), expression))

    def spelling(self, references: Iterable[Reference], node: ast.AST) -> str | None:
        """The best way to write the object at this node: through a variable that the code there uses already."""
        used = read_in(scope_of(node))
        paths = [each.path for each in self.visible(references, node)]
        return min(paths, key=lambda path: (root_name(path) not in used, len(path), path), default=None)


def _function_at(tree: ast.Module, line: int) -> ast.AST | None:
    """The innermost function whose body has the line."""
    return _functions_by_line(tree).get(line)


@kept_on_node
def _functions_by_line(tree: ast.AST) -> dict[int, ast.AST]:
    by_line: dict[int, ast.AST] = {}
    for node in ast.walk(tree):  # outer ones first
        if isinstance(node, FUNCTIONS):
            by_line.update(dict.fromkeys(range(node.body[0].lineno, (node.end_lineno or 0) + 1), node))
    return by_line


@kept_on_node
def _text_of(expression: ast.AST) -> str:
    return ast.unparse(expression)
