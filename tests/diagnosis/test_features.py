"""The right lines, whichever parts of torch the program uses."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from snapshots import assert_reads, message_of
from support import SEES_COMPILED_OPS, assert_clean, assert_marked, failing, findings, leaf, mlp, the_finding
from torch import nn
from torch.utils.checkpoint import checkpoint

from inplace_magic import check
from inplace_magic._compat.torch_private import set_version
from inplace_magic._util.ownership import owner_of


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("optimizer_type", [torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
def test_optimizers(optimizer_type, foreach):
    model = mlp()
    optimizer = optimizer_type(model.parameters(), lr=0.1, foreach=foreach)
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    with failing() as run:
        loss = model(torch.randn(2, 3)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        optimizer.step()  # <- mutation
        loss.backward()
    finding = the_finding(run, kind="stale_parameter")
    assert finding["mutation"]["op"] == f"{optimizer_type.__name__}.step"
    assert finding["mutation"]["optimizer"] == "optimizer"
    assert finding["tensor"]["names"] == ["model.2.weight"]


def test_lbfgs_steps_between_calls_of_its_closure():
    model = mlp()
    optimizer = torch.optim.LBFGS(model.parameters())

    def closure():
        optimizer.zero_grad()
        loss = (hidden - 1).pow(2).sum()
        loss.backward(retain_graph=True)
        return loss

    with failing() as run:
        hidden = model(torch.randn(2, 3))  # <- consumer
        optimizer.step(closure)  # <- mutation
    assert the_finding(run)["mutation"]["op"] == "LBFGS.step"


def test_a_write_in_a_closure_is_not_the_optimizers():
    image = leaf(3)
    optimizer = torch.optim.LBFGS([image])

    def closure():
        loss = image.pow(2).sum()  # <- consumer
        with torch.no_grad():
            image.clamp_(0, 1)  # <- mutation
        loss.backward()
        return loss

    with failing() as run:
        optimizer.step(closure)
    assert the_finding(run)["mutation"]["optimizer"] is None


def test_an_optimizer_that_the_user_wrote():
    class SignDescent(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter -= parameter.grad.sign()  # <- mutation

    model = mlp()
    descent = SignDescent(model.parameters(), {})
    with failing() as run:
        loss = model(torch.randn(2, 3)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        descent.step()
        loss.backward()
    mutation = the_finding(run)["mutation"]
    assert mutation["optimizer"] == "descent"
    assert mutation["site"]["callers"][0]["code"] == "descent.step()"


def test_a_step_hook_is_not_the_optimizer():
    model, scale = mlp(), torch.ones(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.register_step_post_hook(lambda *_: scale.mul_(0.5))  # <- mutation
    with failing() as run:
        loss = (leaf(1) * scale).sum()  # <- consumer
        optimizer.step()
        loss.backward()
    assert the_finding(run)["mutation"]["optimizer"] is None


def test_recording_goes_on_after_a_step_that_raises():
    weight = leaf(3)
    weight.grad = torch.ones(3).to_sparse()
    optimizer = torch.optim.Adam([weight])
    with failing() as run:
        with pytest.raises(RuntimeError, match="sparse"):
            optimizer.step()
        y = leaf(3).exp()  # <- consumer
        y.detach().zero_()  # <- mutation
        y.sum().backward()
    the_finding(run)


def test_a_forward_hook():
    model = mlp()
    model[1].register_forward_hook(lambda module, args, output: output.mul_(2))  # <- mutation
    with failing() as run:
        model(torch.randn(2, 3)).sum().backward()  # <- consumer
    assert the_finding(run)["consumer"]["module"] == "model.1"


def test_a_write_during_backward():
    def reset(gradient):
        hidden.detach().zero_()  # <- mutation

    with failing() as run:
        hidden = leaf(3).tanh()  # <- consumer
        output = hidden + 1
        output.register_hook(reset)
        output.sum().backward()
    the_finding(run)


def test_an_optimizer_that_steps_during_backward():
    weight = leaf(3)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())  # <- mutation
    with failing() as run:
        loss = weight.pow(2).sum()  # <- consumer
        loss.backward(retain_graph=True)
        loss.backward()
    the_finding(run)


def _rescale(tensor):
    tensor.detach().mul_(2)  # <- mutation


def test_a_new_thread():
    with failing() as run:
        y = leaf(3).exp()  # <- consumer
        worker = threading.Thread(target=_rescale, args=(y,))
        worker.start()
        worker.join()
        y.sum().backward()
    the_finding(run)


def test_a_pool_that_was_already_running():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with failing() as run:
            y = leaf(3).exp()  # <- consumer
            pool.submit(_rescale, y).result()
            y.sum().backward()
        assert pool.submit(torch._C._len_torch_function_stack).result() == 0
    the_finding(run)


@pytest.mark.parametrize("tracked", [True, False])
def test_a_thread_that_was_already_running(tracked):
    inbox, ready = [], threading.Event()

    def work():
        ready.wait()
        (inbox[0] if tracked else inbox[0].detach()).mul_(2)  # <- mutation

    worker = threading.Thread(target=work)
    worker.start()
    with failing() as run:
        inbox.append(leaf(3).exp())  # <- consumer
        ready.set()
        worker.join()
        inbox[0].sum().backward()
    if tracked:
        the_finding(run)
    else:
        assert findings(run, "error")[0]["mutation"]["site"] is None
        assert_reads(
            message_of(run.report).advice[0],
            """\
