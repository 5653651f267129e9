"""Names the line behind PyTorch's "modified by an inplace operation" error.

In a notebook, run `%load_ext inplace_magic` and put `%%autograd_check` on the failing cell. Elsewhere, use `check()`.
"""

from typing import TYPE_CHECKING

from ._context_manager import check
from ._report import Report, last_report

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

__all__ = ["Report", "check", "last_report"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from ._notebook.magics import load

    load(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from ._notebook.magics import unload

    unload(shell)
