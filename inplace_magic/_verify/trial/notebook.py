"""The names that a notebook gives to every cell."""

from __future__ import annotations

import builtins
import functools
from typing import Any

from ..._render.messages import unverified
from ..copying.stand_ins import unknown
from ..guard.skipped import note_skipped

_MAGICS_THAT_MATTER = ("time", "run", "cd", "pwd", "env", "set_env", "capture")


def add_notebook_names(namespace: dict[str, Any]) -> None:
    """Only for code that IPython has transformed: a script may ask for `get_ipython` to learn where it runs."""
    if "__file__" not in namespace:
        vars(builtins).update(display=lambda *args, **kwargs: None)
        namespace["get_ipython"] = functools.cache(lambda: _Shell(namespace))


class _Shell:
    """Skips `!` lines, and the magics that have no bearing on what the cell computes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def system(self, command: str) -> None:
        note_skipped(command)

    def getoutput(self, command: str) -> object:
        note_skipped(command)
        return unknown(unverified.needs_command(command))

    def run_line_magic(self, name: str, line: str) -> object:
        if name not in _MAGICS_THAT_MATTER:
            return unknown(unverified.needs_magic(name))
        return self._real.run_line_magic(name, line, 2)  # its variables are those of our caller, two frames up

    def run_cell_magic(self, name: str, line: str, body: str) -> object:
        return self._real.run_cell_magic(name, line, body) if name in _MAGICS_THAT_MATTER else None

    @functools.cached_property
    def _real(self) -> Any:
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        ours = self._namespace["get_ipython"]
        config = Config({"HistoryManager": {"enabled": False}})
        shell = InteractiveShell.instance(config=config, user_ns=self._namespace)
        self._namespace["get_ipython"] = ours
        return shell
