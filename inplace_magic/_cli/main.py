"""Reads the command line."""

from __future__ import annotations

import argparse
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from .._options import Options
from .faults import USAGE_FAULT, UsageFault
from .outputs import Outputs
from .patch_files import read_patch
from .request import Request
from .streams import say

_USAGE = """%(prog)s [options] script.py [args ...]
       %(prog)s [options] -m module [args ...]
       %(prog)s [options] notebook.ipynb"""


def main() -> int:
    parser = _parser()
    flags = parser.parse_args()
    is_module = flags.module is not None
    target, *arguments = (flags.module + flags.program if is_module else flags.program) or [None]
    if target == "--" and arguments:
        target, *arguments = arguments
    if target is None:
        parser.error("name a script, a module or a notebook to check")
    is_notebook = not is_module and target.lower().endswith(".ipynb")
    if is_notebook and parser.parse_args(arguments, flags).program:  # so options may also follow it
        parser.error("a notebook takes no arguments")
    if flags.patch is not None and is_notebook:
        parser.error("--patch is for a script or a module, and cannot be tried on a notebook")
    if flags.patch is not None and flags.scope:
        parser.error("--patch only tries your patch, so it does not go with --apply. To apply it, use `git apply`")
    try:
        outputs = Outputs.checked(flags.output, None if is_module else Path(target), is_notebook, flags.scope)
        options = Options.from_flags(flags)
        own_patch = None if flags.patch is None else read_patch(flags.patch)
        if own_patch and Path(own_patch.name).expanduser().resolve() in map(Path.resolve, outputs.paths):
            raise UsageFault(f"cannot save {own_patch.name}: that would overwrite your patch")
        if own_patch or (flags.scope and outputs.label is None):  # a rank of torchrun has no trials
            options = replace(options, verify=True)
        # Imported late, so that a usage fault does not wait for torch.
        if is_notebook:
            from .notebooks import check_notebook

            return check_notebook(Path(target), options, outputs, flags.steps)
        from .scripts import check_module, check_script

        request = Request(options, flags.steps, own_patch)
        return (check_module if is_module else check_script)(target, arguments, request, outputs)
    except UsageFault as fault:
        say(str(fault))
        return USAGE_FAULT


def _step_count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"needs a whole number of at least 1, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="inplace-magic",
        usage=_USAGE,
        description="Run a PyTorch program, and name the lines that break its gradients.",
        epilog=(
            "Exit status: 0 if nothing was found, 1 if a problem was found, 2 for wrong usage. "
            "A program that fails keeps its own status."
        ),
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=version("inplace-magic"))
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help=(
            "save the report as .html, .json, .txt, .svg or .dot, its fixes as .patch, "
            "or a notebook's copy as .ipynb; may be repeated"
        ),
    )
    parser.add_argument(
        "--apply",
        dest="scope",
        action="store_const",
        const="keeping",
        help=(
            "edit the files, with each fix that does not change what is learned; tries the fixes first, "
            "as --verify does"
        ),
    )
    parser.add_argument(
        "--apply-all",
        dest="scope",
        action="store_const",
        const="all",
        help="like --apply, but also with the fixes that change what is learned",
    )
    parser.add_argument(
        "--patch",
        metavar="FILE",
        help="also try your own fix, a diff as `git diff` writes it; turns --verify on, and changes no file",
    )
    parser.add_argument(
        "--steps",
        type=_step_count,
        metavar="N",
        help="end the program after N optimizer steps, without running its `finally` blocks or exit handlers",
    )
    Options.add_flags(parser)
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="check a module, as `python -m` runs it")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser
