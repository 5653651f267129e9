"""Runs a script or a module as `python` would, under a check."""

from __future__ import annotations

import builtins
import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn

from .._options import Options
from .outputs import Outputs, UsageFault

_INTERRUPTED = 128 + signal.SIGINT


def check_script(name: str, arguments: list[str], options: Options, outputs: Outputs) -> int:
    path = os.path.abspath(name)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise UsageFault(f"cannot open {name}: {error.strerror}") from None
    if b"\0" in source:
        raise UsageFault(f"{name} is neither a Python script in UTF-8 nor a notebook")
    names = {"__file__": path, "__loader__": SourceFileLoader("__main__", path), "__cached__": None}
    sys.argv[:], sys.path[0] = [name, *arguments], os.path.dirname(os.path.realpath(path))
    return _check(lambda: compile(source, path, "exec", dont_inherit=True), names, options, outputs)


def check_module(name: str, arguments: list[str], options: Options, outputs: Outputs) -> int:
    sys.path[0] = os.getcwd()
    try:
        spec: Any = importlib.util.find_spec(name)
        if spec and spec.submodule_search_locations is not None:
            spec = importlib.util.find_spec(name := f"{name}.__main__")
    except (ImportError, ValueError) as error:
        raise UsageFault(f"cannot run the module {name}: {error}") from None
    if spec is None or not spec.has_location:
        raise UsageFault(f"cannot run the module {name}: no Python source of that name was found")
    names = {"__file__": spec.origin, "__loader__": spec.loader, "__spec__": spec, "__package__": spec.parent}
    sys.argv[:] = [spec.origin, *arguments]
    return _check(lambda: spec.loader.get_code(name), names, options, outputs)


def _check(load: Callable[[], CodeType], names: dict[str, Any], options: Options, outputs: Outputs) -> int:
    from .._session import Audience, Session
    from .._verify.program import Program

    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(names, __builtins__=builtins)
    if outputs.label:  # torchrun ends the other ranks as soon as one has failed
        signal.signal(signal.SIGTERM, _terminated)
    program = Program(vars(module), source="", find_file=lambda: names["__file__"])  # it starts with no variables
    session = Session(options, Audience(label=outputs.label, deliver=outputs.write), lambda: program, sys._getframe())
    error: BaseException | None = None
    try:
        exec(load(), vars(module))
    except BaseException as raised:
        error = None if isinstance(raised, SystemExit) and raised.code in (None, 0) else raised
    if outputs.label:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    session.recording.examine(error)
    status = _announce(error) if error else 0
    if isinstance(session.finish(error), KeyboardInterrupt):
        return _INTERRUPTED
    return status or int(bool(session.diagnosis.findings))


def _terminated(number: int, _: object) -> NoReturn:
    raise SystemExit(128 + number)


def _announce(error: BaseException) -> int:
    """Print the error as Python would, and return the status that it would exit with."""
    sys.stdout.flush()
    if not isinstance(error, SystemExit):
        _print_traceback(error)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    if isinstance(error.code, int):
        return error.code
    print(error.code, file=sys.stderr)
    return 1


def _print_traceback(error: BaseException) -> None:
    """Torch's frames add nothing to an error that the report explains. A hook of the program's gets them all."""
    from .._diagnose.torch_messages import is_autograd_error
    from .._util.tracebacks import without_machinery

    whole = error.__traceback__
    if is_autograd_error(error) and sys.excepthook is sys.__excepthook__:
        error.__traceback__ = without_machinery(whole)
    sys.excepthook(type(error), error, error.__traceback__)
    error.__traceback__ = whole
