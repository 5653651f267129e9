"""Torch's own operator database: overwrite each input and output after the forward, and compare with torch.

A seeded sample runs by default; ALL_OPERATORS=1 runs every operator.
"""

import contextlib
import os
import random

import pytest
import torch
from support import STALE, assert_marked
from torch.testing._internal import common_methods_invocations
from torch.utils._pytree import tree_flatten, tree_map_only

from inplace_magic import check

SAMPLES_EACH = 3
MOST_VICTIMS = 12
BROKEN_VIEW = "its base has been modified inplace"  # for one of several views that an op returned, saved or not
LEAST_SHARE_RAISING = 0.55  # about two in three do; the rest is room for other samples and releases

pytestmark = pytest.mark.filterwarnings("ignore")


def operators():
    every = common_methods_invocations.op_db
    differentiable = [
        op for op in every if op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    ]
    return differentiable if os.environ.get("ALL_OPERATORS") else random.Random(0).sample(differentiable, 80)


def tensors_in(tree):
    return [part for part in tree_flatten(tree)[0] if isinstance(part, torch.Tensor)]


def program(op, sample, victim):
    """Returns the gradients; raises IndexError once `victim` is past the last tensor."""
    torch.manual_seed(0)
    leaves = []

    def fresh(tensor):
        if not tensor.requires_grad:
            return tensor.clone()
        leaves.append(tensor.detach().requires_grad_())
        return leaves[-1].clone()

    args, kwargs = tree_map_only(torch.Tensor, fresh, ((sample.input, *sample.args), sample.kwargs))
    results = op.op(*args, **kwargs)  # <- consumer
    outputs = [result for result in tensors_in(results) if result.requires_grad]
    weights = [output.detach().clone() for output in outputs]
    target = tensors_in((args, kwargs, results))[victim].detach()
    target.copy_(target.clone())  # <- mutation
    return [gradient.to_dense() for gradient in torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)]


def outcome(way, *arguments):
    run = None
    try:
        with way() as run:
            return run, repr(program(*arguments))
    except Exception as error:
        return run, f"{type(error).__name__}: {error}"


def overwrites(op):
    """Each (sample, victim) to try with the operator, and its outcome without a check."""
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=True))
    for sample in random.Random(0).sample(samples, min(SAMPLES_EACH, len(samples))):
        for victim in range(MOST_VICTIMS):
            _, unchecked = outcome(contextlib.nullcontext, op, sample, victim)
            if unchecked.startswith("IndexError"):
                break
            yield sample, victim, unchecked


@pytest.mark.parametrize("op", operators(), ids=lambda op: op.formatted_name)
def test_we_report_exactly_when_torch_raises(op):
    for sample, victim, unchecked in overwrites(op):
        run, checked = outcome(check, op, sample, victim)
        assert checked == unchecked
        report = run.report.to_dict()
        assert not report["incomplete"]
        if BROKEN_VIEW in unchecked:
            assert report["outcome"] in ("error", "related")
        else:
            assert (report["outcome"] == "error") == (STALE in unchecked)
        assert report["outcome"] != "silent"
        if STALE in unchecked:
            assert report["findings"]
            for finding in report["findings"]:
                assert_marked(finding, "mutation", "consumer")


def test_torch_raises_for_enough_of_the_operators():
    """For an operator that never raises, the test above shows only that there is no false alarm."""
    swept = operators()
    raising = [op for op in swept if any(STALE in unchecked for _, _, unchecked in overwrites(op))]
    print(f"torch raised for {len(raising)} of {len(swept)} operators")
    assert len(raising) >= LEAST_SHARE_RAISING * len(swept)
