"""Joins findings that are one problem, and the diagnoses of a notebook's cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace

from .findings import Diagnosis, Finding, OtherSave, Outcome, Tally
from .graph import Graph

_GRAVEST_FIRST: tuple[Outcome, ...] = ("error", "related", "silent", "clean", "unchecked")
_MOST_CLEAN_GRAPHS = 4


def with_steps_merged(findings: Sequence[Finding], graph: Graph) -> list[Finding]:
    """Steps with no part of the forward pass between them spoil it together, and have one cure."""
    kept: list[Finding] = []
    for finding in findings:
        position = next((n for n, other in enumerate(kept) if _are_consecutive_steps(other, finding, graph)), None)
        if position is None or finding.mutation.site is None:
            kept.append(finding)
            continue
        first = kept[position]
        own_save = OtherSave(finding.tensor.label, finding.consumer.node, finding.consumer.site)
        mutation = replace(first.mutation, further_steps=(*first.mutation.further_steps, finding.mutation.site))
        kept[position] = replace(first, mutation=mutation, others=(*first.others, own_save, *finding.others))
    return kept


def _are_consecutive_steps(first: Finding, second: Finding, graph: Graph) -> bool:
    events = [event for each in (first, second) for event in each.timeline if event.role == "overwritten"]
    if not (first.mutation.optimizer and second.mutation.optimizer) or len(events) != 2:
        return False
    start, end = sorted(event.ticks[1] for event in events)
    return not any(start < (node.tick or 0) < end for node in graph.nodes)


def merged(diagnoses: Sequence[Diagnosis]) -> Diagnosis:
    gravest_first = sorted(diagnoses, key=lambda diagnosis: _GRAVEST_FIRST.index(diagnosis.outcome))
    findings: dict[object, Finding] = {}
    graphs: list[Graph] = []
    for diagnosis in gravest_first:
        fresh = [finding for finding in diagnosis.findings if finding.cause not in findings]
        for finding in fresh:
            findings[finding.cause] = replace(
                finding, graph=None if finding.graph is None else finding.graph + len(graphs)
            )
        graphs += diagnosis.graphs if fresh or not findings else ()
    return Diagnosis(
        gravest_first[0].outcome if diagnoses else "unchecked",
        tuple(findings.values()),
        tuple(graphs if findings else graphs[:_MOST_CLEAN_GRAPHS]),
        tuple(dict.fromkeys(cell for diagnosis in diagnoses for cell in diagnosis.cells)),
        Tally(*map(sum, zip(*(astuple(diagnosis.tally) for diagnosis in diagnoses), strict=True))),
        diagnoses[-1].ended_by if diagnoses else None,
        kept_going=any(diagnosis.kept_going for diagnosis in diagnoses),
        incomplete=any(diagnosis.incomplete for diagnosis in diagnoses),
        raised_in=next((diagnosis.raised_in for diagnosis in diagnoses if diagnosis.raised_in), None),
        is_lost=any(diagnosis.is_lost for diagnosis in diagnoses),
    )
