"""IPython's private names, and the differences between its releases. Importing this does not import IPython."""

from __future__ import annotations

import linecache
import sys
from types import CodeType
from typing import Any, TypeAlias

Shell: TypeAlias = Any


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


def running_cell_result(shell: Shell) -> Any:
    return shell.displayhook.exec_result


def cell_label(filename: str) -> str | None:
    """ "Cell In[3]" for the made-up file name of a cell."""
    shell = running_shell()
    if shell is None:
        return None
    if hasattr(shell.compile, "format_code_name"):
        name = shell.compile.format_code_name(filename)
        return name and " ".join(name)
    if filename not in getattr(linecache, "_ipython_cache", ()):
        return None
    source, inputs = "".join(linecache.getlines(filename)).strip(), shell.history_manager.input_hist_parsed
    numbers = [number for number, text in enumerate(inputs) if text.strip() == source]
    return f"Cell In[{numbers[-1]}]" if numbers else "Cell"
