"""Changes to the text of a document. Whatever they do not touch keeps its formatting and comments."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType

from ..._source.calls import imported_object, name_of_torch
from ..._source.dataflow import reads, sets
from ..._source.documents import Document
from ..._source.fragments import parse
from ..._source.tree import after, before, block_of, document_of, parent, source_of, statement_of
from ..workspace import NoEdit, Workspace

_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.Constant)


@dataclass(frozen=True)
class Splice:
    where: str
    start: int
    end: int
    text: str


def spliced(workspace: Workspace, splices: Iterable[Splice]) -> dict[str, str]:
    """The new text of each document that changes. Insertions at one place keep their order."""
    texts: dict[str, str] = {}
    limits: dict[str, int] = {}
    in_order = sorted(dict.fromkeys(splices), key=lambda splice: (splice.start, splice.end))
    for splice in reversed(in_order):
        text = texts.get(splice.where) or workspace[splice.where].text
        if splice.end > limits.get(splice.where, splice.end):
            raise NoEdit("two parts of the edit overlap")
        if splice.start > len(text):
            text += "\n"
        texts[splice.where] = text[: splice.start] + splice.text + text[splice.end :]
        limits[splice.where] = splice.start
    try:
        for text in texts.values():
            parse(text)
    except SyntaxError:
        raise NoEdit("the edit would not be valid Python") from None
    return texts


def line_origins(document: Document, splices: Iterable[Splice]) -> list[int]:
    """For each line of the spliced document, the line that it was, or was made from.

    A line that is inserted whole goes by its twin if it was moved or copied, and else by the place where it goes.
    """
    origins = list(range(1, len(document.lines) + 1))
    own = [splice for splice in dict.fromkeys(splices) if splice.where == document.where]
    own.sort(key=lambda splice: (splice.start, splice.end))
    for splice in reversed(own):
        first = document.text.count("\n", 0, splice.start)
        removed = document.text.count("\n", splice.start, splice.end)
        inserted = splice.text.split("\n")[:-1]
        if splice.start == document.start_of_line(first + 1):
            origins[first : first + removed] = [_twin(document, line, first + 1) for line in inserted]
        else:
            origins[first + 1 : first + 1 + removed] = [first + 1 + min(n + 1, removed) for n in range(len(inserted))]
    return origins


def _twin(document: Document, line: str, near: int) -> int:
    twins = [number for number, other in enumerate(document.lines, 1) if other.strip() == line.strip()]
    return min(twins, key=lambda number: abs(number - near), default=near)


def replace(node: ast.AST, text: str) -> Splice:
    document = document_of(node)
    return Splice(document.where, *document.span(node), text)


def prefix(node: ast.AST, text: str) -> Splice:
    document = document_of(node)
    start, _ = document.span(node)
    return Splice(document.where, start, start, text)


def bracketed(node: ast.AST) -> str:
    """The node's source, safe to put an operator or a method next to."""
    return source_of(node) if isinstance(node, _ATOMS) else f"({source_of(node)})"


def call_method(node: ast.AST, call: str) -> Splice:
    document = document_of(node)
    start, end = document.span(node)
    is_argument = isinstance(parent(node), ast.Call)
    if document.text[start - 1 : start] + document.text[end : end + 1] == "()" and not is_argument:
        return Splice(document.where, start - 1, end + 1, f"({source_of(node)}).{call}")
    return replace(node, f"{bracketed(node)}.{call}")


def rename_call(call: ast.Call, name: str) -> Splice:
    document = document_of(call)
    _, end = document.span(call.func)
    old = call.func.attr if isinstance(call.func, ast.Attribute) else source_of(call.func)
    return Splice(document.where, end - len(old), end, name)


def add_argument(call: ast.Call, text: str) -> Splice:
    document = document_of(call)
    end = document.span(call)[1] - 1
    given = [*call.args, *call.keywords]
    if not given:
        return Splice(document.where, end, end, text)
    end = max(document.span(argument)[1] for argument in given)
    if closing := re.match(r"(\s*\))+", document.text[end : document.span(call)[1] - 1]):  # of a bracketed argument
        end += closing.end()
    return Splice(document.where, end, end, f", {text}")


def drop_argument(call: ast.Call, argument: ast.AST) -> Splice:
    document = document_of(call)
    start, end = document.span(argument)
    comma_before = re.search(r",[ \t]*$", document.text[:start])
    comma_after = re.match(r"\s*,\s*", document.text[end:])
    if comma_before and document.text[start - 1] != "\n":
        return Splice(document.where, comma_before.start(), end, "")
    return Splice(document.where, start, end + (comma_after.end() if comma_after else 0), "")


