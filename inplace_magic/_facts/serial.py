"""Diagnoses to and from JSON data. A loaded file is outside input, so every value is checked against its field."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from typing import Any, Literal

from .findings import Diagnosis

FORMAT = 1


def to_data(diagnosis: Diagnosis) -> dict[str, Any]:
    return {"format": FORMAT, **plain(diagnosis)}


def from_data(data: object) -> Diagnosis:
    version = data.get("format") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError('not an inplace_magic report: it has no "format" number')
    if version > FORMAT:
        raise ValueError(f"report format {version} is newer than format {FORMAT}: upgrade inplace_magic to open it")
    diagnosis: Diagnosis = _read(Diagnosis, data, "report")
    _check_indices(diagnosis)
    return diagnosis


def plain(value: Any) -> Any:
    """Records as dicts and tuples as lists. `dataclasses.asdict` keeps tuples, and copies every leaf."""
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    if fields := getattr(value, "__dataclass_fields__", None):
        return {name: plain(getattr(value, name)) for name in fields}
    return value


@functools.cache
def _field_types(record: type) -> dict[str, Any]:
    return typing.get_type_hints(record)


def _read(wanted: Any, value: Any, path: str) -> Any:
    origin, options = typing.get_origin(wanted), typing.get_args(wanted)
    if origin in (typing.Union, types.UnionType):  # always `X | None`
        return None if value is None else _read(options[0], value, path)
    if origin is Literal and value in options:
        return value
    if origin is tuple and isinstance(value, list):
        item_types = options[:1] * len(value) if options[-1] is ... else options
        if len(item_types) == len(value):
            return tuple(_read(item_types[i], item, f"{path}[{i}]") for i, item in enumerate(value))
    if isinstance(wanted, type) and dataclasses.is_dataclass(wanted) and isinstance(value, dict):
        return _read_record(wanted, value, path)
    if type(value) is wanted or (wanted is float and type(value) is int):
        return value
    raise ValueError(f"damaged report: {path} cannot be {value!r:.60}")


def _read_record(record: type, data: dict[str, Any], path: str) -> Any:
    values = {}
    for field in dataclasses.fields(record):
        if field.name in data:
            values[field.name] = _read(_field_types(record)[field.name], data[field.name], f"{path}.{field.name}")
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"damaged report: {path}.{field.name} is missing")
    return record(**values)


def _check_indices(diagnosis: Diagnosis) -> None:
    def require(indices: typing.Iterable[int | None], targets: typing.Sized, what: str) -> None:
        if any(index is not None and not 0 <= index < len(targets) for index in indices):
            raise ValueError(f"damaged report: it refers to a {what} that it does not hold")

    for graph in diagnosis.graphs:
        require([*graph.roots, *(index for node in graph.nodes for index in node.inputs)], graph.nodes, "node")
        require((node.site for node in graph.nodes), graph.sites, "source line")
    for finding in diagnosis.findings:
        require([finding.graph], diagnosis.graphs, "graph")
        nodes = () if finding.graph is None else diagnosis.graphs[finding.graph].nodes
        carrier = finding.carrier.node if finding.carrier else None
        require([*finding.path, finding.tensor.maker, carrier], nodes, "node")
        require((arrival.node for arrival in finding.arrivals), nodes, "node")
