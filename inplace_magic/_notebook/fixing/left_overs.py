"""Deals with what the failed run has left behind, on which even corrected code would fail or go wrong."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from ..._compat.torch_private import base_of, without_torch_function
from ..._diagnose.cuts.cut_facts import among
from ..._diagnose.names.names import Names
from ..._record.reader import moment_of
from ..._session.offers import Offer
from ..._source.dataflow import bound_by, read_before_assigned
from ..._source.tree import Statement
from ..._util.paths import root_name
from ..._util.tensors import is_broken_view, root_of


class LeftOvers(NamedTuple):
    detached: list[str]  # the paths of the results that have lost the failed run's graph
    kept: list[str]  # and of those that could not
    cleared: int  # how many parameters have had a half-computed gradient set to zero


def clear_left_overs(offer: Offer, variables: dict[str, object], checked: list[Statement]) -> LeftOvers:
    """`checked` is the cell that will run next. What it assigns before it reads it is left alone."""
    assigned_first = bound_by(checked) - read_before_assigned(checked)
    detached: list[str] = []
    kept: list[str] = []
    with without_torch_function():
        names = Names([variables])
        for tensor in names.tensors():
            path = _path_outside(assigned_first, names.paths(tensor)) if _is_from_check(tensor, offer.started) else None
            if path:
                (detached if _detach(tensor) else kept).append(path)
        gradients = [each.grad for each in among(offer.half_computed, names.tensors()) if each.grad is not None]
        for gradient in gradients:
            gradient.detach().zero_()  # None would break a loop that clears gradients by hand
    return LeftOvers(detached, kept, len(gradients))


def _is_from_check(tensor: Tensor, started: int) -> bool:
    """A graph from an earlier cell may be one that the loss is meant to learn through."""
    node = root_of(tensor).grad_fn
    moment = None if node is None else moment_of(node)
    return moment is not None and moment.tick > started


def _path_outside(variables: Collection[str], paths: list[str]) -> str | None:
    return next((path for path in paths if root_name(path) not in variables), None)


def _detach(tensor: Tensor) -> bool:
    """Take a tensor out of its graph for all that hold it. Returns whether that was possible."""
    try:
        if base_of(tensor) is None:
            tensor.detach_()
        elif not is_broken_view(tensor):
            torch.utils.swap_tensors(tensor, tensor.detach())
    except RuntimeError:  # a node has saved the view
        return False
    return not tensor.requires_grad
