"""The report for where scripts do not run. Notebooks strip `<style>` and `<svg>` from output that they do not trust."""

from __future__ import annotations

import base64
import functools
import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ..._facts import Cell, Diagnosis
from ..graph import svg
from ..graph.pictures import NoPicture, Picture
from ..markup import asset, element, prose
from ..messages.remedies import joint_remedy
from ..messages.summary import summary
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
    report.extend(message_markup.notes(diagnosis))
    report.extend(message_markup.own_patch(diagnosis))
    if remedy := joint_remedy(diagnosis):
        report.append(message_markup.joint_answer(remedy, diagnosis.cells))
    for tab in tabs:
        report.append(element("div", "chapter", *_tab(tab, diagnosis.cells)))

    for part in report.iter():
        part[:] = [child for child in part if child.get("class") not in ("buttons", "outcome")]
        part.attrib.pop("data-changes", None)
        if style := _style_for(part.get("class", "")):
            part.set("style", style)
    return report


def _tab(tab: Tab, cells: Sequence[Cell]) -> Iterator[Element]:
    if tab.message is None:
        yield from map(_still, tab.pictures)
        return
    yield message_markup.headline(tab.message)
    yield message_markup.answer(tab.message, cells)
    yield element("div", "story", message_markup.excerpts(tab.message))
    yield from map(_still, tab.pictures[:1])
    yield message_markup.guidance(tab.message, cells)


def _still(picture: Picture | NoPicture) -> Element:
    """The picture as an `<img>`, or the reason why there is none."""
    if isinstance(picture, NoPicture):
        return element("div", "summary", *prose(picture.reason))
    description = "The layers and their gradients" if picture.view == "overview" else "The autograd graph"
    data = base64.b64encode(svg.as_file(picture.drawn).encode()).decode()
    return element("img", "still", src=f"data:image/svg+xml;base64,{data}", alt=description)


@functools.cache
def _style_for(classes: str) -> str:
    """The declarations of message.css that apply to an element with these classes."""
    sheet = _CSS_COMMENT.sub("", asset("message.css"))
    words = []
    for name, declarations in _CSS_RULE.findall(sheet):
        if name in classes.split():
            words += declarations.split()
    return " ".join(words)
