"""Parses and compiles text that we have made or edited. These trees are new each time, so a caller may change them."""

from __future__ import annotations

import ast
from types import CodeType
from typing import Any

from .documents import Document
from .tree import DEFINITIONS


def parse(text: str, filename: str = "<unknown>") -> ast.Module:
    """A tree whose nodes know no parent and no document. Raises `SyntaxError`, or `ValueError` for a null byte."""
    return ast.parse(text, filename)


def compiled(code: str | list[ast.stmt], filename: str, flags: int = 0) -> CodeType:
    """The code of a module with this text or these statements. As in a cell, it may `await` at its top level."""
    module = code if isinstance(code, str) else ast.fix_missing_locations(ast.Module(code, []))
    result: CodeType = compile(module, filename, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return result


def new_statement(text: str, place: ast.AST, body: list[ast.stmt] | None = None) -> Any:
    """A statement that counts as standing at `place`. With a `body`, the text is its header, such as `class Net`."""
    statement: Any = parse(text if body is None else f"{text}: pass").body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    if body is not None:
        statement.body = body
    return statement


def loop_of_one_pass(body: list[ast.stmt], place: ast.AST) -> ast.For:
    """A loop that runs the statements once, so that a `break` or `continue` among them is valid. It binds no name."""
    loop: ast.For = new_statement("for () in [()]", place, body)
    return loop


def without_layout(text: str) -> str:
    """A form that is equal for texts that differ only in their layout and comments."""
    return ast.dump(parse(text))


def definitions_in(document: Document) -> dict[str, str]:
    """Each top-level function and class by its name, in a form that layout and comments do not change."""
    return {each.name: ast.dump(each) for each in document.tree.body if isinstance(each, DEFINITIONS)}
