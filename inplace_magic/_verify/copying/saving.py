"""Writes the copy: the bytes of tensors and arrays, then a pickle for each variable."""

from __future__ import annotations

import contextlib
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import IO

import cloudpickle

from ..._compat.torch_private import without_torch_function
from ..._record.anomaly import leading_filter
from ..._render.messages import unverified
from ..._util.collector import collector_paused
from ..obstacles import Obstacle
from ..program import Program
from .budget import Budget, LimitedFile
from .colab import COLAB_PACKAGE
from .memory import MemoryWriter
from .namespaces import Namespaces, Variable
from .pickler import Pickler
from .reduction import Reduction
from .settings import RandomState, Switches
from .stand_ins import as_missing

_EVERY_WARNING = ("ignore", None, Warning, None, 0)


class _Unpicklable(Exception):
    """Pickling a variable broke off halfway."""

    def __init__(self, variable: str) -> None:
        self.variable = variable


class _LeftOut:
    """In a pickle, a stand-in for the whole value of a variable."""

    def __init__(self, value: object, variable: str) -> None:
        self._reduction = as_missing(value, variable)

    def __reduce__(self) -> Reduction:
        return self._reduction


def save_copy(program: Program) -> IO[bytes]:
    """A file with no name, so that it goes when this process does, however that ends."""
    with leading_filter(_EVERY_WARNING):  # some releases warn when a switch is read
        settings = (Switches.now(), RandomState.now())
    left_out: set[str] = set()
    budget = Budget()
    with without_torch_function(), collector_paused(), leading_filter(_EVERY_WARNING), _by_value(program):
        while True:
            try:
                return _save(program, settings, left_out, budget)
            except _Unpicklable as failure:
                if failure.variable in left_out:
                    raise Obstacle(unverified.not_copied(failure.variable)) from None
                left_out.add(failure.variable)


def _save(program: Program, settings: object, left_out: set[str], budget: Budget) -> IO[bytes]:
    memory = MemoryWriter()
    with tempfile.TemporaryFile() as pickles, contextlib.ExitStack() as on_failure:
        _pickle_variables(program, settings, left_out, LimitedFile(pickles, budget), memory)
        blocks = memory.blocks()
        budget.require_room(blocks, memory, used=pickles.tell())
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        pickle.dump(list(map(tuple, blocks)), copy)
        for chunk in memory.chunks(blocks):
            budget.require_time(memory.largest_variable)
            copy.write(chunk)
        pickles.seek(0)
        shutil.copyfileobj(pickles, copy)
        on_failure.pop_all()
    return copy


def _pickle_variables(
    program: Program, settings: object, left_out: set[str], file: LimitedFile, memory: MemoryWriter
) -> None:
    """`loading.load_copy` reads these in the same order."""
    namespaces = Namespaces(program.namespace)
    pickler = Pickler(file, namespaces, memory)

    def dump(variable: str, value: object) -> None:
        pickler.variable = file.variable = variable
        try:
            pickler.dump(_LeftOut(value, variable) if variable in left_out else value)
        except Obstacle:
            raise
        except Exception as error:
            raise _Unpicklable(variable) from error

    def dump_variable(variable: Variable) -> None:
        pickler.dump((variable.label, variable.name))
        pickler.dump(variable.owner)
        dump(variable.label, variable.value)

    pickler.dump((memory, COLAB_PACKAGE in sys.modules))
    pickler.dump(namespaces.checked)
    dump("torch's settings", settings)
    reads, local_variables = program.reads(), program.local_variables or {}
    namespaces.note_attributes(reads.attributes)
    for module in reads.modules:
        namespaces.note_module(sys.modules.get(module))
    for name in sorted(reads.variables & local_variables.keys()):
        dump_variable(Variable(None, name, local_variables[name]))
    namespaces.checked.wanted |= reads.variables - local_variables.keys()
    for variable in namespaces.pending():
        dump_variable(variable)
    # Other names for what has been copied cost nothing, and a fix may use them.
    copied = pickler.named_and_copied
    for name, value in list(program.namespace.items()):
        if id(value) in copied and name not in namespaces.checked.copied and not name.startswith("_"):
            dump_variable(Variable(namespaces.checked, name, value))
    pickler.dump(None)
    pickler.dump(program.cells_shared_with(pickler.functions))
    pickler.dump(namespaces.submodules())


@contextlib.contextmanager
def _by_value(program: Program) -> Iterator[None]:
    """A trial cannot import the module that is being checked, since that would run the check again."""
    name = program.namespace.get("__name__", "__main__")
    module = sys.modules.get(name)
    if module is None or name == "__main__" or name in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)
