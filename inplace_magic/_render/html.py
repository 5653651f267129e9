"""The report as HTML, self-contained: it needs no kernel and no network."""

from __future__ import annotations

from .._facts import Diagnosis, grouped
from .._util.collector import collector_paused
from .graph.pictures import Picture, clean_pictures, overview_pictures, pictures_of
from .graph.subject import Subjects
from .markup import serialise
from .page.fragment import fragment
from .page.static import static_report
from .page.tab import Tab

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>autograd_check</title>
</head>
<body style="max-width: 1180px; margin: 16px auto; padding: 0 12px">
{}
</body>
</html>
"""


def to_html(diagnosis: Diagnosis) -> str:
    """The report as a fragment for a notebook, where a run without findings gets one quiet line."""
    if diagnosis.findings:
        return _full(diagnosis)
    return _quiet(diagnosis)


def to_page(diagnosis: Diagnosis) -> str:
    """The report as a file of its own, which shows the layers and graphs of a clean run too."""
    if diagnosis.findings or diagnosis.graphs:
        return _PAGE.format(_full(diagnosis))
    return _PAGE.format(_quiet(diagnosis))


def _quiet(diagnosis: Diagnosis) -> str:
    return serialise(static_report(diagnosis, tabs=()))


@collector_paused()
def _full(diagnosis: Diagnosis) -> str:
    diagnosis = grouped(diagnosis)
    subjects = Subjects(diagnosis)
    if not diagnosis.findings:
        return fragment(diagnosis, [Tab.of(diagnosis, 0, clean_pictures(diagnosis, subjects))])
    overview = overview_pictures(diagnosis, subjects.learning)
    tabs = []
    for number in range(len(subjects)):
        pictures = pictures_of(subjects, number)
        if pictures and isinstance(pictures[0], Picture):
            pictures += overview
        tabs.append(Tab.of(diagnosis, number, pictures))
    return fragment(diagnosis, tabs)
