"""`%%autograd_check`, `%autograd_check`, `%autograd_fix` and `%autograd_explore`."""

from __future__ import annotations

import argparse
from typing import NoReturn

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand
from IPython.display import display

from .._compat.ipython_private import Shell, running_cell_text
from .._options import Options
from .._report import last_report
from .cells import Cells
from .fixing.magic import apply_fix
from .rewrite import only_loads_extensions_first, rewrite_first_line


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().strip()}")


def _parse(words: list[str]) -> Options:
    parser = _Parser(prog="%%autograd_check", add_help=False, allow_abbrev=False)
    Options.add_flags(parser)
    return Options.from_flags(parser.parse_args(words))


@magics_class
class AutogradMagics(Magics):
    def __init__(self, shell: Shell) -> None:
        super().__init__(shell)
        self.cells = Cells(shell)

    @no_var_expand
    @line_cell_magic
    def autograd_check(self, line: str, cell: str | None = None) -> object:
        """Find the line that overwrote a tensor which backward needs, or that cut the graph.

        %%autograd_check [options]     check this cell
        %autograd_check on [options]   check every cell, and speak only when something is wrong
        %autograd_check off
        %autograd_check last [--text]  explain the error that an unchecked cell just raised, with no rerun

        --nan          stop at the first op whose gradient is NaN, and name its forward line
        --strict       raise an error when backward uses overwritten values that torch does not notice
        --keep-going   let backward use the values that its forward saved, to list every bug in one run
        --verify       run the cell again with each fix, on a copy, and compare its gradients with the true ones
        --allow-unsealed
                       let --verify run where the system cannot keep its trials from changing your files
        --text         show the report as text, without the HTML
        """
        __tracebackhide__ = True
        words = line.partition("#")[0].split()
        if cell is not None:
            return self.cells.run_checked(_parse(words), cell)
        match words:
            case ["cell", *flags]:  # what `rewrite_first_line` makes of the cell magic
                self.cells.check_this_cell(_parse(flags))
            case ["on", *flags]:
                self.cells.check_every_cell(_parse(flags))
            case ["off"]:
                self.cells.check_every_cell(None)
            case ["last"] | ["last", "--text"]:
                self.cells.last_error.explain(_parse(words[1:]))
            case _:
                raise UsageError(
                    "use `%autograd_check on`, `%autograd_check off` or `%autograd_check last`; "
                    "to check one cell, start it with `%%autograd_check`, with two percent signs"
                )
        return None

    # IPython reads a cell magic below line 1 as a line magic of this name.
    @no_var_expand
    @line_magic("%autograd_check")  # type: ignore[arg-type]
    def below_line_1(self, line: str) -> None:
        """`%%autograd_check` in the cell that loads the extension."""
        if not only_loads_extensions_first(running_cell_text(self.shell)):
            raise UsageError(
                "`%%autograd_check` must be the first line of its cell, or come straight after `%load_ext`. "
                "Move `%%autograd_check` to the top, or move the lines above it to a cell of their own"
            )
        self.cells.check_this_cell(_parse(line.partition("#")[0].split()))

    @no_var_expand
    @line_magic
    def autograd_fix(self, line: str) -> None:
        """Apply a fix of the last report to the objects that exist already, so that a model keeps its weights.

        %autograd_fix      the best fix; for several problems, one for each
        %autograd_fix N    the fix that the report gives this number
        """
        number = line.partition("#")[0].strip()
        if number and not (number.isdecimal() and len(number) < 10):
            raise UsageError("use `%autograd_fix`, or `%autograd_fix 2` for the report's second fix")
        apply_fix(self.shell, int(number) if number else None)

    @no_var_expand
    @line_magic
    def autograd_explore(self, line: str) -> None:
        """Open a panel that unfolds and filters the graph of the last report."""
        if line.partition("#")[0].strip():
            raise UsageError("%autograd_explore takes no arguments")
        report = last_report()
        if report is None:
            raise UsageError("there is no report yet: run a cell under `%%autograd_check` first")
        display(report.widget())


def cells_of(shell: Shell) -> Cells:
    cells: Cells = shell.magics_manager.registry[AutogradMagics.__name__].cells
    return cells


def load(shell: Shell) -> None:
    if AutogradMagics.__name__ in shell.magics_manager.registry:  # the command loads it before a notebook does
        return
    magics = AutogradMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_cleanup.append(rewrite_first_line)
    for event, callback in magics.cells.events():
        shell.events.register(event, callback)
    magics.cells.last_error.point_to_it()


def unload(shell: Shell) -> None:
    magics = shell.magics_manager.registry.pop(AutogradMagics.__name__, None)
    if magics is None:
        return
    magics.cells.close()
    shell.input_transformers_cleanup.remove(rewrite_first_line)
    for event, callback in magics.cells.events():
        shell.events.unregister(event, callback)
    for kind, names in magics.magics.items():
        for name in names:
            del shell.magics_manager.magics[kind][name]
