"""What the names of torch's graph nodes mean, and those of its private ops. Importing this does not import torch."""

from __future__ import annotations

import re

# It adds a gradient to a leaf's `.grad`.
LEAF = "AccumulateGrad"
# It wraps the node of a write to a view, and does not show what that node has saved.
VIEW_WRITE = "CopySlices"
# A Linear makes one of its weight.
TRANSPOSE = "TBackward0"
LOG_SOFTMAX = "LogSoftmaxBackward0"
# A layer with a full backward hook has one on each side.
MODULE_HOOK = "BackwardHookFunctionBackward"

# The nodes whose gradient is zero wherever it is defined, each with its op.
FLAT_OPS = {f"{op.title()}Backward0": op for op in ("round", "floor", "ceil", "trunc", "sign", "sgn")}
FLAT_OPS["RoundBackward1"] = "round"

# It repeats values without copying them.
EXPAND = "ExpandBackward0"

# The op with which DistributedDataParallel overwrites its buffers.
BUFFER_BROADCAST_OP = "_broadcast_coalesced"
# It is `copy_` for several tensors at once.
COPY_EACH_OP = "_foreach_copy_"

_RESHAPE = re.compile(
    r"(T|Transpose|View|UnsafeView|AsStrided|ReshapeAlias|Alias|Expand|Squeeze|Unsqueeze|Clone)Backward\d*"
)
_WEIGHT_CONVERSIONS = (TRANSPOSE, "ToCopyBackward0", "ViewBackward0", "PermuteBackward0")

# These are how names start.
_SUMS = ("Add", "Sub", "Rsub", "Neg", "Sum", "Mean", "Stack", "Cat", "ToCopy", "Clone", "View", "Squeeze", "Unsqueeze")
_SUMS_OF_PRODUCTS = ("Addmm", "Addc", "Addb")
_PRODUCTS = ("Mul", "Div")
_LIMITING = re.compile(
    r"(Exp|Sigmoid|Tanh|(Log)?Softmax|Softplus|Relu|Abs|Clamp(Min|Max)?|Pow|Sqrt|Tri[lu])Backward\d*"
)
_LAYERS = ("Embedding", "Mm", "Addmm", "Convolution")
_AGAINST_LABELS = ("NllLoss", "LogSoftmax", "MseLoss", "SmoothL1Loss", "HuberLoss", "CtcLoss", "Sub")
_OF_TWO_VALUES = ("Sub", "Mul", "Div", "MseLoss", "L1Loss", "SmoothL1Loss", "HuberLoss", "KlDiv", "BinaryCrossEntropy")


def without_namespace(name: str) -> str:
    """A node's name without its C++ namespace. That of a template stays whole."""
    return name if "<" in name else name.rpartition("::")[2]


def op_of(name: str) -> str:
    """The op in a node's name: "LogSoftmax" for "LogSoftmaxBackward0"."""
    return re.sub(r"Backward\d*$", "", name) or name


def hides_its_saves(name: str) -> bool:
    """Whether the node stands for others, as that of a write to a view or of a TorchScript graph does."""
    return name == VIEW_WRITE or "Graph" in name


def is_reshape(name: str) -> bool:
    """Whether the node's result has only its input's values."""
    return _RESHAPE.fullmatch(name) is not None


def is_weight_conversion(name: str) -> bool:
    """Whether it is a change of shape or of type, of the sort that a layer makes to its weight before using it."""
    return name in _WEIGHT_CONVERSIONS


def is_sum(name: str) -> bool:
    """Whether the node only adds terms up or passes them on."""
    return name.startswith(_SUMS) and not name.startswith(_SUMS_OF_PRODUCTS)


def is_product(name: str) -> bool:
    """Whether the node multiplies or divides."""
    return name.startswith(_PRODUCTS)


def limits_its_result(name: str) -> bool:
    """Whether programs use the node's op to keep a trained value in a range."""
    return _LIMITING.fullmatch(name) is not None


def is_layer(name: str) -> bool:
    """Whether the node is that of an embedding, a linear layer or a convolution."""
    return name.startswith(_LAYERS)


def compares_with_labels(name: str) -> bool:
    """Whether the node sets a prediction against labels or targets."""
    return name.startswith(_AGAINST_LABELS)


def weighs_or_compares(name: str) -> bool:
    """Whether the node weighs one value by another, or measures how far apart the two are."""
    return name.startswith(_OF_TWO_VALUES)
