"""What a check found, as plain data: no tensor, node, frame or module, and no import of torch."""

from .findings import (
    OVERWRITES,
    Backward,
    Carrier,
    Cell,
    Consumer,
    Diagnosis,
    Edit,
    Event,
    Finding,
    Fix,
    Kind,
    Mutation,
    OtherSave,
    Outcome,
    Route,
    Status,
    Tally,
    TensorFacts,
    Trial,
)
from .fix_context import FixContext, OptimizerInfo
from .graph import Graph, GraphNode, GraphSave
from .merging import merged
from .site import Site

__all__ = [
    "OVERWRITES",
    "Backward",
    "Carrier",
    "Cell",
    "Consumer",
    "Diagnosis",
    "Edit",
    "Event",
    "Finding",
    "Fix",
    "FixContext",
    "Graph",
    "GraphNode",
    "GraphSave",
    "Kind",
    "Mutation",
    "OptimizerInfo",
    "OtherSave",
    "Outcome",
    "Route",
    "Site",
    "Status",
    "Tally",
    "TensorFacts",
    "Trial",
    "merged",
]
