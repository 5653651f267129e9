"""The two errors of DistributedDataParallel, with one process."""

import contextlib

import pytest
import torch
from snapshots import assert_reads, message_of
from support import assert_clean, assert_marked, failing, findings
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import inplace_magic

pytestmark = pytest.mark.usefixtures("process_group")
UNUSED, TWICE = "finished reduction", "ready only once"


class Net(nn.Module):
    """Its forward is the function that it is given. The frozen layer shifts the indices of the others."""

    def __init__(self, forward):
        super().__init__()
        self.frozen = nn.Linear(3, 3).requires_grad_(False)
        self.stem, self.side = nn.Linear(3, 3), nn.Linear(3, 3, bias=False)
        self.run = forward

    def forward(self, step):
        return self.run(self, self.stem(self.frozen(torch.randn(2, 3))), step)


def train(model):
    for step in range(3):
        model(step).sum().backward()


def never(net, x, step):
    return x


def sometimes(net, x, step):
    if step == 0:
        x = net.side(x)  # <- mutation
    return x


def only_logged(net, x, step):
    extra = net.side(x)  # <- mutation
    extra.sum().item()
    return x


def detached(net, x, step):
    extra = net.side(x)
    return x + extra.detach()  # <- mutation


def without_gradients(net, x, step):
    with torch.no_grad():
        extra = net.side(x)  # <- mutation
    return x + extra


def in_an_unused_checkpoint(net, x, step):
    checkpoint(net.side, x, use_reentrant=True)  # <- mutation
    return x


def one_op_for_both(net, x, step):
    used, _ = [x @ layer.weight for layer in (net.stem, net.side)]  # <- mutation
    return used


def one_op_skips(net, x, step):
    return sum(x @ layer.weight for layer in (net.side, net.stem)[step:])  # <- mutation


def in_a_checkpoint(net, x, step):
    return checkpoint(net.side, x, use_reentrant=True)  # <- mutation


def in_two_checkpoints(net, x, step):
    x = checkpoint(net.side, x, use_reentrant=True)
    return checkpoint(net.side, x, use_reentrant=True)  # <- mutation


def tied(net, x, step):
    x = checkpoint(net.side, x, use_reentrant=True)  # <- mutation
    return x @ net.side.weight


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (never, "never_ran"),
        (sometimes, "skipped"),
        (only_logged, "not_in_loss"),
        (detached, "detach"),
        (without_gradients, "grad_off"),
        (in_an_unused_checkpoint, "not_in_loss"),
        (one_op_for_both, "not_in_loss"),
        (one_op_skips, "skipped"),
    ],
)
def test_the_layer_without_a_gradient_is_named_with_the_reason(forward, reason):
    net = Net(forward)
    with failing(UNUSED) as run:
        train(DistributedDataParallel(net))
    (finding,) = findings(run, "related")
    assert (finding["tensor"]["label"], [cut["kind"] for cut in finding["cuts"]]) == ("net.side", [reason])
    if reason == "never_ran":
        assert finding["mutation"]["site"] is None
    else:
        assert_marked(finding, "mutation")


def test_a_layer_that_is_frozen_after_wrapping():
    net = Net(lambda net, x, step: net.side(x))
    model = DistributedDataParallel(net)
    with failing(UNUSED) as run:
        net.stem.requires_grad_(False)  # <- mutation
        train(model)
    assert_marked(findings(run, "related")[0], "mutation")
    assert_reads(
        message_of(run.report).headline,
        """DDP got no gradient for `net.stem`, because the program froze it after wrapping the model in DDP""",
    )


def test_a_layer_that_is_frozen_for_one_step():
    net = Net(lambda net, x, step: net.side(x))
    model = DistributedDataParallel(net)
    with failing(UNUSED) as run:
        net.side.requires_grad_(False)  # <- mutation
        model(0).sum().backward()
        net.side.requires_grad_(True)
        model(1)
    (finding,) = findings(run, "related")
    assert [cut["kind"] for cut in finding["cuts"]] == ["frozen"]
    assert_marked(finding, "mutation")


def test_what_happens_between_two_steps_is_not_the_reason():
    net = Net(lambda net, x, step: x if net.training else net.side(x))
    model = DistributedDataParallel(net)
    with failing(UNUSED) as run:
        model(0).sum().backward()
        net.eval()(0)
        net.side.requires_grad_(False).requires_grad_(True)
        model.train()(1)
    assert [cut["kind"] for cut in findings(run, "related")[0]["cuts"]] == ["never_ran"]


def test_a_layer_that_is_replaced_after_wrapping_does_not_shift_the_blame():
    net = Net(lambda net, x, step: net.side(x))
    model = DistributedDataParallel(net)
    net.stem = nn.Linear(3, 3)
    with failing(UNUSED) as run:
        train(model)
    (finding,) = findings(run, "related")
    assert (finding["tensor"]["label"], finding["detail"], finding["cuts"]) == ("net.stem", "replaced", [])


