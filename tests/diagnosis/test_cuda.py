"""What differs on a GPU: the optimizers' defaults, the engine's device thread, mixed precision and cuDNN."""

import contextlib

import pytest
import torch
from support import assert_clean, failing, mlp, the_finding
from torch import nn
from torch.utils.checkpoint import checkpoint

from inplace_magic import check

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def rows(*shape):
    return torch.randn(*shape, device="cuda")


def test_the_default_foreach_step():
    model = mlp().cuda()
    optimizer = torch.optim.Adam(model.parameters())
    with failing() as run:
        loss = model(rows(2, 3)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        optimizer.step()  # <- mutation
        loss.backward()
    assert the_finding(run, kind="stale_parameter")["tensor"]["names"] == ["model.2.weight"]


def test_a_fused_step():
    model = mlp().cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1, fused=True)
    with check() as run:
        loss = model(rows(2, 3)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        optimizer.step()  # <- mutation
        loss.backward()
    assert the_finding(run, "silent")["mutation"]["route"] == "fused"


def test_a_write_on_the_device_thread():
    def spoil(_):
        y.detach().zero_()  # <- mutation

    with failing() as run:
        y = rows(3).requires_grad_().exp()  # <- consumer
        z = y + 1
        z.register_hook(spoil)
        z.sum().backward()
    the_finding(run)


def test_a_node_made_on_the_device_thread():
    critic, x = nn.Linear(3, 1).cuda(), rows(2, 3).requires_grad_()
    optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
    with failing() as run:
        score = critic(x).sum()
        seed = torch.ones_like(score, requires_grad=True)
        (slope,) = torch.autograd.grad(score, x, seed, create_graph=True)  # <- consumer
        score.backward(retain_graph=True)
        optimizer.step()  # <- mutation
        slope.square().sum().backward()
    the_finding(run, kind="stale_parameter")


def test_a_reentrant_checkpoint_on_the_device_thread():
    block = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(inplace=True)).cuda()
    with failing() as run:
        loss = checkpoint(block, rows(2, 3).requires_grad_(), use_reentrant=True).sum()
        loss.backward()  # <- consumer mutation
    assert the_finding(run)["mutation"]["module"] == "block.2"


def test_a_fused_step_that_the_scaler_skips():
    model = mlp().cuda()
    optimizer, scaler = torch.optim.Adam(model.parameters(), fused=True), torch.amp.GradScaler(init_scale=3e38)
    with check() as run:
        loss = model(rows(2, 3)).sum() * 100
        scaler.scale(loss).backward(retain_graph=True)
        scaler.step(optimizer)
        loss.backward()
    assert_clean(run)


def test_a_fused_step_of_one_of_cudnns_flat_weights():
    """All the weights of the RNN share a storage, and the second backward needs only one of them."""
    rnn, series = nn.GRU(4, 4).cuda(), rows(5, 2, 4).requires_grad_()
    optimizer = torch.optim.Adam([rnn.bias_ih_l0], fused=True)
    with check() as run:
        rnn(series)[0].sum().backward()
        loss = (series @ rnn.weight_ih_l0.T).sum()
        optimizer.step()
        loss.backward()
    assert_clean(run)


def train(way, build, fused):
    """Returns the check, the weights, and the peak memory."""
    torch.manual_seed(0)
    model, x = build().cuda(), rows(16, 8, 32)
    optimizer, scaler = torch.optim.Adam(model.parameters(), fused=fused), torch.amp.GradScaler()
    torch.cuda.reset_peak_memory_stats()
    with way() as run:
        for _ in range(4):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                output = model(x)
                loss = (output[0] if isinstance(output, tuple) else output).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    return run, [parameter.tolist() for parameter in model.parameters()], torch.cuda.max_memory_allocated()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "build", [lambda: nn.LSTM(32, 32), lambda: nn.Sequential(nn.Linear(32, 64), nn.ReLU(True), nn.Linear(64, 1))]
)
def test_mixed_precision_gives_the_same_weights_in_the_same_memory(build, fused):
    train(contextlib.nullcontext, build, fused)  # the libraries allocate their workspaces once
    _, *unchecked = train(contextlib.nullcontext, build, fused)
    run, *checked = train(check, build, fused)
    assert_clean(run)
    assert checked == unchecked


def test_the_hidden_state_of_a_cudnn_rnn():
    rnn, hidden = nn.GRU(4, 4).cuda(), None
    optimizer = torch.optim.SGD(rnn.parameters(), lr=0.1)
    with pytest.raises(RuntimeError, match="inplace"), check(verify=True) as run:
        for _ in range(3):
            output, hidden = rnn(rows(5, 2, 4), hidden)  # <- consumer
            optimizer.zero_grad()
            output.sum().backward(retain_graph=True)
            optimizer.step()  # <- mutation
    finding = the_finding(run, kind="stale_parameter")
    assert finding["tensor"]["label"].startswith("rnn.weight_")
    assert finding["fixes"][0]["trial"]


@pytest.mark.parametrize("uses_autocast", [False, True])
def test_the_fix_for_an_in_place_dropout_is_verified(verified_findings_of, uses_autocast):
    """Torch's two forms of dropout draw different masks here, and an embedding's backward sums in any order."""
    setup = """
        layers = nn.Embedding(4, 64), nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU()
        net = nn.Sequential(*layers, nn.Dropout(0.5, inplace=True), nn.Linear(64, 1)).cuda()
        optimizer, tokens = torch.optim.Adam(net.parameters()), torch.randint(4, (4096,), device="cuda")
    """
    cell = f"""
        for _ in range(5):
            with torch.autocast("cuda", enabled={uses_autocast}):
                loss = net(tokens).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """
    assert verified_findings_of(cell, setup)[0]["fixes"][0]["gradients"] == "same"


@contextlib.contextmanager
def waiting_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_recording_never_waits_for_the_device():
    model, x = mlp().cuda(), rows(2, 3)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    with check() as run, waiting_forbidden():
        for _ in range(3):
            model(x).sum().backward()
            optimizer.step()
            model[0].weight.data.clamp_(-1, 1)
    assert_clean(run)


def test_a_note_is_found_with_no_wait_in_a_step():
    model, x = mlp().cuda(), rows(2, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with check() as run, waiting_forbidden():
        for _ in range(3):
            model(x).sum().backward()
            optimizer.zero_grad(set_to_none=False)
            optimizer.step()
    assert [note["cause"] for note in run.report.to_dict()["notes"]] == ["cleared"]
