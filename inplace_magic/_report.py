"""The public face of a diagnosis."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._facts import Diagnosis, serial
from ._render.text import to_text

if TYPE_CHECKING:
    from ipywidgets import Widget


SUFFIXES = (".html", ".json", ".txt", ".svg", ".dot", ".patch")
NO_PATCH = "the report has no fix that edits a file"


class Report:
    """What a check found. It holds no tensors, and it loads and renders without torch."""

    def __init__(self, diagnosis: Diagnosis | Callable[[], Diagnosis]) -> None:
        self._source = diagnosis

    @property
    def _diagnosis(self) -> Diagnosis:
        # Most clean reports are never read, so their source lines are looked up only on demand.
        if callable(self._source):
            self._source = self._source()
        return self._source

    def __reduce__(self) -> tuple[type[Report], tuple[Diagnosis]]:
        return Report, (self._diagnosis,)

    def __str__(self) -> str:
        return to_text(self._diagnosis)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON data; see docs/report-format.md."""
        return serial.to_data(self._diagnosis)

    def to_html(self) -> str:
        """A self-contained HTML fragment: the story beside the graph explorer."""
        from ._render.html import to_html

        return to_html(self._diagnosis)

    def to_dot(self) -> str:
        """The graph of the first finding, or of a clean step, in Graphviz's language."""
        from ._render.graph.pictures import to_dot

        return to_dot(self._diagnosis)

    def widget(self) -> Widget:
        """An ipywidgets panel that can unfold and filter the graph. It needs a running kernel."""
        from ._render.widget import panel

        return panel(self._diagnosis)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report in the format that the suffix names: .html, .json, .txt, .svg, .dot or .patch.

        A patch holds the first fixes' edits to files, for `git apply`. Where there are none, this raises ValueError.
        """
        from ._render.graph.pictures import to_svg
        from ._render.html import to_page

        formats: dict[str, Callable[[], str]] = {
            ".html": lambda: to_page(self._diagnosis),
            ".json": lambda: json.dumps(self.to_dict()),
            ".txt": lambda: f"{self}\n",
            ".svg": lambda: to_svg(self._diagnosis),
            ".dot": self.to_dot,
            ".patch": self._to_patch,
        }
        target = Path(path)
        suffix = target.suffix.lower()
        if suffix not in SUFFIXES:
            raise ValueError(f"cannot save a report as {target.name!r}: end the name in one of {', '.join(SUFFIXES)}")
        errors = "surrogateescape" if suffix == ".patch" else "backslashreplace"  # a patch has its files' own bytes
        # Encoded before the file is opened, so that a failure leaves an existing file whole.
        target.write_bytes(formats[suffix]().encode("utf-8", errors))

    def _to_patch(self) -> str:
        if not self._diagnosis.patch:
            raise ValueError(f"cannot save a patch: {NO_PATCH}")
        return self._diagnosis.patch

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Report:
        """Read a report that was saved as .json."""
        try:
            return cls(serial.from_data(json.loads(Path(path).read_bytes())))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ValueError(f"{path}: not a report saved as JSON ({error})") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


_last: Report | None = None


def last_report() -> Report | None:
    """The report of the latest check, or None if there has been none."""
    return _last


def remember(report: Report) -> None:
    global _last
    _last = report
