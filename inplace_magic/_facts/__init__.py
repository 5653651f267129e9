"""What a check found, as plain data: no tensor, node, frame or module, and no import of torch."""

from .clues import Clues, Trainer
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
from .graph import Graph, GraphNode, GraphSave
from .merging import merged
from .site import Site

__all__ = [
    "OVERWRITES",
    "Backward",
    "Carrier",
    "Cell",
    "Clues",
    "Consumer",
    "Diagnosis",
    "Edit",
    "Event",
    "Finding",
    "Fix",
    "Graph",
    "GraphNode",
    "GraphSave",
    "Kind",
    "Mutation",
    "OtherSave",
    "Outcome",
    "Route",
    "Site",
    "Status",
    "Tally",
    "TensorFacts",
    "Trainer",
    "Trial",
    "merged",
]