The line that changed the tensor was not observed. It may have run before the check began, in a
thread that was already running, or in compiled code. A `backward()` that adds to a `.grad` is not
seen either.""",
        )


@pytest.mark.parametrize("is_checked", [False, True])
def test_the_bug_of_another_thread_is_not_ours(is_checked):
    barrier, runs = threading.Barrier(2, timeout=60), []

    def work():
        barrier.wait()
        with check() if is_checked else contextlib.nullcontext() as theirs, contextlib.suppress(RuntimeError):
            runs.append(theirs)
            y = leaf(3).exp()  # <- consumer
            y.mul_(2)  # <- mutation
            y.sum().backward()

    worker = threading.Thread(target=work)
    worker.start()
    with check() as run:
        barrier.wait()
        worker.join()
        leaf(3).sum().backward()
    assert_clean(run)
    if is_checked:
        the_finding(runs[0], "silent")


def test_a_backward_in_a_worker_is_ours():
    with failing() as run, ThreadPoolExecutor(1) as pool:
        y = leaf(3).exp()  # <- consumer
        y.mul_(2)  # <- mutation
        pool.submit(y.sum().backward).result()
    the_finding(run)


def test_the_standard_library_under_another_spelling(tmp_path):
    (tmp_path / "link").symlink_to(Path(threading.__file__).parent)
    assert owner_of(str(tmp_path / "link" / "threading.py")) == "machinery"
    assert owner_of(str(tmp_path / "threading.py")) == "user"


def test_a_forward_in_a_worker_thread():
    net = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.ReLU(inplace=True))
    with failing() as run:
        outputs = []
        worker = threading.Thread(target=lambda: outputs.append(net(torch.randn(2, 3))))  # <- mutation consumer
        worker.start()
        worker.join()
        outputs[0].sum().backward()
    assert the_finding(run)["mutation"]["module"] == "net.2"


@pytest.mark.usefixtures("process_group")
def test_distributed_data_parallel():
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.Sigmoid()))
    with failing() as run:
        scores = model(torch.randn(2, 3))  # <- consumer
        scores *= 2  # <- mutation
        scores.sum().backward()
    assert the_finding(run)["consumer"]["module"] == "model.module.1"


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a * b

    @staticmethod
    def backward(ctx, gradient):
        a, b = ctx.saved_tensors
        return gradient * b, gradient * a


def test_a_custom_function_with_two_saves_of_one_shape():
    with failing() as run:
        first, second = leaf(3) + 1, leaf(3) + 1
        result = Product.apply(first, second)  # <- consumer
        second += 1  # <- mutation
        result.sum().backward()
    finding = the_finding(run)
    assert (finding["tensor"]["label"], finding["consumer"]["node"]) == ("second", "ProductBackward")
    assert finding["consumer"]["site"]["visit"] is None


def test_a_write_inside_a_custom_backward():
    class Halve(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x / 2

        @staticmethod
        def backward(ctx, gradient):
            ctx.saved_tensors[0].zero_()  # <- mutation
            return gradient / 2

    with failing() as run:
        y = leaf(3).exp()  # <- consumer
        Halve.apply(y).sum().backward()
    the_finding(run)


def test_double_backward():
    x, weight = leaf(3), leaf(3)
    with failing() as run:
        seed = torch.ones(3)
        (gradient,) = torch.autograd.grad(x * weight, x, seed, create_graph=True)  # <- consumer
        seed.zero_()  # <- mutation
        torch.autograd.grad(gradient.sum(), weight)
    the_finding(run)


def test_saves_that_this_backward_does_not_reach_are_left_out():
    a, b = leaf(3), leaf(3)
    with failing() as run:
        reached = a.exp()  # <- consumer
        passed_over = b.exp()
        reached += 1  # <- mutation
        passed_over += 1
        (reached + passed_over).sum().backward(inputs=[a])
    the_finding(run)


def test_reentrant_checkpointing():
    def block(x):
        y = x.sigmoid()  # <- consumer
        y *= 2  # <- mutation
        return y

    with failing() as run:
        checkpoint(block, leaf(3), use_reentrant=True).sum().backward()
    the_finding(run)


def test_the_input_of_a_reentrant_checkpoint():
    with failing() as run:
        x = leaf(3) + 1
        y = checkpoint(torch.sin, x, use_reentrant=True)  # <- consumer
        x += 1  # <- mutation
        y.sum().backward()
    the_finding(run)


def test_the_input_of_a_checkpoint():
    with failing() as run:
        x = leaf(3) + 1
        y = checkpoint(torch.sin, x, use_reentrant=False)  # <- consumer
        x += 1  # <- mutation
        y.sum().backward()
    assert the_finding(run)["tensor"]["label"] == "x"


def test_diagnosis_recomputes_no_checkpoint():
    calls = []
    with failing() as run:
        y = checkpoint(lambda x: calls.append(1) or x.sin(), leaf(3), use_reentrant=False).exp()  # <- consumer
        y += 1  # <- mutation
        y.sum().backward()
    the_finding(run)
    assert len(calls) == 1


def test_autocast():
    model = nn.Linear(3, 3)
    with failing() as run:
        with torch.autocast("cpu", torch.bfloat16):
            y = F.relu(model(torch.randn(2, 3)))  # <- consumer
            y += 1  # <- mutation
        y.sum().backward()
    the_finding(run)


@pytest.fixture
def compiler():
    yield
    torch.compiler.reset()


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_save_in_compiled_code(backend):
    model = mlp()
    fast = torch.compile(model, backend=backend, fullgraph=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(2, 3)).sum().backward()
    with failing() as run:
        loss = fast(torch.randn(2, 3)).sum()  # <- consumer
        optimizer.step()  # <- mutation
        loss.backward()
    assert the_finding(run)["tensor"]["label"] == "model.2.weight"


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_a_write_in_compiled_code(backend):
    @torch.compile(backend=backend, fullgraph=True)
    def shift(x):
        x += 1
        return x * 2

    with failing() as run:
        y = leaf(3).exp()  # <- consumer
        shift(y).sum().backward()  # <- mutation
    assert the_finding(run)["mutation"]["site"]["opaque"] == "the compiled shift()"


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_write_between_graph_breaks_is_not_blamed_on_them_or_named_after_the_result(backend):
    @torch.compile(backend=backend)
    def score(x):
        h = x.sigmoid()
        print("before")
        h.add_(1)
        print("after")
        return h.sum()

    with failing() as run:
        loss = score(leaf(3))  # <- mutation
        loss.backward()
    (finding,) = findings(run, "error")
    if SEES_COMPILED_OPS:
        assert_marked(finding, "mutation")
    else:
        assert finding["mutation"]["site"] is None
    assert finding["tensor"]["label"] in ("h", None)


@pytest.mark.usefixtures("compiler")
def test_a_whole_compiled_step_with_graph_breaks():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    @torch.compile(backend="eager")
    def train(x):
        loss = model(x).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()

    with failing() as run:
        train(torch.randn(2, 3))
    (finding,) = findings(run, "error")
    assert finding["tensor"]["label"] == "model.2.weight"
    assert "torch_dynamo" not in str(run.report)
    if torch.__version__ >= "2.16":  # it compiles the step's hooks away
        assert finding["mutation"]["site"] is None
    else:
        assert finding["mutation"]["site"]["code"] in ("optimizer.step()", "train(torch.randn(2, 3))")


def _shift(x: torch.Tensor) -> torch.Tensor:
    return x.add_(1)


def _buggy(x: torch.Tensor) -> torch.Tensor:
    y = x.sigmoid()
    y += 1
    return y * 2


def _square(x: torch.Tensor) -> torch.Tensor:
    return (x * x + 1).sin()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
class TestTorchScript:
    def test_a_write_to_an_argument(self):
        shift = torch.jit.script(_shift)
        with failing() as run:
            y = leaf(3).exp()  # <- consumer
            shift(y.detach())  # <- mutation
            y.sum().backward()
        assert the_finding(run)["mutation"]["site"]["opaque"] == "TorchScript"

    def test_a_save_and_a_write_inside(self):
        with failing() as run:
            torch.jit.script(_buggy)(leaf(3)).sum().backward()  # <- mutation consumer
        the_finding(run)

    def test_a_save_in_an_optimised_script(self):
        square = torch.jit.script(_square)
        for _ in range(4):
            square(leaf(3) + 1).sum().backward()
        with failing() as run:
            x = leaf(3) + 1
            y = square(x)  # <- consumer
            x *= 2  # <- mutation
            y.sum().backward()
        the_finding(run)

    def test_a_scripted_module(self):
        model = torch.jit.script(mlp())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        with failing() as run:
            loss = model(torch.randn(2, 3)).sum()  # <- consumer
            loss.backward(retain_graph=True)
            optimizer.step()  # <- mutation
            loss.backward()
        assert the_finding(run, kind="stale_parameter")["tensor"]["label"] == "model.2.weight"


@pytest.mark.parametrize("batched", [False, True])
def test_torch_func(batched):
    def loss(x):
        y = x.exp()  # <- consumer
        y += 1  # <- mutation
        return y.sum()

    gradient = torch.func.grad(loss)
    with failing() as run:
        (torch.func.vmap(gradient) if batched else gradient)(torch.randn(2, 3))
    the_finding(run)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_sparse_tensors(convert):
    adjacency = convert(torch.eye(3))
    with failing() as run:
        y = torch.sparse.mm(adjacency, leaf(3, 2))  # <- consumer
        adjacency.mul_(2)  # <- mutation
        y.sum().backward()
    assert the_finding(run)["tensor"]["label"] == "adjacency"


def test_a_saved_sparse_result():
    with failing() as run:
        weights = torch.sparse.softmax(leaf(3, 3).to_sparse(), 1)  # <- consumer
        weights.detach().mul_(2)  # <- mutation
        torch.sparse.sum(weights).backward()
    the_finding(run)


def test_out():
    with failing() as run:
        noise = torch.randn(3)
        y = leaf(3) * noise  # <- consumer
        torch.randn(3, out=noise)  # <- mutation
        y.sum().backward()
    assert the_finding(run)["tensor"]["label"] == "noise"


@pytest.mark.parametrize(
    "write",
    [
        lambda t: torch.sort(torch.randn(3), out=(t, torch.empty(3, dtype=torch.long))),  # <- mutation
        lambda t: torch._foreach_add_([torch.ones(1), t], 1),  # <- mutation
        lambda t: torch.ops.aten.add_.Tensor(t, t),  # <- mutation
        lambda t: nn.init.uniform_(t),  # <- mutation
        lambda t: nn.init.constant_(t, 2),  # <- mutation
        lambda t: F.relu(t, True),  # <- mutation
        lambda t: torch.relu_(input=t),  # <- mutation
        lambda t: t.__ipow__(2),  # <- mutation
        lambda t: t.unsqueeze_(0),  # <- mutation
    ],
)
def test_other_ways_to_write(write):
    with failing() as run:
        scale = torch.rand(3)
        y = leaf(3) * scale  # <- consumer
        write(scale)
        y.sum().backward()
    the_finding(run)


def test_a_save_hidden_by_a_write_to_a_view():
    with failing() as run:
        grid, gate = leaf(2, 3) + 1, torch.rand(3)
        grid[0].mul_(gate)  # <- consumer
        gate.zero_()  # <- mutation
        grid.sum().backward()
    assert the_finding(run, kind="input")["tensor"]["label"] == "gate"


def test_a_hidden_save_that_is_not_the_first_to_fail():
    with failing() as run:
        y = nn.Linear(3, 3)(torch.randn(2, 2, 3))
        y.relu_()  # <- consumer
        y += 1  # <- mutation
        z = y.exp()
        z += 1
        z.sum().backward()
    _, hidden = findings(run, "error")
    assert_marked(hidden, "mutation", "consumer")


def test_a_tensor_subclass_sees_only_the_programs_calls():
    class Logged(torch.Tensor):
        calls = 0

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            Logged.calls += 1
            return super().__torch_function__(func, types, args, kwargs)

    def program():
        y = leaf(3).as_subclass(Logged).exp()  # <- consumer
        y += 1  # <- mutation
        y.sum().backward()

    with pytest.raises(RuntimeError):
        program()
    unchecked, Logged.calls = Logged.calls, 0
    with failing() as run:
        program()
    the_finding(run)
    assert Logged.calls == unchecked


def test_a_write_through_data_is_not_mistaken_for_the_one_that_torch_counted():
    with failing() as run:
        y = leaf(3).exp()  # <- consumer
        y.data.mul_(1)
        y += 1  # <- mutation
        y.sum().backward()
    the_finding(run)


def test_a_long_loop_of_writes_from_two_lines_gives_two_findings():
    with failing() as run:
        target, loss, x = torch.zeros(3), 0, leaf(3)
        for _ in range(500):
            loss = loss + (x * target).sum()
            target += 1
            loss = loss + (x * target).sum()
            target -= 2
        loss.backward()
    last, first = findings(run, "error")
    assert [f["mutation"]["site"]["code"] for f in (first, last)] == ["target += 1", "target -= 2"]
    assert [sum(other["count"] for other in f["others"]) for f in (first, last)] == [499, 499]
    assert last["mutation"]["site"]["visit"] == 500


def test_a_step_that_spoils_sixty_weights_is_one_finding():
    model = nn.Sequential(*[nn.Linear(2, 2) for _ in range(60)])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with failing() as run:
        loss = model(leaf(2, 2)).sum()  # <- consumer
        loss.backward(retain_graph=True)
        optimizer.step()  # <- mutation
        loss.backward()
    assert len(the_finding(run)["others"]) == 59


def test_a_graph_deeper_than_the_recursion_limit():
    with failing() as run:
        y = x = leaf(1).exp()  # <- consumer
        for _ in range(5_000):
            y = y + 1
        x.detach().zero_()  # <- mutation
        y.backward()
    assert len(the_finding(run)["path"]) == 5_001


def test_a_write_whose_version_was_wound_back_is_not_blamed():
    scale = torch.ones(3)
    with failing() as run:
        loss = (leaf(3) * scale).sum()  # <- consumer
        scale.mul_(1)
        set_version(scale, 0)
        scale.mul_(2)  # <- mutation
        loss.backward()
    the_finding(run)


@pytest.mark.skipif(torch.__version__ >= "2.7", reason="later releases hide the broadcast from the version check")
@pytest.mark.usefixtures("process_group")
def test_the_buffer_broadcast_of_distributed_data_parallel():
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)))
    with failing() as run:
        first = model(torch.randn(2, 3))  # <- consumer
        second = model(torch.randn(2, 3))  # <- mutation
        (first + second).sum().backward()
    assert the_finding(run, kind="buffer")["tensor"]["label"].startswith("model.module.1.running_")
    assert "broadcast_buffers=False" in str(run.report)


def test_a_jagged_nested_tensor():
    rows = torch.nested.nested_tensor([torch.randn(4, 3), torch.randn(2, 3)], layout=torch.jagged, requires_grad=True)
    with check() as run:
        nn.Linear(3, 3)(rows).mul_(2).values().sum().backward()
    assert_clean(run)


def test_an_optimizer_goes_by_its_first_name_and_not_a_loop_variable():
    net = mlp()
    first, second = (torch.optim.SGD(net.parameters(), lr=0.1) for _ in range(2))
    with failing() as run:
        loss = net(torch.randn(2, 3)).sum()  # <- consumer
        for o in (first, second):
            loss.backward(retain_graph=True)
            o.step()  # <- mutation
    mutation = the_finding(run)["mutation"]
    assert (mutation["optimizer"], mutation["shared_with"]) == ("first", ["second"])


def test_gradients_zeroed_in_place_are_still_seen():
    weight, other = leaf(3), leaf(3)
    weight.grad, optimizer = torch.ones(3), torch.optim.SGD([weight], lr=0.1)
    with failing() as run:
        loss = (weight.grad * other).sum()  # <- consumer
        optimizer.zero_grad(set_to_none=False)  # <- mutation
        loss.backward()
    the_finding(run)
