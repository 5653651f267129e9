"""The timeline under the explorer: the forwards, writes, backwards and optimizer steps around a finding."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

from ..._facts import Event
from ..markup import Child, button, element
from ..messages import hints
from ..messages.message import Message
from .inspector import Cards


def timeline(events: Sequence[Event], message: Message, cards: Cards) -> Element:
    """A row of the events. One that has an excerpt in the message bears that excerpt's number."""
    head = element(
        "div",
        "timeline-head",
        element("b", None, "Timeline"),
        button("quiet", "←", data_action="earlier", aria_label="Earlier event"),
        button("quiet", "→", data_action="later", aria_label="Later event"),
        element("div", "moment", hints.STEP_THROUGH, aria_live="polite"),
    )
    numbers = {excerpt.role: number for number, excerpt in enumerate(message.excerpts, 1)}
    row = element("div", "events")
    for event in _each_step_once(events):
        number = numbers.get(event.role) if event.role else None
        row.append(_event(event, number, cards))
    return element("div", "timeline", head, row)


def _each_step_once(events: Sequence[Event]) -> list[Event]:
    """The events, with a step and the writes of its own call as one. A step with a closure is recorded as both."""
    result: list[Event] = []
    for event in events:
        steps = [earlier for earlier in result if earlier.kind == "step"]
        if not (event.kind == "write" and steps and _is_same_call(steps[-1], event)):
            result.append(event)
            continue
        step = steps[-1]
        result.remove(step)  # it goes where it wrote, after whatever its closure ran
        first_tick = step.ticks[0] if step.role else event.ticks[0]
        result.append(
            replace(step, ticks=(first_tick, event.ticks[1]), version=event.version, role=step.role or event.role)
        )
    return result


def _is_same_call(step: Event, write: Event) -> bool:
    if step.site is None or write.site is None:
        return False
    return all(getattr(step.site, part) == getattr(write.site, part) for part in ("where", "line", "underline"))


def _event(event: Event, number: int | None, cards: Cards) -> Element:
    if event.role:
        classes = f"event {event.role}"
        label = event.label
    else:
        classes = "event"
        label = event.label.removeprefix("forward")  # its kind says that already
    version = " " if event.version is None else f"v{event.version}"
    kind = event.kind if event.count == 1 else "…"
    first_tick, last_tick = event.ticks
    return button(
        classes,
        element("span", "version", version),
        element("span", "dot", str(number) if number else None),
        element("span", "kind", kind),
        element("span", "what", *_breakable(label)),
        title=event.label,
        data_step=number,
        data_ticks=f"{first_tick} {last_tick}",
        data_version=event.version,
        data_source=cards.add_source(event.site),
    )


def _breakable(code: str) -> Iterator[Child]:
    """The code with a chance to break before each dot or bracket, so that no line ends in the middle of a name."""
    for part in re.split(r"(?=[.(\[])", code):
        yield part
        yield element("wbr")
