"""The report for where scripts do not run. Notebooks strip `<style>` and `<svg>` from output that they do not trust."""

from __future__ import annotations

import base64
import functools
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Diagnosis
from ..graph import svg
from ..graph.pictures import NoPicture
from ..markup import asset, element, prose
from ..messages.wording import summary
from . import message_markup
from .tab import Tab


def static_report(diagnosis: Diagnosis, tabs: Sequence[Tab]) -> Element:
    line = summary(diagnosis)
    parts = [element("div", "summary", *prose(line)) if line else None]
    parts += [element("div", "chapter", *_tab(tab)) for tab in tabs]
    # MathJax would typeset what lies between two dollar signs.
    report = element("div", "report tex2jax_ignore mathjax_ignore", *parts)
    for part in report.iter():
        part[:] = [child for child in part if child.tag != "button"]
        if style := _style_for(part.get("class", "")):
            part.set("style", style)
    return report


def _tab(tab: Tab) -> Iterator[Element]:
    message = tab.message
    if message:
        yield message_markup.headline(message)
    for picture in tab.pictures[:1]:
        if isinstance(picture, NoPicture):
            yield element("div", "summary", *prose(picture.reason))
        else:
            source = "data:image/svg+xml;base64," + base64.b64encode(svg.as_file(picture.drawn).encode()).decode()
            yield element("img", "still beside" if message else "still", src=source, alt="The autograd graph")
    if message:
        yield message_markup.steps(message)
        yield message_markup.guidance(message, cells=())


@functools.cache
def _style_for(classes: str) -> str:
    """The declarations of story.css that apply to an element with these classes."""
    sheet = re.sub(r"/\*.*?\*/", "", asset("story.css"), flags=re.DOTALL)
    rules = re.findall(r"\.([\w-]+) \{([^}]*)\}", sheet)
    return " ".join(word for name, declarations in rules if name in classes.split() for word in declarations.split())
