"""One tab of a report: a finding, or the graph of a clean step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._facts import Diagnosis, Event
from ..graph.pictures import NoPicture, Picture
from ..phrases import line_of
from ..story import Story
from ..wording import tell


@dataclass(frozen=True)
class Chapter:
    title: str
    story: Story | None
    timeline: Sequence[Event]
    pictures: Sequence[Picture | NoPicture]

    @classmethod
    def of(cls, diagnosis: Diagnosis, number: int, pictures: Sequence[Picture | NoPicture] = ()) -> Chapter:
        if not diagnosis.findings:
            site = diagnosis.graphs[number].backward
            return cls(f"{site.expression} · {line_of(site)}" if site else "backward", None, (), pictures)
        finding = diagnosis.findings[number]
        story, site = tell(finding, diagnosis), finding.mutation.site
        parts = (finding.tensor.label or story.code.replace("-", " "), f"line {site.line}" if site else None)
        return cls(" · ".join(filter(None, parts)), story, finding.timeline, pictures)
