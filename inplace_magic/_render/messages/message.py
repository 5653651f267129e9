"""The words of a report, shared by every format. In prose, `backticks` mark the user's names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..._facts import Edit, Site

Severity = Literal["error", "silent", "caught", "note"]
Role = Literal["saved", "overwritten", "needed"]
Standing = Literal["verified", "changes", "unverified", "partial"]  # of a fix; it decides the colour of its verdict


@dataclass(frozen=True)
class Excerpt:
    """One numbered source excerpt."""

    role: Role  # which colour and shape it takes
    title: str  # "saved", "overwritten", "needed", or a related error's own word
    site: Site | None
    place: str  # "Cell In[1], line 23 · 2nd of 3 recorded runs · Conv2d model.layers.2", or "not observed"
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Remedy:
    """A fix, in words."""

    summary: str
    verdict: str  # what is known about its gradients
    standing: Standing
    edits: tuple[Edit, ...] = ()
    effect: str | None = None
    caveat: str | None = None  # that it is not enough by itself
    run_again: str | None = None  # which cells to run once it is applied
    command: str | None = None  # "%autograd_fix 2", or a flag of the command
    how_to_apply: str | None = None


@dataclass(frozen=True)
class Message:
    """All that a report says about one finding."""

    severity: Severity
    code: str  # "stale-parameter"; names a page under docs/findings
    headline: str
    excerpts: tuple[Excerpt, ...]
    notes: tuple[str, ...] = ()  # why this is an error, and what torch's message means
    advice: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    warnings: tuple[str, ...] = ()  # usual advice that would do harm here
    outlook: str | None = None  # what to do after the fix
    title: str | None = None  # the kind of a finding in plain words: "Overwritten result"
    is_unconfirmed: bool = False  # it is not known that the gradients are wrong
