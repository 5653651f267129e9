"""The report as HTML."""

from __future__ import annotations

import html

from .._facts import Diagnosis
from .text import to_text


def to_html(diagnosis: Diagnosis) -> str:
    return f"<pre>{html.escape(to_text(diagnosis))}</pre>"
