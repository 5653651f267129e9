"""Checkpoints: one that backward never enters, and one whose two runs differ."""

import gc
import weakref

import pytest
import torch
from snapshots import assert_reads, message_of
from support import assert_clean, assert_marked, failing, findings, mlp
from torch import nn
from torch.utils.checkpoint import checkpoint

import inplace_magic

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
MISMATCH = "torch.utils.checkpoint"


def the_mismatch(run):
    (finding,) = findings(run, "related")
    assert finding["kind"] == "checkpoint_mismatch"
    assert_marked(finding, "mutation")
    return finding["recomputation"]


def test_the_first_of_a_chain_of_checkpoints_is_noted_though_the_head_learns():
    first, second, head = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 1)
    optimizer = torch.optim.SGD(nn.ModuleList([first, second, head]).parameters(), lr=0.1)
    with inplace_magic.check() as run:
        hidden = checkpoint(first, torch.randn(2, 3), use_reentrant=True)  # <- cut
        hidden = checkpoint(second, hidden, use_reentrant=True)
        head(hidden).sum().backward()
        optimizer.step()
    (note,) = run.report.to_dict()["notes"]
    assert note["site"]["code"].endswith("# <- cut")
    assert ([cut["kind"] for cut in note["cuts"]], note["parameters"]["count"]) == (["checkpoint"], 4)
    assert note["fixes"][0]["edits"][0]["new"].endswith("use_reentrant=False)  # <- cut")


def test_a_checkpoint_under_no_grad_is_not_blamed():
    net = mlp()
    with failing("does not require grad") as run:
        with torch.no_grad():
            loss = checkpoint(net, torch.randn(2, 3), use_reentrant=True).sum()
        loss.backward()
    assert [cut["kind"] for cut in findings(run, "related")[0]["cuts"]] == ["grad_off"]


def test_a_checkpoint_whose_input_needs_a_gradient_is_clean():
    net = mlp()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    with inplace_magic.check() as run:
        checkpoint(net, torch.randn(2, 3).requires_grad_(), use_reentrant=True).sum().backward()
        optimizer.step()
    assert_clean(run)
    assert run.report.to_dict()["notes"] == []


def test_the_op_that_first_gives_another_shape_is_blamed_in_a_loop_of_checkpoints():
    layer, lengths = nn.Linear(3, 3), iter([6, 5, 4])

    def block(x):
        x = layer(x)[: next(lengths)]  # <- mutation
        return (x + 1).tanh()

    with failing(MISMATCH) as run:
        x = torch.randn(8, 3)
        for _ in range(2):
            x = checkpoint(block, x, use_reentrant=False)
        x.sum().backward()
    facts = the_mismatch(run)
    assert (facts["difference"], facts["first"], facts["second"]) == ("result", "[5, 3]", "[4, 3]")
    assert_reads(
        message_of(run.report).headline,
        """`x` had shape [5, 3] in the forward pass, but [4, 3] when backward ran the checkpoint again""",
    )


@pytest.mark.parametrize(("flags", "difference"), [((True, False), "first_only"), ((False, True), "second_only")])
@pytest.mark.parametrize("op", [lambda x: x[:2].exp(), lambda x: x[:2]], ids=["saves", "saves_nothing"])
def test_a_line_of_only_one_run_is_blamed_with_its_condition(flags, difference, op):
    stem, flags = nn.Linear(3, 3), iter(flags)

    def block(x):
        x = stem(x)
        if next(flags):
            x = op(x)
        return x.sin()

    with failing(MISMATCH) as run:
        checkpoint(block, torch.randn(8, 3), use_reentrant=False).sum().backward()
    (finding,) = findings(run, "related")
    site, facts = finding["mutation"]["site"], finding["recomputation"]
    assert "x = op(x)" in [each["code"] for each in (site, *site["callers"][:1])]
    assert (facts["difference"], facts["branch"]["code"]) == (difference, "if next(flags):")


def test_a_difference_outside_the_graph_is_given_as_a_different_input():
    layer, lengths = nn.Linear(3, 3), iter([6, 5])

    def block(x):
        x = x[: next(lengths)]
        return layer(x)  # <- mutation

    with failing(MISMATCH) as run:
        checkpoint(block, torch.randn(8, 3), use_reentrant=False).sum().backward()
    assert the_mismatch(run)["difference"] == "saved"


def test_a_layer_that_is_switched_to_eval_mode_before_backward():
    net = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 1))
    with failing(MISMATCH) as run:
        loss = checkpoint(net, torch.randn(8, 3), use_reentrant=False).sum()  # <- mutation
        net.eval()
        loss.backward()
    assert the_mismatch(run)["switched_to"] == "eval"
    assert_reads(
        message_of(run.report).headline,
        """`net.1` was switched to `eval()` mode before backward ran the checkpoint again""",
    )


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("binds_late", [False, True])
def test_the_all_clear_names_a_checkpoint_that_backward_repeats_with_another_layer(is_reentrant, binds_late):
    layers = [nn.Linear(3, 3), nn.Linear(3, 3)]
    with inplace_magic.check() as run:
        x = torch.randn(2, 3, requires_grad=True)
        for layer in layers:
            function = (lambda x: nn.Tanh()(layer(x))) if binds_late else (lambda x, own=layer: nn.Tanh()(own(x)))  # noqa: B023
            x = checkpoint(function, x, use_reentrant=is_reentrant)
        x.sum().backward()
    assert [caveat["reason"] for caveat in run.report.to_dict()["caveats"]] == ["swapped_layer"] * binds_late


def test_no_line_is_named_for_a_forward_from_before_the_check():
    layer, lengths = nn.Linear(3, 3), iter([6, 5])
    loss = checkpoint(lambda x: layer(x[: next(lengths)]), torch.randn(8, 3), use_reentrant=False).sum()
    with failing(MISMATCH) as run:
        loss.backward()
    (finding,) = findings(run, "related")
    assert (finding["detail"], finding["mutation"]["site"]) == ("before_check", None)


def test_the_tensors_of_a_failed_recomputation_are_freed():
    layer, lengths, results = nn.Linear(3, 3), iter([6, 5]), []

    def block(x):
        x = layer(x)[: next(lengths)]
        results.append(weakref.ref(x.untyped_storage()))
        return x.sin()

    with inplace_magic.check(), pytest.raises(RuntimeError, match=MISMATCH):
        checkpoint(block, torch.randn(8, 3), use_reentrant=False).sum().backward()
    gc.collect()
    assert [result() for result in results] == [None, None]
