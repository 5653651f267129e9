"""Writes the copy: the bytes of tensors and arrays, then a pickle for each variable."""

from __future__ import annotations

import contextlib
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import cloudpickle
import psutil
import torch

from ..._compat.torch_private import without_torch_function
from ..._record.anomaly import leading_filter
from ..._util.collector import collector_paused
from ..obstacles import Obstacle, size_in_words
from ..program import Program
from .memory import MemoryWriter, Region
from .namespaces import Namespaces, Variable
from .pickler import Pickler
from .settings import RandomState, Switches
from .stand_ins import Missing

_EVERY_WARNING = ("ignore", None, Warning, None, 0)


class _Unpicklable(Exception):
    """Pickling a variable broke off halfway."""

    def __init__(self, variable: str) -> None:
        self.variable = variable


class _LimitedFile:
    """A file for the pickles, which refuses to grow beyond the room that a copy has."""

    def __init__(self, file: IO[bytes], room: int) -> None:
        self._file, self._room = file, room

    def write(self, content: Any) -> None:
        if self._file.tell() + memoryview(content).nbytes > self._room:
            raise OverflowError
        self._file.write(content)


def save_copy(program: Program) -> IO[bytes]:
    """A file with no name, so that it goes when this process does, however that ends."""
    settings = (Switches.now(), RandomState.now())
    left_out: set[str] = set()
    with without_torch_function(), collector_paused(), leading_filter(_EVERY_WARNING), _by_value(program):
        while True:
            try:
                return _save(program, settings, left_out)
            except _Unpicklable as failure:
                if failure.variable in left_out:
                    raise Obstacle(f"{failure.variable} could not be copied") from None
                left_out.add(failure.variable)


def _save(program: Program, settings: object, left_out: set[str]) -> IO[bytes]:
    memory, room = MemoryWriter(), _room()
    with tempfile.TemporaryFile() as pickles, contextlib.ExitStack() as on_failure:
        _pickle_variables(program, settings, left_out, _LimitedFile(pickles, room), memory)
        blocks = memory.blocks()
        _refuse_if_large(blocks, memory, room - pickles.tell())
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        pickle.dump(blocks, copy)
        memory.write(blocks, copy)
        pickles.seek(0)
        shutil.copyfileobj(pickles, copy)
        on_failure.pop_all()
    return copy


def _pickle_variables(
    program: Program, settings: object, left_out: set[str], file: _LimitedFile, memory: MemoryWriter
) -> None:
    """`loading.load_copy` reads these in the same order."""
    namespaces = Namespaces(program.namespace)
    pickler = Pickler(file, namespaces, memory)

    def dump(variable: str, value: object) -> None:
        pickler.variable = variable
        try:
            pickler.dump(Missing(variable, type(value).__name__) if variable in left_out else value)
        except OverflowError:
            raise Obstacle(f"`{variable}` is too large to copy") from None
        except Exception as error:
            raise _Unpicklable(variable) from error

    def dump_variable(variable: Variable) -> None:
        pickler.dump((variable.label, variable.name))
        pickler.dump(variable.owner)
        dump(variable.label, variable.value)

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
    copied = pickler.memo.copy()
    for name, value in list(program.namespace.items()):
        if id(value) in copied and name not in namespaces.checked.copied and not name.startswith("_"):
            dump_variable(Variable(namespaces.checked, name, value))
    pickler.dump(None)
    pickler.dump(program.cells_shared_with(pickler.functions))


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


def _room() -> int:
    """The most bytes for a copy. It is on disk twice, and the user's own run must not go short of either."""
    free_disk = shutil.disk_usage(tempfile.gettempdir()).free
    return min(int(psutil.virtual_memory().available) // 2, free_disk // 4)


def _refuse_if_large(blocks: list[Region], memory: MemoryWriter, room: int) -> None:
    size = sum(block.size for block in blocks)
    if size > room:
        raise _too_large(memory.largest_variable(), size, room, "in memory and on disk")
    for device in {block.device for block in blocks if block.device.startswith("cuda")}:
        size = sum(block.size for block in blocks if block.device == device)
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        room = torch.cuda.mem_get_info(device)[0] + cached
        if size > room:
            raise _too_large(memory.largest_variable(device), size, room, f"on {device}")


def _too_large(variable: str, size: int, room: int, where: str) -> Obstacle:
    need = f"the copy would take {size_in_words(size)}, and there is room for {size_in_words(room)} {where}"
    return Obstacle(f"`{variable}` is too large to copy: {need}")
