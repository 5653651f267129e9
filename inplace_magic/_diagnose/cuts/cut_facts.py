"""Describes a recorded cut in the user's terms."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from torch import Tensor

from ..._compat.torch_private import MODULE_CALL, identity_of
from ..._facts import DELIBERATE, Cut, Parameters
from ..._record.reader import CallStack, CutOrigins, CutPlace, Leaf, Passage, Reader
from ..._util.graphs import reachable
from ..graph.live_graph import LiveGraph
from ..names.names import Names
from ..sites.sites import Sources

_MOST_NAMED = 4
_MOST_CUTS = 3


def origins_entering(reader: Reader, graph: LiveGraph, stop_at: Collection[CallStack] = ()) -> CutOrigins:
    """The cuts that the values in a graph have come through. What lies behind the places `stop_at` does not count."""
    origins = dict(reader.origins_in(graph.outputs))
    if entering := reader.origins_entering():
        moments = graph.moments
        if stop_at:
            stops = {number for number, moment in enumerate(moments) if moment and moment.stack in stop_at}
            ops = reachable(graph.roots, graph.inputs, stops) - stops - graph.leaves.keys()
            moments = [moments[number] for number in sorted(ops)]
        for place in dict.fromkeys(moment.stack for moment in moments if moment):
            for cut, passage in entering.get(place, {}).items():
                origins[cut] = max(passage, origins.get(cut, passage))
    return origins


def likeliest_first(origins: CutOrigins) -> CutOrigins:
    """Cuts in the order in which they tend to be the mistake."""

    def rank(cut: CutPlace) -> tuple[int, bool, bool]:
        passage = Passage.DIRECT if origins[cut] is Passage.ADDED else origins[cut]
        if cut.kind == "new_tensor" and passage is Passage.DIRECT:
            passage = Passage.REBUILT
        return -passage, cut.kind in DELIBERATE, cut.kind == "no_derivative"

    return {cut: origins[cut] for cut in sorted(origins, key=rank)}


def leaves_behind(cut: CutPlace) -> list[Leaf]:
    return [outline.leaf for outline in cut.behind() if outline.leaf]


def among(leaves: Iterable[Leaf], tensors: Iterable[Tensor]) -> list[Tensor]:
    """Those of the tensors that one of the leaves stands for."""
    by_identity = {leaf.identity: leaf for leaf in leaves}
    return [tensor for tensor in tensors if (leaf := by_identity.get(identity_of(tensor))) and leaf.stands_for(tensor)]


def describe_parameters(parameters: Sequence[Tensor], names: Names) -> Parameters:
    return listed_parameters([names.best(parameter) for parameter in parameters])


def listed_parameters(names: Sequence[str | None]) -> Parameters:
    """`names` has one entry for each parameter."""
    return Parameters(names=tuple(filter(None, names))[:_MOST_NAMED], count=len(names))


def describe_cuts(origins: CutOrigins, names: Names, sources: Sources) -> dict[CutPlace, Cut]:
    """The first few cuts, one for each line."""
    cuts: dict[CutPlace, Cut] = {}
    for place, passage in origins.items():
        cut = _describe(place, passage, names, sources)
        if not any(cut.site and cut.site.same_line(other.site) for other in cuts.values()):
            cuts[place] = cut
        if len(cuts) == _MOST_CUTS:
            break
    return cuts


def _describe(cut: CutPlace, passage: Passage, names: Names, sources: Sources) -> Cut:
    leaves = leaves_behind(cut)
    named = describe_parameters(among(leaves, names.tensors()), names).names
    is_on_way_to_numpy = cut.kind == "detach" and cut.went_to_numpy and passage is Passage.REBUILT
    return Cut(
        kind="numpy" if is_on_way_to_numpy else cut.kind,
        op=cut.op,
        site=sources.of(_place_to_show(cut)),
        switch=sources.of(cut.switch) if cut.switch else None,
        behind=Parameters(names=named, count=len(leaves)),
    )


def _place_to_show(cut: CutPlace) -> CallStack:
    """Where a whole model runs without gradients, that is the line which calls it, and not one in its `forward`."""
    if cut.kind not in ("grad_off", "inference", "frozen"):
        return cut.stack
    modules = _module_calls(cut.stack)
    around_switch = len(_module_calls(cut.switch)) if cut.switch else 0
    if len(modules) <= around_switch:
        return cut.stack
    return CallStack(cut.stack.calls[modules[-1 - around_switch] :])


def _module_calls(stack: CallStack) -> list[int]:
    return [position for position, call in enumerate(stack.calls) if call.code is MODULE_CALL]