def _own_lines(statement: ast.stmt) -> tuple[int, int, str]:
    """The first and last line of a statement that shares them with no other, and its indentation."""
    document = document_of(statement)
    start, end = document.span(statement)
    last = statement.end_lineno or statement.lineno
    indent = document.text[document.start_of_line(statement.lineno) : start]
    rest = document.text[end : document.start_of_line(last + 1)]
    if indent.strip() or rest.partition("#")[0].strip() or getattr(statement, "decorator_list", None):
        raise NoEdit("the statement shares its line with another statement")
    return statement.lineno, last, indent


def _with_comments(statement: ast.stmt) -> tuple[int, int, str]:
    first, last, indent = _own_lines(statement)
    while first > 1 and document_of(statement).lines[first - 2].startswith(indent + "#"):
        first -= 1
    return first, last, indent


def lines_of(statement: ast.stmt, with_comments: bool = False) -> list[str]:
    """The lines of a statement, without its indentation."""
    first, last, indent = _with_comments(statement) if with_comments else _own_lines(statement)
    strings = (node for node in ast.walk(statement) if isinstance(node, (ast.Constant, ast.JoinedStr)))
    if any(node.lineno != node.end_lineno for node in strings):
        raise NoEdit("moving the statement would change a string in it")
    return [line.removeprefix(indent) for line in document_of(statement).lines[first - 1 : last]]


def _lines(statement: ast.stmt, first: int, last: int, lines: Iterable[str]) -> Splice:
    """Replaces whole lines with others, indented as the statement's block is."""
    document = document_of(statement)
    opening = block_of(statement)[0]
    indent = document.text[document.start_of_line(opening.lineno) : document.span(opening)[0]]
    if indent.strip():
        raise NoEdit("the block stands on the line of its `if` or its loop")
    text = "".join(f"{indent}{line}\n" if line else "\n" for line in lines)
    return Splice(document.where, document.start_of_line(first), document.start_of_line(last + 1), text)


def insert_before(statement: ast.stmt, lines: Iterable[str]) -> Splice:
    if any(other.end_lineno == statement.lineno for other in before(statement)[-1:]):
        raise NoEdit("the statement shares its line with another statement")
    first = _with_comments(statement)[0] if not _is_followed_on_line(statement) else statement.lineno
    return _lines(statement, first, first - 1, lines)


def insert_after(statement: ast.stmt, lines: Iterable[str]) -> Splice:
    if _is_followed_on_line(statement):
        raise NoEdit("the statement shares its line with another statement")
    last = statement.end_lineno or statement.lineno
    return _lines(statement, last + 1, last, lines)


def _is_followed_on_line(statement: ast.stmt) -> bool:
    return any(other.lineno == statement.end_lineno for other in after(statement)[:1])


def remove(statement: ast.stmt) -> Splice:
    """Remove a statement, together with the comments above it."""
    first, last, _ = _with_comments(statement)
    return _lines(statement, first, last, ["pass"] if len(block_of(statement)) == 1 else [])


def replace_lines(statement: ast.stmt, lines: Iterable[str]) -> Splice:
    first, last, _ = _own_lines(statement)
    return _lines(statement, first, last, lines)


def move_after(statement: ast.stmt, place: ast.stmt) -> list[Splice]:
    return [remove(statement), insert_after(place, lines_of(statement, with_comments=True))]


def wrap(statements: list[ast.stmt], head: str) -> Splice:
    """Put neighbouring statements in a block, indented as the document's other blocks are."""
    document = document_of(statements[0])
    first, _, indent = _own_lines(statements[0])
    _, last, _ = _own_lines(statements[-1])
    for statement in statements:
        lines_of(statement)  # it refuses if indenting would change a string
    step = indentation_step(document)
    body = [step + line.removeprefix(indent) if line.strip() else "" for line in document.lines[first - 1 : last]]
    return _lines(statements[0], first, last, [head, *body])


def indentation_step(document: Document) -> str:
    """What the document indents a block by."""
    indents: list[str] = re.findall(r":[ \t]*\n([ \t]+)\S", document.text)
    return min(indents, key=len, default="    ")


def unused_name(wanted: str, node: ast.AST) -> str:
    tree = document_of(node).tree
    taken = reads(tree) | sets(tree)
    while wanted in taken:
        wanted += "_"
    return wanted


def call_instead(call: ast.Call, module: ModuleType, name: str) -> list[Splice]:
    """Make a call of an imported function call this function of one of torch's modules."""
    if isinstance(call.func, ast.Attribute) and hasattr(imported_object(call.func.value), name):
        return [rename_call(call, name)]
    torch_name = name_of_torch(call)
    path = f"{torch_name or 'torch'}{module.__name__.removeprefix('torch')}.{name}"
    importing = [] if torch_name else [insert_before(statement_of(call), ["import torch"])]
    return [*importing, replace(call.func, path)]
