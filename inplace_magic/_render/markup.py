"""Builds HTML and SVG as element trees, so that the user's text can only ever be text."""

from __future__ import annotations

import functools
import json
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from .text import printable

Child = Element | str | None


def element(tag: str, classes: str | None = None, *children: Child, **attributes: object) -> Element:
    """Children and attributes that are None are left out. `data_step=1` stands for `data-step="1"`."""
    values = {"class": classes or None, **attributes}
    made = Element(tag, {name.replace("_", "-"): printable(str(v)) for name, v in values.items() if v is not None})
    for child in children:
        if isinstance(child, Element):
            made.append(child)
        elif child and len(made):
            made[-1].tail = (made[-1].tail or "") + printable(child)
        elif child:
            made.text = (made.text or "") + printable(child)
    return made


def button(classes: str, *children: Child, **attributes: object) -> Element:
    return element("button", classes, *children, type="button", **attributes)


def copy_button(label: str, text: str) -> Element:
    # As JSON, tabs and line ends reach the clipboard unchanged.
    return button("quiet", label, data_copy=json.dumps(text))


def prose(text: str) -> list[Child]:
    """Sets the names that `backticks` mark as code."""
    parts = text.split("`")
    return [element("code", "name", part) if number % 2 else part for number, part in enumerate(parts)]


def stylesheet(*names: str) -> Element:
    sheet = Element("style")
    sheet.text = "".join(map(asset, names))
    return sheet


def serialise(tree: Element) -> str:
    return tostring(tree, "unicode", method="html")


@functools.cache
def asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")
