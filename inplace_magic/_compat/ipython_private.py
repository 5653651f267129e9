"""IPython's private names, and the differences between its releases. Importing this does not import IPython."""

from __future__ import annotations

import ast
import functools
import hashlib
import linecache
import re
import sys
import traceback
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

Shell: TypeAlias = Any

CELL_MAGIC_CALL = "get_ipython().run_cell_magic("
TIMED_FILES = ("<timed exec>", "<timed eval>")
# `%autoreload` compiles an edited method by itself, within a class of this name.
RELOADED_CLASS = "__autoreload_class__"


class _FixedCell(NamedTuple):
    """The text that `%autograd_fix` has given a cell's functions, though the cell has not run again."""

    label: str
    typed: str


_fixed_cells: weakref.WeakKeyDictionary[Shell, dict[str, _FixedCell]] = weakref.WeakKeyDictionary()  # by file name


def body_of_magic(code: str) -> str | None:
    """The body of a cell magic, given the line that IPython made of the cell."""
    if not code.startswith(CELL_MAGIC_CALL):
        return None
    try:
        return str(ast.literal_eval(f"({code.removeprefix(CELL_MAGIC_CALL)}")[2])
    except (ValueError, SyntaxError):  # the user wrote the call, with variables in it
        return None


def running_shell() -> Shell | None:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def statement_runner(shell: Shell) -> CodeType:
    """The code of the frame just outside each statement of a cell."""
    code: CodeType = type(shell).run_code.__code__
    return code


def cell_runner() -> CodeType:
    """The code of the frame that lasts as long as a cell runs."""
    from IPython.core.interactiveshell import InteractiveShell

    return InteractiveShell.run_cell_async.__code__


def error_of_last_traceback(shell: Shell) -> BaseException | None:
    """The error of the last cell that got a traceback. IPython keeps that cell's frames for the debugger."""
    trace = getattr(shell.InteractiveTB, "tb", None)
    if trace is None or trace.tb_frame.f_code is not statement_runner(shell):
        return None
    return getattr(trace.tb_frame.f_locals.get("result"), "error_in_exec", None)


def running_cell_result(shell: Shell) -> Any:
    return shell.displayhook.exec_result


def running_cell_text(shell: Shell) -> str:
    """The running cell as it was typed; empty for a silent one."""
    return str(getattr(getattr(running_cell_result(shell), "info", None), "raw_cell", ""))


def running_cell_texts() -> list[str]:
    """The cells that this thread is running, innermost first. They are known already during `pre_run_cell`."""
    runner = cell_runner()
    return [frame.f_locals["raw_cell"] for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is runner]


def typed_cells(shell: Shell) -> list[str]:
    """The cells that have run, oldest first."""
    cells: list[str] = shell.history_manager.input_hist_raw
    return cells


def is_namespace_of(shell: Shell, scope: dict[str, object]) -> bool:
    """Whether some variables are the shell's own, or a copy of them."""
    return scope.get("_ih") is shell.history_manager.input_hist_parsed


def cell_label(filename: str) -> str | None:
    """ "Cell In[3]" for the made-up file name of a cell."""
    shell = running_shell()
    if shell is None:
        return None
    if fixed := _fixed_cells.get(shell, {}).get(filename):
        return fixed.label
    if captured := _captured_label(shell, filename):
        return captured
    if hasattr(shell.compile, "format_code_name"):
        name = shell.compile.format_code_name(filename)
        return name and " ".join(name)
    if filename not in getattr(linecache, "_ipython_cache", ()):
        return None
    source, inputs = "".join(linecache.getlines(filename)).strip(), shell.history_manager.input_hist_parsed
    numbers = [number for number, text in enumerate(inputs) if text.strip() == source]
    return f"Cell In[{numbers[-1]}]" if numbers else "Cell"


def _captured_label(shell: Shell, filename: str) -> str | None:
    """`%%capture` runs its body as a cell of its own, to which IPython gives the number of the next one."""
    for number, raw in reversed(list(enumerate(shell.history_manager.input_hist_raw))):
        if raw.startswith("%%capture"):
            body = _captured_body(shell.transform_cell, raw)
            is_a_cell_too = body in map(str.strip, shell.history_manager.input_hist_parsed)
            if body and body == "".join(linecache.getlines(filename)).strip() and not is_a_cell_too:
                return f"Cell In[{number}] below %%capture"
    return None


@functools.lru_cache(maxsize=256)
def _captured_body(transform: Callable[[str], str], raw: str) -> str:
    return transform(raw.partition("\n")[2]).strip()


def cell_files() -> dict[str, str]:
    """The file name of every cell that has run, by its label, the latest first."""
    return dict(labelled_files())


def labelled_files() -> list[tuple[str, str]]:
    """The label and the file name of every run of a cell.

    A label can come twice. Code that a front end runs silently has the number of the next cell. On IPython 7, all runs
    of one text have the number of the last.
    """
    names = {*linecache.cache, *getattr(linecache, "_ipython_cache", ())} if running_shell() else ()
    files = [(label, name) for name in sorted(names) if (label := cell_label(name))] + list(fixed_cell_files().items())
    return sorted(files, key=lambda entry: -int(re.sub(r"\D", "", entry[0]) or 0))


def fixed_cell_files() -> dict[str, str]:
    """The file name of each cell's latest fixed text, by the cell's label."""
    shell = running_shell()
    return {cell.label: filename for filename, cell in _fixed_cells.get(shell, {}).items()} if shell else {}


def file_for_fixed_cell(label: str, typed: str) -> str:
    digest = hashlib.sha256(typed.encode(errors="replace")).hexdigest()
    return f"<{label}, fixed {digest[:8]}>"


def register_fixed_cell(shell: Shell, label: str, typed: str) -> None:
    """Let tracebacks and later reports find a cell's fixed text, under the cell's own label."""
    filename, text = file_for_fixed_cell(label, typed), shell.transform_cell(typed)
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    _fixed_cells.setdefault(shell, {})[filename] = _FixedCell(label, typed)


def file_of_cell(shell: Shell, typed: str) -> str | None:
    parsed = shell.transform_cell(typed).strip()
    return next((name for _, name in labelled_files() if "".join(linecache.getlines(name)).strip() == parsed), None)


def typed_source(parsed: str) -> str | None:
    """A cell as the user typed it, given the Python that IPython made of it."""
    shell = running_shell()
    if shell is None:
        return None
    history, words = shell.history_manager, parsed.split()
    pairs = list(zip(history.input_hist_parsed, history.input_hist_raw, strict=False))
    fixed = [(shell.transform_cell(cell.typed), cell.typed) for cell in _fixed_cells.get(shell, {}).values()]
    typed = (raw for text, raw in reversed([*fixed, *pairs]) if text.split() == words)
    return next((str(raw).replace("\r\n", "\n") for raw in typed), None)
