"""Turns a cell under `%%autograd_check` into an ordinary cell whose first line starts the check.

A true cell magic would have to run the body itself, and lose top-level await, line numbers and the cell's status.
"""

from __future__ import annotations

import re

from IPython.core.inputtransformer2 import classic_prompt, ipython_prompt, leading_indent

_OURS = re.compile(r"%%autograd_check(?:\s+(.*?))?\s*")
_PREAMBLE = re.compile(r"\s*(#.*|%(re)?load_ext\s.*)?")
_TIME = re.compile(r"%%time(\s.*)?\s*")


def rewrite_first_line(lines: list[str]) -> list[str]:
    """An input transformer. IPython may call it more than once for a cell, so it has no side effects."""
    code = [number for number, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")]
    if not code:
        return lines
    first, second = lines[code[0]], lines[code[1]] if len(code) > 1 else ""
    for ours, other in ((first, second), (second, first)):
        if (found := _OURS.fullmatch(ours)) and _TIME.fullmatch(other):
            # `%%time` keeps no source for its body, so it gets to time the true cell magic instead.
            body = "\n" * code[1] + "".join(lines[code[1] + 1 :])
            return [other, f"get_ipython().run_cell_magic('autograd_check', {found[1] or ''!r}, {body!r})\n"]
    found = _OURS.fullmatch(first)
    if found is None or second.startswith("%%"):
        return lines
    start = _starting_call(found[1]) + "\n"
    rest = lines[code[0] + 1 :]
    blank = next((number for number, line in enumerate(rest) if line.strip()), len(rest))
    body_lines = ipython_prompt(classic_prompt(leading_indent(rest[blank:])))
    return [*lines[: code[0]], start, *rest[:blank], *body_lines]


def first_line_as_typed(cell: str, code: str) -> str | None:
    """The line of a cell that was rewritten as `code`; None if `code` is anything else."""
    for line in cell.splitlines():
        found = _OURS.fullmatch(line.strip())
        if found and code.strip() in (_starting_call(found[1]), _call_below_line_1(found[1])):
            return line
    return None


def _starting_call(flags: str | None) -> str:
    arguments = f"cell {flags}" if flags else "cell"
    return f"get_ipython().run_line_magic('autograd_check', {arguments!r})"


def _call_below_line_1(flags: str | None) -> str:
    """What IPython itself makes of the magic further down in a cell."""
    return f"get_ipython().run_line_magic('%autograd_check', {flags or ''!r})"


def only_loads_extensions_first(cell: str) -> bool:
    """Whether no code of a cell but `%load_ext` comes before the magic."""
    first = next((line for line in cell.splitlines() if not _PREAMBLE.fullmatch(line)), "")
    return _OURS.fullmatch(first) is not None