def test_a_backward_with_inputs_is_the_reason():
    net = Net(lambda net, x, step: net.side(x))
    model = DistributedDataParallel(net)
    with failing(UNUSED) as run:
        for step in range(2):
            model(step).sum().backward(inputs=[net.side.weight])
    (finding,) = findings(run, "related")
    assert (finding["tensor"]["label"], finding["detail"], finding["cuts"]) == ("net.stem", "has_inputs", [])


def test_no_reason_is_given_for_a_step_from_before_the_check():
    net = Net(only_logged)
    model = DistributedDataParallel(net)
    model(0).sum().backward()
    with failing(UNUSED) as run:
        train(model)
    (finding,) = findings(run, "related")
    assert (finding["tensor"]["label"], finding["detail"], finding["cuts"]) == ("net.side", "before_check", [])


@pytest.mark.parametrize(
    ("forward", "searches", "detail", "routes"),
    [
        (in_two_checkpoints, False, "two_checkpoints", ["checkpoint", "checkpoint"]),
        (tied, False, "checkpoint_and_use", ["checkpoint", "use"]),
        (in_a_checkpoint, True, "hidden_by_checkpoint", ["checkpoint"]),
    ],
)
def test_a_checkpoint_that_sends_a_second_gradient(forward, searches, detail, routes):
    net = Net(forward)
    with failing(TWICE) as run:
        train(DistributedDataParallel(net, find_unused_parameters=searches))
    (finding,) = findings(run, "related")
    assert (finding["tensor"]["label"], finding["detail"]) == ("net.side.weight", detail)
    assert [arrival["kind"] for arrival in finding["arrivals"]] == routes
    assert_marked(finding, "mutation")
    assert finding["fixes"][0]["edits"][-1]["new"].endswith("use_reentrant=False)  # <- mutation")


def test_a_parameter_that_only_the_loss_uses():
    net = Net(never)
    model = DistributedDataParallel(net, find_unused_parameters=True)
    with failing(TWICE) as run:
        hidden = model(0)
        net.side(hidden).sum().backward()  # <- mutation
    assert_marked(findings(run, "related")[0], "mutation")
    assert_reads(
        message_of(run.report).headline,
        """\
DDP counted the gradient of `net.side.weight` twice, because the loss uses it outside the model's
`forward`""",
    )


def test_a_penalty_on_every_parameter_reaches_an_unused_one():
    model = DistributedDataParallel(Net(never), find_unused_parameters=True)
    with failing(TWICE) as run:
        loss = model(0).sum()
        penalty = sum(parameter.norm() for parameter in model.parameters())  # <- mutation
        (loss + penalty).backward()
    (finding,) = findings(run, "related")
    assert finding["detail"] == "outside_forward"
    assert_marked(finding, "mutation")


class Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer, ctx.x = layer, x.detach().requires_grad_()
        return layer(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            ctx.layer(ctx.x).backward(gradient)
        return None, ctx.x.grad


def test_both_calls_of_a_home_made_checkpoint_are_named():
    def forward(net, x, step):
        y = Recompute.apply(net.side, x)
        return Recompute.apply(net.side, y)

    with failing(TWICE) as run:
        train(DistributedDataParallel(Net(forward)))
    routes = [arrival["site"]["code"] for arrival in findings(run, "related")[0]["arrivals"]]
    assert routes == ["y = Recompute.apply(net.side, x)", "return Recompute.apply(net.side, y)"]


def test_two_backward_calls_after_one_forward():
    model = DistributedDataParallel(Net(lambda net, x, step: (x, net.side(x))))
    with failing(TWICE) as run:
        first, second = model(0)
        first.sum().backward(retain_graph=True)
        second.sum().backward()
    routes = [arrival["site"]["code"] for arrival in findings(run, "related")[0]["arrivals"]]
    assert routes == ["first.sum().backward(retain_graph=True)", "second.sum().backward()"]


def test_the_new_model_that_the_report_advises_trains():
    parallel = DistributedDataParallel(Net(never))
    with failing(UNUSED) as run:
        train(parallel)
    assert findings(run, "related")[0]["wrapper"] == "parallel"
    fresh = Net(never)
    fresh.load_state_dict(parallel.module.state_dict())
    with inplace_magic.check() as run:
        train(DistributedDataParallel(fresh, find_unused_parameters=True))
    assert run.report.to_dict()["outcome"] == "clean"


def test_a_failed_wrapper_is_blamed_when_its_model_is_wrapped_again():
    net = Net(never)
    old = DistributedDataParallel(net)
    with contextlib.suppress(RuntimeError):
        train(old)
    with failing(TWICE) as run:
        train(DistributedDataParallel(net, find_unused_parameters=True))
    assert findings(run, "related")[0]["detail"] == "old_wrapper"


@pytest.mark.parametrize(
    ("forward", "option"), [(sometimes, "find_unused_parameters"), (in_two_checkpoints, "static_graph")]
)
def test_a_wrapper_that_is_told_what_to_expect_is_clean(forward, option):
    with inplace_magic.check() as run:
        train(DistributedDataParallel(Net(forward), **{option: True}))
    assert_clean(run)
