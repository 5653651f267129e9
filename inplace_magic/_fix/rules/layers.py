"""Fixes for a layer with `inplace=True`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from ..._facts import Switch
from ..._source.dataflow import sets
from ..._source.tree import class_of, contains, document_of, loops_around, parent, scope_of, source_of, statement_of
from ..._util.paths import root_name
from ..analysis.definitions import definition, value_of
from ..analysis.late_flags import late_flag
from ..analysis.layer_builders import Flags, inplace_flags, variable_holding
from ..candidate import Candidate, listed
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
      - model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU(True), nn.Linear(4, 4), nn.Tanh(), nn.ReLU(True))
      + model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU(), nn.Linear(4, 4), nn.Tanh(), nn.ReLU())
        model(x).sum().backward()
    """),
    Example("act = nn.ReLU(inplace=True)\ny = w.tanh()\nact(y)\ny.sum().backward()", declines="result"),
)
def remove_inplace_flag(request: FixRequest) -> Candidate:
    call, layer_type, workspace = _layer_call(request), request.finding.mutation.module_type or "", request.workspace
    if setter := _late_flag(request):
        raise NoEdit(f"{_quoted(setter)} would switch `inplace` on again")
    paths = [layer.split(".") for layer in _writing_layers(request)]
    variable, start = variable_holding(call, paths[0], workspace)
    holder = value_of(variable, definition(variable, call, workspace))
    flags: Flags = {}
    for path in paths:
        flags |= inplace_flags(holder, path[start:], layer_type, workspace)
    if not flags:
        raise NoEdit("the line that builds the layer was not found")

    members = tuple(variable.removeprefix("self.").split("."))
    covered = []
    for inner in _paths_within(members, request):
        own_flags = inplace_flags(holder, inner, layer_type, workspace)
        if own_flags and own_flags.keys() <= flags.keys():
            covered.append((*members, *inner))
    owner = class_of(call) if variable.startswith("self.") else None
    changes = [splices.drop_argument(builder, flag) for builder, flag in flags.items()]
    summary = f"Remove `inplace=True` from the {layer_type}{' layers' if len(flags) > 1 else ''}."
    return _graded(summary, changes, request, Switch(owner.name if owner else None, layer_type, tuple(covered)))


@rule(
    Example("""
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU(**{"inplace": True}))
      + model[2].inplace = False
        for _ in range(2):
            model(x).sum().backward()
    """),
    Example(
        """
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU(True), nn.Linear(4, 4), nn.Tanh(), nn.ReLU(True))
        model(x).sum().backward()
        """,
        declines="removed",
    ),
)
def switch_inplace_off(request: FixRequest) -> Candidate:
    """For a layer that a library has built, one that was switched later, or code that cannot be followed."""
    _layer_call(request)
    try:
        remove_inplace_flag.propose(request)
    except NoEdit:
        pass
    else:
        raise NotApplicable("the flag can be removed where the layer is built")
    writing = set(_writing_layers(request))
    layers = [layer for layer in request.context.layers if writing & set(layer.paths)]
    setter = _late_flag(request)
    for node in _after_flag(request.write_chain, setter):
        paths = [path for layer in layers if (path := request.resolver.spelling(layer.references, node))]
        if layers and len(paths) == len(layers):
            roots = set(map(root_name, paths))
            loops = [loop for loop in loops_around(node) if not sets(loop) & roots]
            loops = [loop for loop in loops if not (setter and contains(loop, setter))]
            place = loops[-1] if loops else statement_of(node)
            change = splices.insert_before(place, [f"{path}.inplace = False" for path in paths])
            summary = f"Set `inplace = False` in {listed(paths)}."
            if setter:
                summary += f" {_quoted(setter)} turns `inplace` on after the layer is built."
            return _graded(summary, [change], request, None)
    raise NoEdit("no variable on these lines holds the layer")


def _late_flag(request: FixRequest) -> ast.stmt | None:
    mutation = request.finding.mutation
    return late_flag(request.write_chain, mutation.module or "", mutation.module_type or "", request.workspace)


def _after_flag(chain: list[ast.AST], setter: ast.stmt | None) -> list[ast.AST]:
    """The calls that lead to the layer, outermost first, without those during which the flag is set again."""
    for depth, node in enumerate(chain):
        if setter and scope_of(node) is scope_of(setter):
            return chain[depth::-1]
    return chain[::-1]


def _quoted(statement: ast.stmt) -> str:
    return f"`{source_of(statement)}` on line {statement.lineno} of {document_of(statement).where}"


def _layer_call(request: FixRequest) -> ast.Call:
    site = request.finding.mutation.site
    if not (site and site.in_layer and request.finding.mutation.module_type):
        raise NotApplicable("it is not a layer that writes")
    call = request.write_chain[0]
    if not isinstance(call, ast.Call) or isinstance(parent(call), ast.Expr):
        raise NoEdit("the layer's result is not assigned, so the code relies on the in-place change")
    return call


def _writing_layers(request: FixRequest) -> list[str]:
    """The paths of all the layers that this line calls and that have spoiled a save."""
    mutation, in_place = request.finding.mutation, request.context.layers
    others = [
        save.layer
        for save in request.context.stale_saves
        if save.written_at and save.written_at.same_line(mutation.site)
    ]
    known = [layer for layer in others if layer and any(layer in each.paths for each in in_place)]
    root = (mutation.module or "").partition(".")[0]
    return list(dict.fromkeys([mutation.module or "", *(each for each in known if each.partition(".")[0] == root)]))


def _paths_within(holder: tuple[str, ...], request: FixRequest) -> set[tuple[str, ...]]:
    """For each in-place layer whose path leads through the holder, the rest of that path."""
    paths = [tuple(path.split(".")) for layer in request.context.layers for path in layer.paths]
    return {path[end:] for path in paths for end in range(len(path) + 1) if path[:end][-len(holder) :] == holder}


def _graded(summary: str, changes: Sequence[splices.Splice], request: FixRequest, switch: Switch | None) -> Candidate:
    """A layer that overwrites its caller's variable changes what later code reads, though seldom on purpose."""
    is_leaf = request.finding.kind == "leaf_inplace"
    reader = None if is_leaf else request.write.later_reader(None)
    if reader is None:
        return Candidate(summary, changes, switch=switch)
    effect = f"Later code will then read `{reader}` without the {request.finding.mutation.module_type} applied."
    return Candidate(summary, changes, effect, changes_training=True, switch=switch)
