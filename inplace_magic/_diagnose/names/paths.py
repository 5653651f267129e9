"""The ways from the user's variables to their objects. It knows objects only by id, so it keeps none alive."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

_MOST_PATHS = 12
_DEEPEST = 16
_POSITION = re.compile(r"\[\d+\]")


def shortest_first(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: (len(path), path))


def has_private_part(path: str) -> bool:
    return "._" in path


class Paths:
    """What holds what, from which it spells out paths such as `model.layers[0].weight`."""

    def __init__(self) -> None:
        # For each object, what holds it (None for a scope) and the text that leads from there to it.
        self.holders: defaultdict[int, list[tuple[int | None, str]]] = defaultdict(list)
        self.registered: dict[int, bool] = {}  # the members of modules, and whether each is a buffer
        self.modules: set[int] = set()
        self.parameters: set[int] = set()  # with the plain tensors that are trained like them
        self.wrappers: dict[int, set[int]] = {}  # for a model or an optimizer, those whose names stand for it too
        self._second_choices: set[str] = set()  # paths through the wrapper of a model that has its own variable
        self._found: dict[int, list[str]] = {}
        self._names: dict[int, str | None] = {}

    def to(self, key: int | None, depth: int = 0) -> list[str]:
        """The paths to the object with this id, shortest first."""
        if key is None:
            return []
        if key in self._found:
            return self._found[key]
        self._found[key] = []  # ends a cycle
        found: set[str] = set()
        for holder, suffix in self.holders[key][:_MOST_PATHS]:
            if holder is None:
                found.add(suffix)
            elif depth < _DEEPEST:
                found.update(self._extended(prefix, holder, suffix, key) for prefix in self.to(holder, depth + 1))
        self._found[key] = shortest_first(found)[:_MOST_PATHS]
        return self._found[key]

    def best(self, key: int | None) -> str | None:
        """The path to call an object by. A layer's path starts those of its parameters, and is no loop's variable."""
        if key is not None and (key in self.modules or key in self.parameters or key in self.registered):
            return self._name(key)
        return min(self.to(key), key=self._second_choices.__contains__, default=None)

    def _name(self, key: int, depth: int = 0) -> str | None:
        """The name of the object's owner, made to lead on to the object."""
        if key in self._names or depth > _DEEPEST:
            return self._names.get(key)
        self._names[key] = None  # ends a cycle
        paths = []
        for holder, suffix in self._owners_first(key)[:_MOST_PATHS]:
            if holder is None:
                paths.append(suffix)
            elif prefix := self._name(holder, depth + 1):
                paths.append(prefix if holder in self.wrappers.get(key, ()) else prefix + suffix)
        self._names[key] = min(paths, key=has_private_part, default=None)
        return self._names[key]

    def _owners_first(self, key: int) -> list[tuple[int | None, str]]:
        """The object's holders, starting with the one that it belongs to. Equals stay in the order of their finding.

        A variable that is younger than the model or the list is a loop's. An older one is the object's own name, unless
        the model or the list is all that names the object's neighbours. So is `head` for `model.head`.
        """
        holders = self.holders.get(key, [])
        is_layer = key in self.modules

        def rank(way: tuple[int | None, str]) -> int:
            holder, suffix = way
            if holder is None:
                return 2
            if holder in self.wrappers.get(key, ()):
                return 3
            is_first = way == holders[0]
            if key in self.registered and holder in self.modules:
                if not is_layer:
                    return 0
                has_namesake = (None, suffix.removeprefix(".")) in holders
                return 0 if (is_first or holder in self._sole_owners) and not has_namesake else 3
            if suffix.startswith("["):
                return 1 if is_first or holder in self._sole_owners else 4
            return 1 if is_first and key in self.parameters else 3

        return sorted(holders, key=rank)

    @functools.cached_property
    def _sole_owners(self) -> set[int | None]:
        """The layers that have no variable, and the modules and lists that hold such a layer or parameter."""
        owners: set[int | None] = set()
        for key in self.modules | self.parameters:
            holders = self.holders[key]
            if any(holder is None for holder, _ in holders):
                continue
            owners.add(key)
            if key in self.registered:
                owners.update(holder for holder, _ in holders if holder in self.modules)
            else:
                owners.update(holder for holder, suffix in holders[:1] if _POSITION.fullmatch(suffix))
        return owners

    def _extended(self, prefix: str, holder: int, suffix: str, key: int) -> str:
        """A path to a holder, made to lead on to what it holds."""
        is_wrapped = holder in self.wrappers.get(key, ())
        path = prefix if is_wrapped else prefix + suffix
        if prefix in self._second_choices or (is_wrapped and any(each is None for each, _ in self.holders[key])):
            self._second_choices.add(path)
        return path
