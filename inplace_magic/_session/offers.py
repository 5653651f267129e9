"""What `%autograd_fix` needs of a check besides its report. It lasts for as long as the report does."""

from __future__ import annotations

import weakref
from dataclasses import dataclass

from .._facts import Diagnosis
from .._fix.workspace import Workspace
from .._record.reader import Leaf
from .._report import Report


@dataclass(frozen=True)
class Offer:
    """A report's fixes, with the state of things for which they were made."""

    diagnosis: Diagnosis
    workspace: Workspace
    started: int  # the tick at which the check began
    half_computed: list[Leaf]  # the parameters whose gradients the failure has kept from their step


offers: weakref.WeakKeyDictionary[Report, Offer] = weakref.WeakKeyDictionary()
