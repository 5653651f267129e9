"""One tab of a report: a finding, or the graph of a clean step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._facts import Diagnosis, Event
from ..graph.pictures import NoPicture, Picture
from ..messages.message import Message
from ..messages.phrases import line_of
from ..messages.wording import message_for


@dataclass(frozen=True)
class Tab:
    title: str
    message: Message | None
    timeline: Sequence[Event]
    pictures: Sequence[Picture | NoPicture]

    @classmethod
    def of(cls, diagnosis: Diagnosis, number: int, pictures: Sequence[Picture | NoPicture] = ()) -> Tab:
        if not diagnosis.findings:
            site = diagnosis.graphs[number].backward
            return cls(f"{site.expression} · {line_of(site)}" if site else "backward", None, (), pictures)
        finding = diagnosis.findings[number]
        message, site = message_for(finding, diagnosis), finding.mutation.site
        parts = (finding.tensor.label or message.code.replace("-", " "), f"line {site.line}" if site else None)
        return cls(" · ".join(filter(None, parts)), message, finding.timeline, pictures)
