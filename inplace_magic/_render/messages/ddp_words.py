"""What the messages for both errors of DistributedDataParallel say."""

from __future__ import annotations

from ..._facts import Finding


def way_on(finding: Finding) -> str:
    """What to do after the edit. A new wrapper around the same model would fail too."""
    wrapper = finding.wrapper or "your_ddp_model"
    return (
        "DDP cannot go on with this model after the error. "
        f"In a notebook, run `import copy` and `fresh = copy.deepcopy({wrapper}.module)`. "
        "`fresh` has the same weights. Give `fresh` to `DistributedDataParallel`, and create the optimizer again."
    )
