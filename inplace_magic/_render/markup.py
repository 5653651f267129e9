"""Builds HTML and SVG as element trees, so that the user's text can only ever be text."""

from __future__ import annotations

import functools
import json
import re
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from .text import printable

Child = Element | str | None
# Each output carries the styles, so they go without comments and indentation.
_UNNEEDED_CSS = re.compile(r"/\*.*?\*/\n*|^ +", re.DOTALL | re.MULTILINE)


def element(tag: str, classes: str | None = None, *children: Child, **attributes: object) -> Element:
    """A new element. Children and attributes that are None are left out, and `data_id=1` stands for `data-id="1"`."""
    made = Element(tag)
    if classes:
        made.set("class", printable(classes))
    for name, value in attributes.items():
        if value is not None:
            made.set(name.replace("_", "-"), printable(str(value)))
    for child in children:
        if isinstance(child, Element):
            made.append(child)
        elif child:
            _append_text(made, printable(child))
    return made


def _append_text(parent: Element, text: str) -> None:
    # ElementTree keeps the text that follows a child on that child.
    if len(parent):
        last = parent[-1]
        last.tail = (last.tail or "") + text
    else:
        parent.text = (parent.text or "") + text


def button(classes: str, *children: Child, **attributes: object) -> Element:
    return element("button", classes, *children, type="button", **attributes)


def copy_button(label: str, text: str, classes: str = "quiet") -> Element:
    # As JSON, tabs and line ends reach the clipboard unchanged.
    return button(classes, label, data_copy=json.dumps(text))


def verbatim(classes: str, source: str) -> Element:
    """A `<pre>` that keeps the tabs and line ends, so that its text can be selected and run."""
    block = element("pre", classes)
    parts = re.split(r"([\t\n])", source)
    block.text = "".join(part if number % 2 else printable(part) for number, part in enumerate(parts))
    return block


def prose(text: str) -> list[Child]:
    """The text as children for an element, with the names in `backticks` set as code."""
    parts = text.split("`")
    return [element("code", "name", part) if number % 2 else part for number, part in enumerate(parts)]


def stylesheet(*names: str) -> Element:
    """One `<style>` element for these files of assets/."""
    sheet = Element("style")
    sheet.text = _UNNEEDED_CSS.sub("", "".join(map(asset, names)))
    return sheet


def serialise(tree: Element) -> str:
    return tostring(tree, "unicode", method="html")


@functools.cache
def asset(name: str) -> str:
    """The text of a file in assets/."""
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")
