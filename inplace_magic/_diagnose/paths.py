"""The ways from the user's variables to their objects. It knows objects only by id, so it keeps none alive."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

_MOST_PATHS = 12
_DEEPEST = 16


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
        self.wrappers: dict[int, set[int]] = {}  # for a model or an optimizer, those whose names stand for it too
        self._second_choices: set[str] = set()  # paths through the wrapper of a model that has its own variable
        self._found: dict[int, list[str]] = {}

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
        """The path to call an object by. For a layer or its weight, one through the model beats a loop variable."""
        paths = sorted(self.to(key), key=self._second_choices.__contains__)
        if key in self.registered and key not in self.wrappers:
            dotted = [path for path in paths if "." in path]
            paths = sorted(dotted, key=has_private_part) or paths
        return paths[0] if paths else None

    def _extended(self, prefix: str, holder: int, suffix: str, key: int) -> str:
        """A path to a holder, made to lead on to what it holds."""
        is_wrapped = holder in self.wrappers.get(key, ())
        path = prefix if is_wrapped else prefix + suffix
        if prefix in self._second_choices or (is_wrapped and any(each is None for each, _ in self.holders[key])):
            self._second_choices.add(path)
        return path
