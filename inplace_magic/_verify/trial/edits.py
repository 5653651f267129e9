"""Brings a fix into a trial: into files that it imports, and into functions and layers that exist already."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from ..._facts import Switch
from ..._fix.applying.live_objects import codes_in, fits, functions_made_from, layers_of_switch
from ..._source.fragments import compiled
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
            return compiled(source.edited, source.filename)

        SourceFileLoader.get_code = get_edited_code  # type: ignore[method-assign, assignment]

    def apply_to_functions(self) -> None:
        """Give the functions that came with the copy their edited code."""
        for filename in self._edited.keys() - self._imported:
            source = self._edited[filename]
            edited = codes_in(compiled(source.edited, filename))
            for function, path in functions_made_from(source.original, [filename]).items():
                if path in edited and fits(function, edited[path]):
                    function.__code__ = edited[path]

    def apply_to_layers(self, switches: Iterable[Switch], scope: dict[str, Any]) -> None:
        """Switch `inplace` off in the layers that were built before the check."""
        for switch in switches:
            for layer in layers_of_switch(switch, scope):
                vars(layer)["inplace"] = False
