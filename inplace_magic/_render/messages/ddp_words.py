"""What the messages for both errors of DistributedDataParallel say."""

from __future__ import annotations

from ..._facts import Finding


def way_on(finding: Finding) -> str:
    """A new wrapper around the same model would fail too, and a copy of the model would keep the old `forward`."""
    wrapper = finding.wrapper or "your_ddp_model"
    return (
        "DDP cannot go on with this model after the error. "
        f"In a notebook, first keep your weights: `weights = {wrapper}.module.state_dict()`. "
        "Then make the edit, build a new model, and call its `load_state_dict(weights)`. "
        "Create the DDP wrapper and the optimizer again."
    )
