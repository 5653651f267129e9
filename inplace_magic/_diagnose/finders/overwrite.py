"""Explains torch's in-place error: backward has met a saved tensor that was written to."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import Finding, Status
from ..errors.failures import Explanation, FailedBackward
from ..graph.saved_tensors import StaleTensor
from ..graph.torch_messages import read_stale
from ..names.inplace_layers import inplace_layers
from ..overwrites.stale import find_broken, find_stale


def find(failure: FailedBackward) -> Explanation:
    builder = failure.builder
    if message := read_stale(failure.error):
        stale = find_stale(builder.reader, builder.live, message, failure.failed_at, builder.names)
    else:
        stale = find_broken(builder.reader, builder.live, builder.names)
    return explain_stale(failure, stale)


def explain_stale(failure: FailedBackward, stale: list[StaleTensor]) -> Explanation:
    """The findings for overwritten tensors, the first of which stops backward."""
    if not stale:
        return Explanation([])
    builder = failure.builder
    first, *rest = stale
    found: list[tuple[StaleTensor, Status]] = [(first, "raised")]
    found += [(each, "waiting") for each in rest]
    findings, graph = builder.explain(found, failure.snapshot)
    if not failure.is_watched:
        layers = inplace_layers(builder.live, builder.names)
        findings = [_with_suspects(finding, layers) for finding in findings]
    return Explanation(findings, graph, stale)


def _with_suspects(finding: Finding, layers: tuple[str, ...]) -> Finding:
    if not finding.overwrites_data:
        return finding
    return replace(finding, mutation=replace(finding.mutation, suspects=layers))
