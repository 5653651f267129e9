"""One tab of a report: a finding, or the graph of a clean step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._facts import Diagnosis, Event
from ..graph.pictures import NoPicture, Picture
from ..messages.message import Message
from ..messages.wording import clean_tab_title, message_for, tab_title


@dataclass(frozen=True)
class Tab:
    """All that one tab shows. That of a clean step has no message and no timeline."""

    title: str
    message: Message | None
    timeline: Sequence[Event]
    pictures: Sequence[Picture | NoPicture]

    @classmethod
    def of(cls, diagnosis: Diagnosis, number: int, pictures: Sequence[Picture | NoPicture] = ()) -> Tab:
        """The tab for the finding with that number or, in a run without findings, for that graph."""
        if not diagnosis.findings:
            title = clean_tab_title(diagnosis.graphs[number].backward)
            return cls(title=title, message=None, timeline=(), pictures=pictures)
        finding = diagnosis.findings[number]
        message = message_for(finding, diagnosis)
        return cls(title=tab_title(finding), message=message, timeline=finding.timeline, pictures=pictures)
