"""Picks out the findings after which autograd's gradients may not be the true ones."""

from __future__ import annotations

import itertools

from ..._facts import Diagnosis, Finding, Mutation
from ..._observer import Recording

_IN_CUSTOM_FUNCTION = ("function forward", "function backward")  # its own backward accounts for its writes


def hidden_writes(diagnosis: Diagnosis, recording: Recording) -> tuple[Mutation, ...]:
    """The writes that change a result, and for which autograd records no op."""
    overwritten_results = [finding for finding in diagnosis.findings if finding.kind == "activation"]
    return tuple(finding.mutation for finding in overwritten_results if _is_hidden(finding, recording))


def _is_hidden(finding: Finding, recording: Recording) -> bool:
    if finding.mutation.route == "numpy":
        return _precedes_a_forward(finding)
    if finding.mutation.route in ("data", "rebind"):
        return True
    writes = recording.fix_context(finding, None).writes
    return any(write.is_hidden and write.within not in _IN_CUSTOM_FUNCTION for write in writes)


def _precedes_a_forward(finding: Finding) -> bool:
    """Whether the forward pass went on after the write, so that the loss may depend on the new values."""
    from_the_write = itertools.dropwhile(lambda event: event.role != "overwritten", finding.timeline)
    return any(event.kind == "forward" for event in from_the_write)
