"""Packs a report as one piece of HTML: the static form, and a script that replaces it with the interactive one."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from ..._facts import Diagnosis
from ..markup import asset, element, serialise, stylesheet
from .explorer import interactive_report
from .static import static_report
from .tab import Tab

# They share one scope, in the browser as in the type check.
_SCRIPTS = ("dom.js", "viewport.js", "picture.js", "explorer.js", "timeline.js", "notebook.js", "report.js")


def fragment(diagnosis: Diagnosis, tabs: Sequence[Tab], in_panel: bool = False) -> str:
    # The first sheet is apart because a downloaded SVG takes it along.
    sheets = (stylesheet("picture.css"), stylesheet("story.css", "theme.css", "explorer.css"))
    markup = "".join(map(serialise, (*sheets, interactive_report(diagnosis, tabs, in_panel))))
    # Some front ends move scripts, so this one finds its report by a class that no different report has.
    name = f"inplace-magic-{hashlib.sha256(markup.encode()).hexdigest()[:16]}"
    static = serialise(element("div", f"inplace-magic {name}", static_report(diagnosis, tabs)))
    code = "".join(map(asset, _SCRIPTS))
    return (
        f'{static}\n<script>(() => {{\n"use strict";\n{code}\nupgrade("{name}", {_literal(markup)});\n}})();</script>'
    )


def _literal(text: str) -> str:
    """A JavaScript template literal that nothing in `text` can end, nor the script element around it."""
    escaped = re.sub(r"[\\`$]", r"\\\g<0>", text)
    return "`" + re.sub(r"<(?=/script|!--)", r"\\x3c", escaped, flags=re.IGNORECASE) + "`"
