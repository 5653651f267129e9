"""Joins findings that are one problem, and the diagnoses of a notebook's cells."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import astuple, replace

from .findings import Diagnosis, Finding, OtherSave, Outcome, Tally
from .graph import Graph
from .training import LEARNING, TrainingRow

_GRAVEST_FIRST: tuple[Outcome, ...] = ("error", "related", "silent", "clean", "unchecked")
_MOST_CLEAN_GRAPHS = 4


def with_steps_merged(findings: Sequence[Finding], graph: Graph) -> list[Finding]:
    """Steps with no part of the forward pass between them spoil it together, and have one cure."""
    kept: list[Finding] = []
    node_ticks = sorted(node.tick for node in graph.nodes if node.tick)
    first_in_gap: dict[int, int] = {}  # a position in `kept`, by the number of nodes before its step
    for finding in findings:
        position = len(kept)
        if (tick := _tick_of_step(finding)) is not None:
            position = first_in_gap.setdefault(bisect.bisect_left(node_ticks, tick), position)
        if position == len(kept) or finding.mutation.site is None:
            kept.append(finding)
            continue
        first = kept[position]
        own_save = OtherSave(finding.tensor.label, finding.consumer.node, finding.consumer.site)
        mutation = replace(first.mutation, further_steps=(*first.mutation.further_steps, finding.mutation.site))
        kept[position] = replace(first, mutation=mutation, others=(*first.others, own_save, *finding.others))
    return kept


def _tick_of_step(finding: Finding) -> int | None:
    ticks = [event.ticks[1] for event in finding.timeline if event.role == "overwritten"]
    return ticks[0] if finding.mutation.optimizer and len(ticks) == 1 else None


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
    # Fixes that were combined for one check are right for the whole only if that check has all the findings.
    complete = [diagnosis for diagnosis in diagnoses if len(diagnosis.findings) == len(findings)]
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
        notes=tuple({note.cause_and_line: note for each in diagnoses for note in each.notes}.values()),
        training=_latest_rows(diagnoses),
        all_fixes=complete[0].all_fixes if complete else None,
        files=tuple(dict.fromkeys(file for diagnosis in diagnoses for file in diagnosis.files)),
        caveats=tuple({caveat.reason: caveat for each in diagnoses for caveat in each.caveats}.values()),
        is_lost=any(diagnosis.is_lost for diagnosis in diagnoses),
    )


def _latest_rows(diagnoses: Sequence[Diagnosis]) -> tuple[TrainingRow, ...]:
    """Each parameter's row from the last check in which it learned; failing that, from the last in which it ran."""
    rows = [row for diagnosis in diagnoses for row in diagnosis.training]
    chosen = {name: row for row in sorted(rows, key=lambda row: row.status in LEARNING) for name in row.parameters}
    kept = []
    for row in rows:
        norms = dict(zip(row.parameters, row.gradient_norms, strict=True))
        own = {name: norm for name, norm in norms.items() if chosen[name] is row}
        if own or not row.parameters:
            kept.append(replace(row, parameters=tuple(own), gradient_norms=tuple(own.values())))
    return tuple(kept)
