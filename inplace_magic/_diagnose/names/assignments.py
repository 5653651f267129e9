"""Finds the line that made a tensor, where no node of the graph tells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FrameType

from torch import Tensor

from ..._compat.ipython_private import cell_files
from ..._facts import Site
from ..._record.reader import CallStack
from ..._source.assignments import assignment_in_class, assignment_reaching, value_given
from ..._source.documents import Document
from ..._source.texts import current_version
from ..._source.tree import SyntaxNode
from ..._util.ownership import is_users
from ..sites.scopes import locals_of
from ..sites.sites import Sources
from ..sites.user_lines import lines_of
from .names import Names
from .write_facts import frames_of


def line_that_made(
    tensor: Tensor, names: Names, stack: CallStack, sources: Sources, frames: Sequence[FrameType] = ()
) -> Site | None:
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
                return sources.of_syntax(value_given(name, statement) or statement)
    made = assignment_to_attribute(tensor, names, stack)
    return sources.of_syntax(made) if made else None


def assignment_to_attribute(target: object, names: Names, stack: CallStack) -> SyntaxNode | None:
    """The expression that a class gives to the attribute which holds an object, or else the whole assignment."""
    for owner, suffix in names.holders_of(target):
        class_names = [kind.__name__ for kind in type(owner).__mro__]
        if statement := assignment_in_class(suffix.removeprefix("."), class_names, documents_around(stack)):
            return value_given(f"self{suffix}", statement) or statement
    return None


def documents_around(stack: CallStack) -> list[Document]:
    """The user's files and cells in a stack, and then the other cells, the latest first."""
    running = [current_version(call.code.co_filename).document for call in stack.calls if is_users(call.code)]
    return list(dict.fromkeys([*running, *_cells()]))


def _cells() -> Iterator[Document]:
    return (current_version(filename).document for filename in cell_files().values())
