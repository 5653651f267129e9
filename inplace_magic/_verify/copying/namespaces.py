"""Works out which global variables to copy, and copies functions so that they share those variables."""

from __future__ import annotations

import dis
import importlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ..._util.ownership import is_users_file
from .classes import ClassAttributes, functions_in, settable_attributes
from .reduction import Reduction, in_two_steps

_DEFINITIONS = (type, FunctionType, BuiltinFunctionType, ModuleType)
_IDENTITY = ("__name__", "__file__", "__package__")
_FUNCTION_PARTS = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


@dataclass(eq=False)
class Namespace:
    """The globals of a module or a notebook. In a pickle, it stands for the same namespace in the trial."""

    variables: dict[str, Any]
    is_imported: bool  # the trial imports its module, and does not start with it empty
    is_checked: bool = False  # the checked code runs in it
    wanted: set[str] = field(default_factory=set)
    copied: set[str] = field(default_factory=set)

    def __reduce__(self) -> Reduction:
        if self.is_imported:
            return _globals_of_module, (self.variables["__name__"],)
        identity = {name: self.variables[name] for name in _IDENTITY if name in self.variables}
        return _new_globals, (identity, self.is_checked)


@dataclass(frozen=True)
class Variable:
    """A value to copy, and where it goes in the trial."""

    owner: Namespace | ClassAttributes | None  # None for a local variable
    name: str
    value: object

    @property
    def label(self) -> str:
        """As the user would write it."""
        return f"{self.owner.kind.__name__}.{self.name}" if isinstance(self.owner, ClassAttributes) else self.name


def _globals_of_module(name: str) -> dict[str, Any]:
    return vars(importlib.import_module(name))


def _new_globals(identity: dict[str, Any], is_checked: bool) -> dict[str, Any]:
    module = ModuleType(identity.get("__name__", "__main__"))
    vars(module).update(identity)
    if is_checked:  # pickling an instance of its classes, as `torch.save` does, looks for it there
        sys.modules[module.__name__] = module
    return vars(module)


class Namespaces:
    """The namespaces that the copy has reached so far, and the variables that are wanted from each."""

    def __init__(self, checked: dict[str, Any]) -> None:
        self.checked = Namespace(checked, is_imported=False, is_checked=True)
        self._by_id = {id(checked): self.checked}
        self._attribute_names: set[str] = set()
        self._class_ids: set[int] = set()
        self._uncopied_classes: list[type] = []

    def of(self, variables: dict[str, Any]) -> Namespace:
        if id(variables) not in self._by_id:
            module = sys.modules.get(variables.get("__name__", ""))
            is_imported = getattr(module, "__dict__", None) is variables and variables["__name__"] != "__main__"
            self._by_id[id(variables)] = Namespace(variables, is_imported)
        return self._by_id[id(variables)]

    def note_code(self, code: CodeType, variables: dict[str, Any]) -> None:
        """Want what the code reads: its globals, and what it may take from the user's modules."""
        namespace = self.of(variables)
        if not _holds_users_variables(namespace):
            return
        for instruction in _instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                namespace.wanted.add(instruction.argval)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                self._attribute_names.add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                self.note_module(sys.modules.get(instruction.argval))

    def note_attributes(self, names: Iterable[str]) -> None:
        self._attribute_names.update(names)

    def note_module(self, module: ModuleType | None) -> None:
        if isinstance(module, ModuleType):
            self.of(vars(module))

    def note_class(self, kind: type) -> None:
        """Want the attributes of a class that the trial imports, and what its methods read."""
        if id(kind) in self._class_ids:
            return
        self._class_ids.add(id(kind))
        self._uncopied_classes.append(kind)
        for member in list(vars(kind).values()):
            for function in functions_in(member):
                self.note_code(function.__code__, function.__globals__)

    def submodules(self) -> list[str]:
        """Those that the code may reach from a package, as in `PIL.Image`. Importing the package is not enough."""
        reached = {namespace.variables["__name__"] for namespace in self._by_id.values() if namespace.is_imported}
        submodules = []
        for name in sorted(sys.modules):
            package, _, attribute = name.rpartition(".")
            if package in reached and attribute in self._attribute_names:
                reached.add(name)
                submodules.append(name)
        return submodules

    def pending(self) -> Iterator[Variable]:
        """Each variable that is wanted, once. Copying one may add more."""
        while batch := [*self._take_globals(), *self._take_class_attributes()]:
            yield from batch

    def _take_globals(self) -> Iterator[Variable]:
        for namespace in self._by_id.values():
            for name in self._uncopied(namespace):
                namespace.copied.add(name)
                yield Variable(namespace, name, namespace.variables[name])

    def _take_class_attributes(self) -> Iterator[Variable]:
        while self._uncopied_classes:
            kind = self._uncopied_classes.pop()
            for name, value in settable_attributes(kind, self.checked.variables).items():
                yield Variable(ClassAttributes(kind), name, value)

    def _uncopied(self, namespace: Namespace) -> list[str]:
        if not _holds_users_variables(namespace):
            return []
        wanted = namespace.wanted | self._attribute_names if namespace.is_imported else namespace.wanted
        names = (wanted - namespace.copied) & namespace.variables.keys()
        return sorted(name for name in names if not name.startswith("__"))


def _holds_users_variables(namespace: Namespace) -> bool:
    """A library's globals are left as importing it makes them."""
    filename = namespace.variables.get("__file__")
    return not namespace.is_imported or (isinstance(filename, str) and is_users_file(filename))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def reduce_function(function: FunctionType, namespace: Namespace) -> Reduction:
    """Cloudpickle would give it globals and closure cells of its own, apart from those of other functions."""
    parts = {name: getattr(function, name) for name in _FUNCTION_PARTS}
    arguments = (function.__code__, namespace, function.__name__, function.__closure__)
    state = ({**vars(function), **parts}, _definitions_used(function, namespace))
    return in_two_steps(_function, arguments, _fill_function, state)


def _definitions_used(function: FunctionType, namespace: Namespace) -> dict[str, Any]:
    """These travel with the function, since a `__new__` or a `__hash__` runs while the copy is still loading."""
    if namespace.is_imported:
        return {}
    names = {each.argval for each in _instructions(function.__code__) if each.opname == "LOAD_GLOBAL"}
    values = {name: namespace.variables.get(name) for name in names}
    return {name: value for name, value in values.items() if issubclass(type(value), _DEFINITIONS)}


def _function(code: CodeType, variables: dict[str, Any], name: str, closure: Any) -> FunctionType:
    return FunctionType(code, variables, name, None, closure)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, definitions = state
    function.__globals__.update(definitions)
    for name, value in attributes.items():
        setattr(function, name, value)


def reduce_cell(cell: CellType) -> Reduction:
    try:
        return in_two_steps(_cell, (), _fill_cell, [cell.cell_contents])
    except ValueError:  # it is empty
        return _cell, ()


def _cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, contents: list[object]) -> None:
    (cell.cell_contents,) = contents
