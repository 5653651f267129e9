"""The report for where scripts do not run. Notebooks strip `<style>` and `<svg>` from output that they do not trust."""

from __future__ import annotations

import base64
import functools
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Diagnosis
from ..graph import svg
from ..graph.pictures import NoPicture, Picture
from ..markup import asset, element, prose
from ..messages.wording import summary
from . import message_markup
from .tab import Tab

_CSS_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
_CSS_RULE = re.compile(r"\.([\w-]+) \{([^}]*)\}")


def static_report(diagnosis: Diagnosis, tabs: Sequence[Tab]) -> Element:
    """Every tab in turn, with its styles in attributes and without buttons."""
    # MathJax would typeset what lies between two dollar signs.
    report = element("div", "report tex2jax_ignore mathjax_ignore")
    if line := summary(diagnosis):
        report.append(element("div", "summary", *prose(line)))
    for tab in tabs:
        report.append(element("div", "chapter", *_tab(tab)))

    for part in report.iter():
        part[:] = [child for child in part if child.tag != "button"]
        if style := _style_for(part.get("class", "")):
            part.set("style", style)
    return report


def _tab(tab: Tab) -> Iterator[Element]:
    message = tab.message
    if message:
        yield message_markup.headline(message)
    if tab.pictures:
        yield _still(tab.pictures[0], classes="still beside" if message else "still")
    if message:
        yield message_markup.excerpts(message)
        yield message_markup.guidance(message, cells=())


def _still(picture: Picture | NoPicture, classes: str) -> Element:
    """The picture as an `<img>`, or the reason why there is none."""
    if isinstance(picture, NoPicture):
        return element("div", "summary", *prose(picture.reason))
    data = base64.b64encode(svg.as_file(picture.drawn).encode()).decode()
    return element("img", classes, src=f"data:image/svg+xml;base64,{data}", alt="The autograd graph")


@functools.cache
def _style_for(classes: str) -> str:
    """The declarations of message.css that apply to an element with these classes."""
    sheet = _CSS_COMMENT.sub("", asset("message.css"))
    words = []
    for name, declarations in _CSS_RULE.findall(sheet):
        if name in classes.split():
            words += declarations.split()
    return " ".join(words)
