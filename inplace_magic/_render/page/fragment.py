"""Packs a report as one piece of HTML: the static form, and a script that replaces it with the interactive one."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from ..._facts import Diagnosis
from ..markup import asset, element, serialise, stylesheet
from ..messages import hints
from .interactive import interactive_report
from .static import static_report
from .tab import Tab

# They share one scope, in the browser as in the type check.
_SCRIPTS = (
    "dom.js",
    "viewport.js",
    "picture.js",
    "explorer.js",
    "timeline.js",
    "clipboard.js",
    "notebook.js",
    "keys.js",
    "scrolling.js",
    "fixing.js",
    "report.js",
)
# Each output carries the scripts, so they go without JSDoc, lines of comment and indentation.
_UNNEEDED = re.compile(r"^ *(/\*\*.*?\*/\n?|//[^\n]*\n)|^ +", re.DOTALL | re.MULTILINE)


def fragment(diagnosis: Diagnosis, tabs: Sequence[Tab], in_panel: bool = False) -> str:
    """The HTML of a report, with all its styles and scripts."""
    parts = (
        stylesheet("picture.css"),  # apart from the others, because a downloaded SVG takes it along
        stylesheet("message.css", "theme.css", "explorer.css"),
        interactive_report(diagnosis, tabs, in_panel),
    )
    interactive = "".join(map(serialise, parts))

    # Some front ends move scripts, so this one finds its report by a class that no different report has.
    digest = hashlib.sha256(interactive.encode()).hexdigest()
    name = f"inplace-magic-{digest[:16]}"
    static = element("div", f"inplace-magic {name}", static_report(diagnosis, tabs))

    page_styles = asset("notebook.css")
    lines = (
        serialise(static),
        "<script>(() => {",
        '"use strict";',
        _UNNEEDED.sub("", "".join(map(asset, _SCRIPTS))),
        f'upgrade("{name}", {_literal(interactive)}, {_literal(page_styles)});',
        "})();</script>",
    )
    return "\n".join(lines)


def stand_in(diagnosis: Diagnosis, tabs: Sequence[Tab]) -> str:
    """What a saved or exported notebook shows where the panel was."""
    title = element("summary", None, hints.WITHOUT_PANEL)
    details = element("details", "inplace-magic-stand-in", title, static_report(diagnosis, tabs))
    return serialise(stylesheet("stand-in.css")) + serialise(details)


def _literal(text: str) -> str:
    """A JavaScript template literal that nothing in `text` can end, nor the script element around it."""
    escaped = re.sub(r"[\\`$]", r"\\\g<0>", text)
    return "`" + re.sub(r"<(?=/script|!--)", r"\\x3c", escaped, flags=re.IGNORECASE) + "`"
