"""Brings a fix into a trial: into files that it imports, and into functions and layers that exist already."""

from __future__ import annotations

import ast
import functools
import gc
import linecache
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from torch.nn import Module

from ..._fix.rule import Switch
from ..protocol import Source


class Edits:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._edited = {source.filename: source for source in sources if source.edited != source.original}
        self._imported: set[str] = set()

    def apply_to_sources(self) -> None:
        """Let imports, `%run` and the lookup of source lines find the edited text. Call it under the guard."""
        for source in self._sources:
            lines = source.edited.splitlines(keepends=True)
            linecache.cache[source.filename] = (len(source.edited), None, lines, source.filename)
        for filename, source in self._edited.items():
            if os.path.isfile(filename):
                Path(filename).write_text(source.edited, "utf-8")
        get_code = SourceFileLoader.get_code

        def get_edited_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            source = self._edited.get(loader.path)
            if source is None:
                return get_code(loader, name)
            self._imported.add(source.filename)
            return _compile(source.edited, source.filename)

        SourceFileLoader.get_code = get_edited_code  # type: ignore[method-assign, assignment]

    def apply_to_functions(self) -> None:
        """Give the functions that came with the copy their edited code."""
        replacements: dict[tuple[str, str, int], CodeType | None] = {}
        for filename in self._edited.keys() - self._imported:
            source = self._edited[filename]
            edited = _functions(source.edited, filename)
            for key, code in _functions(source.original, filename).items():
                replacements[filename, code.co_name, code.co_firstlineno] = edited.get(key)
        for function in _instances_of(FunctionType) if replacements else ():
            code = function.__code__
            replacement = replacements.get((code.co_filename, code.co_name, code.co_firstlineno))
            if replacement and replacement.co_freevars == code.co_freevars:
                function.__code__ = replacement

    def apply_to_layers(self, switches: Iterable[Switch], scope: dict[str, Any]) -> None:
        """Switch `inplace` off in the layers that were built before the check."""
        for switch in switches:
            for path in switch.paths:
                for layer in _layers_at(switch, path, scope):
                    vars(layer)["inplace"] = False


def _layers_at(switch: Switch, path: tuple[str, ...], scope: dict[str, Any]) -> list[Module]:
    if switch.owner_type is None:
        starts, path = [scope.get(path[0])], path[1:]
    else:
        modules = _instances_of(Module)
        starts = [each for each in modules if switch.owner_type in (kind.__name__ for kind in type(each).__mro__)]
    ends: list[Any] = [functools.reduce(lambda owner, name: getattr(owner, name, None), path, each) for each in starts]
    return [layer for layer in ends if type(layer).__name__ == switch.layer_type]


def _instances_of(kind: type) -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _compile(text: str, filename: str) -> CodeType:
    code: CodeType = compile(text, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


def _functions(text: str, filename: str) -> dict[tuple[str, int], CodeType]:
    """By name, and by position among those of that name."""
    codes = [_compile(text, filename)]
    for code in codes:  # it grows as we go
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    seen: Counter[str] = Counter()
    found = {}
    for code in sorted(codes, key=lambda code: code.co_firstlineno):
        seen[code.co_name] += 1
        found[code.co_name, seen[code.co_name]] = code
    return found
