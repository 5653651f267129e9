"""Walks over graphs whose nodes are numbers."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

Neighbours = Sequence[Sequence[int]]


def reachable(starts: Iterable[int], neighbours: Neighbours, stops: Container[int] = ()) -> set[int]:
    """The starts, and all that can be reached from them. A walk goes as far as one of `stops`, and no further."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        number = waiting.pop()
        if number not in stops:
            fresh = set(neighbours[number]) - found
            found |= fresh
            waiting += fresh
    return found


def users_of(inputs: Neighbours) -> list[list[int]]:
    """For each node, those that have it as an input, in order."""
    users: list[list[int]] = [[] for _ in inputs]
    for number, its_inputs in enumerate(inputs):
        for source in its_inputs:
            users[source].append(number)
    return users
