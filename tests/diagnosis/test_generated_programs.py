"""Small random programs of ops, views, writes and steps, against a run that clones every saved tensor."""

import contextlib

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import STALE

from inplace_magic import check

# Each line takes tensors a and b, all of shape [3, 3]. It may yield a new one.
OPS = ["a * b", "a + b", "a @ b", "a.sigmoid()", "a.relu()", "a.sin()", "a.softmax(1)", "a.clone()", "a / (b * b + 1)"]
VIEWS = ["a.t()", "a.detach()", "a.data", "a[None][0]", "torch.from_numpy(a.detach().numpy())"]
WRITES = [
    "a.detach().mul_(1.5)",
    "a.data.add_(0.5)",
    "a.data[0] = 0.25",
    "a.data[:, 2].neg_()",
    "a.data.add_(1).sub_(1)",
    "a.data.mul_(1)",
    "a.detach().numpy()[1] += 0.5",
    "a.data = a.data * 0.5",
]
STEPS = ["plain.step()", "fused.step()"]

position = st.integers(0, 11)
statement = st.tuples(st.one_of(*map(st.sampled_from, (OPS, OPS, VIEWS, WRITES, WRITES + STEPS))), position, position)
programs = st.lists(statement, min_size=2, max_size=9)


def execute(program):
    torch.manual_seed(0)
    weights = [torch.randn(3, 3, requires_grad=True) for _ in range(2)]
    scope = {
        "torch": torch,
        "plain": torch.optim.SGD(weights[:1], lr=0.5),
        "fused": torch.optim.SGD(weights[1:], lr=0.5, fused=True),
    }
    for weight in weights:
        weight.grad = torch.randn(3, 3)
    tensors, loss = [*weights, torch.randn(3, 3)], weights[0].sum() + weights[1].sum()
    for line, first, second in program:
        scope.update(a=tensors[-1 - first % len(tensors)], b=tensors[second % len(tensors)])
        if line in OPS + VIEWS:
            tensors.append(eval(line, scope))
        else:
            exec(line, scope)
        if line in OPS:
            loss = loss + (tensors[-1] * torch.randn(3, 3)).sum()
    return torch.stack(torch.autograd.grad(loss, weights))


@contextlib.contextmanager
def cloning(overwritten):
    """Notes each save whose values differ by the time that backward reads it."""

    def unpack(packed):
        copy, original = packed
        overwritten.append(not torch.allclose(copy, original, rtol=1e-4, atol=1e-5))
        return copy

    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: (t.detach().clone(), t if t.is_leaf else t.detach()), unpack
    ):
        yield


def gradients(program):
    try:
        return execute(program)
    except RuntimeError as error:
        assert STALE in str(error)
        return None


@settings(max_examples=500)
@given(programs)
def test_wrong_gradients_come_with_a_finding_and_untouched_saves_without(program):
    overwritten = []
    with cloning(overwritten):
        reference = execute(program)
    unchecked = gradients(program)
    with check() as run:
        checked = gradients(program)
    report = run.report.to_dict()
    assert not report["incomplete"]
    if unchecked is None:
        assert checked is None
        assert "caught" in [finding["status"] for finding in report["findings"]]
        return
    assert torch.equal(checked, unchecked)
    if not torch.allclose(unchecked, reference, rtol=1e-3, atol=1e-3):
        assert report["outcome"] == "silent"
    if not any(overwritten):
        assert report["outcome"] == "clean"
