"""Finds the line that made a tensor, where no node of the graph tells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

from torch import Tensor

from ..._compat.ipython_private import cell_files
from ..._record.reader import CallStack
from ..._source.assignments import assignment_in_class, assignment_reaching, value_given
from ..._source.documents import Document
from ..._source.texts import current_version
from ..._source.tree import SyntaxNode
from ..._util.ownership import is_users
from ..sites.scopes import locals_of
from ..sites.user_lines import lines_of
from .names import Names
from .write_facts import frames_of


class Assignment(NamedTuple):
    name: str  # the tensor's, on that line
    syntax: SyntaxNode  # the expression that it is given, or else the whole statement


def assignment_of(
    tensor: Tensor, names: Names, stack: CallStack, frames: Sequence[FrameType] = ()
) -> Assignment | None:
    """The assignment of a tensor to its variable or attribute, read from the source.

    Give the `frames` of the stack where it is no longer running.
    """
    frames = frames or frames_of(stack)
    for line in lines_of(stack, tick=0):
        frame = next((each for each in frames if each.f_code is line.call.code), None)
        if frame is None or line.statement is None:
            continue
        variables = {**frame.f_globals, **locals_of(frame)} if line.is_top_level else locals_of(frame)
        cells = [each for each in _cells() if each.filename != frame.f_code.co_filename]
        for name in (name for name, value in variables.items() if value is tensor):
            if statement := assignment_reaching(name, line.statement, cells):
                return Assignment(name, value_given(name, statement) or statement)
    return assignment_to_attribute(tensor, names, stack)


def assignment_to_attribute(target: object, names: Names, stack: CallStack) -> Assignment | None:
    """The assignment in a class to the attribute which holds an object."""
    for owner, suffix in names.holders_of(target):
        class_names = [kind.__name__ for kind in type(owner).__mro__]
        if statement := assignment_in_class(suffix.removeprefix("."), class_names, documents_around(stack)):
            name = f"self{suffix}"
            return Assignment(name, value_given(name, statement) or statement)
    return None


def documents_around(stack: CallStack) -> list[Document]:
    """The user's files and cells in a stack, and then the other cells, the latest first."""
    running = [current_version(call.code.co_filename).document for call in stack.calls if is_users(call.code)]
    return list(dict.fromkeys([*running, *_cells()]))


def _cells() -> Iterator[Document]:
    return (current_version(filename).document for filename in cell_files().values())
