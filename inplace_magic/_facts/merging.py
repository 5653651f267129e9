"""One diagnosis for a whole notebook."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace

from .findings import Diagnosis, Finding, Outcome, Tally
from .graph import Graph

_GRAVEST_FIRST: tuple[Outcome, ...] = ("error", "related", "silent", "clean", "unchecked")
_MOST_CLEAN_GRAPHS = 4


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
    )
