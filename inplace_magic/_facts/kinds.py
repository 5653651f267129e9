"""One row for each kind of finding and of note. A kind's name is also that of its finder and of its message."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "activation",
    "stale_parameter",
    "buffer",
    "input",
    "leaf_inplace",
    "view_inplace",
    "overlap",
    "inference_tensor",
    "no_gradient",
    "nan_backward",
    "freed_graph",
    "checkpoint_mismatch",
    "ddp_unused",
    "ddp_ready_twice",
]

NoteKind = Literal[
    "no_gradient",
    "not_optimized",
    "discarded_gradient",
    "changed_training",
    "nan_loss",
    "nan_parameters",
    "kept_graph",
]

Family = Literal[
    "overwrite",  # a saved tensor was written to; these kinds share one finder and one message
    "forward_error",  # its finder is given a `FailedForward`
    "backward_error",  # its finder is given a `FailedBackward`
]


@dataclass(frozen=True)
class TorchError:
    """One of torch's error messages."""

    pattern: str
    detail: str | None = None  # tells the finder and the message which variety of the kind this is

    def search(self, text: str) -> re.Match[str] | None:
        return re.search(self.pattern, text, re.DOTALL)


@dataclass(frozen=True)
class KindRow:
    """What the stages need to know of a kind of finding."""

    family: Family
    title: str
    errors: tuple[TorchError, ...]  # the first that matches counts, within a row and from row to row
    overwritten: Literal["data", "model_state"] | None = None  # what the tensor of an overwrite is
    cuts_gradients: bool = False  # its fix is meant to change what learns, so the next run is not compared with it


OVERWRITTEN = TorchError(
    r"one of the variables needed for gradient computation has been modified by an inplace operation: "
    r"\[(?P<type>\S+) (?P<shape>.*?)\](?:, which is output \d+ of (?P<producer>.+?),)? "
    r"is at version (?P<current>\d+); expected version (?P<saved>\d+) instead\."
)
BROKEN_VIEW = TorchError("has been modified inplace")
FREED = TorchError("Trying to backward through the graph a second time")

KINDS: dict[Kind, KindRow] = {
    "activation": KindRow("overwrite", "Overwritten result", (OVERWRITTEN, BROKEN_VIEW), overwritten="data"),
    "stale_parameter": KindRow(
        "overwrite", "Overwritten weight", (OVERWRITTEN, BROKEN_VIEW), overwritten="model_state"
    ),
    "buffer": KindRow("overwrite", "Overwritten buffer", (OVERWRITTEN, BROKEN_VIEW), overwritten="model_state"),
    "input": KindRow("overwrite", "Overwritten input", (OVERWRITTEN, BROKEN_VIEW), overwritten="data"),
    "leaf_inplace": KindRow(
        family="forward_error",
        title="Trainable tensor changed in place",
        errors=(
            TorchError("a view of a leaf Variable that requires grad is being used in an in-place", "view"),
            TorchError("a leaf Variable that requires grad (is being|has been) used in an in-place"),
            # Under DataParallel, a replica's parameter is such a view.
            TorchError(r"of Broadcast\w* is a view and is being modified"),
        ),
    ),
    "view_inplace": KindRow(
        family="forward_error",
        title="View changed in place",
        errors=(
            TorchError(r"of BackwardHookFunction\w* is a view", "hook"),
            TorchError("This view was created inside a custom Function", "function"),
            TorchError("output of a function that returns multiple views", "multiple"),
            TorchError("A view was created in (no_grad|inference) mode", "no_grad"),
        ),
    ),
    "overlap": KindRow(
        family="forward_error",
        title="Shared memory",
        errors=(
            TorchError("more than one element of the written-to tensor refers to a single memory"),
            TorchError("some elements of the input tensor and the written-to tensor refer to a single", "partial"),
        ),
    ),
    "inference_tensor": KindRow(
        family="forward_error",
        title="Tensor from inference mode",
        errors=(
            TorchError("Inplace update to inference tensor outside InferenceMode"),
            TorchError("Inference tensors cannot be saved for backward", "saved"),
        ),
    ),
    "no_gradient": KindRow(
        family="backward_error",
        title="No gradient",
        errors=(
            TorchError(r"element \d+ of tensors does not require grad"),
            TorchError("not have been used in the graph", "unused"),
            TorchError("One of the differentiated Tensors does not require grad", "not_required"),
        ),
        cuts_gradients=True,
    ),
    "nan_backward": KindRow(
        family="backward_error",
        title="NaN gradient",
        errors=(TorchError(r"\AFunction '(?P<node>.+?)' returned nan values"),),
    ),
    "freed_graph": KindRow(
        family="backward_error",
        title="Graph used twice",
        errors=(FREED,),
    ),
    "checkpoint_mismatch": KindRow(
        family="backward_error",
        title="Checkpoint ran differently",
        errors=(
            TorchError("checkpoint: Recomputed values for the following tensors have different metadata"),
            TorchError("checkpoint: A different number of tensors was saved"),
            TorchError("checkpoint: trying to save more tensors during recomputation"),
            TorchError("An error happened while unpacking tensors; dumping logs"),  # any of those, under `debug=True`
        ),
    ),
    "ddp_unused": KindRow(
        family="forward_error",
        title="Unused layer under DDP",
        errors=(
            TorchError(r"\AExpected to have finished reduction(?:.*indices which did not [^:]*:(?P<indices>[ \d]+))?"),
        ),
    ),
    "ddp_ready_twice": KindRow(
        family="backward_error",
        title="Two gradients under DDP",
        errors=(TorchError(r"\AExpected to mark a variable ready only once(?:.*Parameter at index (?P<index>\d+))?"),),
    ),
}


def code_of(kind: Kind | NoteKind) -> str:
    """The code in a headline's brackets. For a finding, it is also the name of the page under docs/findings."""
    return kind.replace("_", "-")
