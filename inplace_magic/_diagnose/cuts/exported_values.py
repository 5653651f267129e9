"""Finds the cuts whose values reach a loss as Python numbers or arrays, where no mode sees what becomes of them."""

from __future__ import annotations

from ..._record.reader import CallStack, CutOrigins, CutPlace, Passage, Reader, merged
from ..._source.derived_values import is_computed_from
from ..sites.calls import user_calls


def exported_origins(reader: Reader, backward: CallStack) -> CutOrigins:
    """The origins of the numbers and arrays that the loss of a backward was computed from."""
    origins: CutOrigins = {}
    calls_of_backward = user_calls(backward)
    for export, its_origins in reader.exports().items():
        if calls_of_backward and is_computed_from(calls_of_backward[0], user_calls(export)):
            origins = merged(origins, its_origins)
    return {cut: _way_back(cut) for cut in origins}


def _way_back(cut: CutPlace) -> Passage:
    """An array can reach a loss only as a new tensor. A number may be a mere factor."""
    return Passage.REBUILT if cut.went_to_numpy and cut.kind == "detach" else Passage.BLOCKED
