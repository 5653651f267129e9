"""Walks over graphs whose nodes are numbers."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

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


def depth_first(start: int, neighbours: Neighbours) -> Iterator[int]:
    """A node, then all that can be reached from it, each once."""
    waiting, seen = [start], {start}
    while waiting:
        number = waiting.pop()
        yield number
        fresh = [neighbour for neighbour in neighbours[number] if neighbour not in seen]
        seen.update(fresh)
        waiting += fresh


def inputs_first(inputs: Neighbours) -> list[int]:
    """Every node, each after its inputs."""
    order = []
    seen = [False] * len(inputs)
    waiting = [(number, False) for number in reversed(range(len(inputs)))]
    while waiting:
        number, are_inputs_done = waiting.pop()
        if are_inputs_done:
            order.append(number)
        elif not seen[number]:
            seen[number] = True
            waiting.append((number, True))
            waiting += [(source, False) for source in reversed(inputs[number]) if not seen[source]]
    return order
