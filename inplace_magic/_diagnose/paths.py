"""The ways from the user's variables to their objects. It knows objects only by id, so it keeps none alive."""

from __future__ import annotations

from collections import defaultdict

_MOST_PATHS = 12
_DEEPEST = 16


class Paths:
    def __init__(self) -> None:
        # For each object, what holds it (None for a scope) and the text that leads from there to it.
        self.holders: defaultdict[int, list[tuple[int | None, str]]] = defaultdict(list)
        self.registered: dict[int, bool] = {}  # the members of modules, and whether each is a buffer
        self._found: dict[int, list[str]] = {}

    def to(self, key: int | None, depth: int = 0) -> list[str]:
        """Shortest first."""
        if key is None:
            return []
        if key not in self._found:
            self._found[key] = []  # ends a cycle
            found: set[str] = set()
            for holder, suffix in self.holders[key][:_MOST_PATHS]:
                prefixes = [""] if holder is None else self.to(holder, depth + 1) if depth < _DEEPEST else []
                found.update(prefix + suffix for prefix in prefixes)
            self._found[key] = sorted(found, key=lambda path: (len(path), path))[:_MOST_PATHS]
        return self._found[key]

    def best(self, key: int | None) -> str | None:
        """For a layer or its weight, a path through the model says more than a loop variable does."""
        paths, is_member = self.to(key), key in self.registered
        return next((path for path in paths if not is_member or "." in path), paths[0] if paths else None)
