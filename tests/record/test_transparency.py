"""A checked run does exactly what it does unchecked."""

import contextlib
import gc
import itertools
import random
import signal
import subprocess
import sys
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from snapshots import assert_reads, summary_of
from support import assert_clean, failing, findings, leaf, mlp, the_finding
from torch import nn
from torch.overrides import BaseTorchFunctionMode
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import optim_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import inplace_magic
from inplace_magic import check
from inplace_magic._compat.torch_private import active_modes
from inplace_magic._diagnose.finders import overwrite
from inplace_magic._record import threads, writes
from inplace_magic._util.ownership import is_our_file


def both_ways(program):
    results = []
    for way in (contextlib.nullcontext, check):
        torch.manual_seed(0)
        with way():
            results.append(program())
    return results


def assert_same_bits(program):
    """The tensors that a program returns, and the state of the generator after it."""
    unchecked, checked = both_ways(lambda: (program(), torch.get_rng_state()))
    torch.testing.assert_close(checked, unchecked, rtol=0, atol=0, equal_nan=True)


def broken():
    y = leaf(3).exp()  # <- consumer
    y += 1  # <- mutation
    y.sum().backward()


def test_importing_changes_nothing_and_loads_no_torch():
    code = "import sys, inplace_magic; assert not {'torch', 'IPython'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    "program", [broken, lambda: F.relu("text"), lambda: F.dropout(leaf(2), 7), lambda: leaf(2) + ""]
)
def test_the_error_and_its_traceback_are_the_same(program):
    def outcome(way):
        with warnings.catch_warnings(record=True) as shown, pytest.raises(Exception) as raised, way():
            warnings.simplefilter("always")
            program()
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(raised.value.__traceback__)]
        return raised.type, str(raised.value), frames, shown

    assert outcome(check) == outcome(contextlib.nullcontext)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_transformers_keep_their_inference_fast_path():
    def program():
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
        with torch.no_grad():
            return encoder(torch.randn(2, 3, 8), src_key_padding_mask=torch.tensor([[0, 0, 1], [0, 0, 0]]).bool())

    assert torch.equal(*both_ways(program))


def test_arguments_that_torch_hides_from_modes_still_count():
    assert torch.equal(*both_ways(lambda: F.l1_loss(torch.randn(4), torch.randn(4), weight=torch.rand(4))))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("entry", random.Random(0).sample(module_db, 30), ids=lambda entry: entry.name)
def test_a_module_of_torchs_database(entry, training):
    def run(sample):
        built, given = sample.constructor_input, sample.forward_input
        module = entry.module_cls(*built.args, **built.kwargs).train(training)
        outputs = [part for part in tree_leaves(module(*given.args, **given.kwargs)) if torch.is_tensor(part)]
        candidates = tree_leaves((given.args, given.kwargs, list(module.parameters())))
        inputs = [part for part in candidates if torch.is_tensor(part) and part.requires_grad]
        losses = [output.square().sum() for output in outputs if output.requires_grad]
        gradients = torch.autograd.grad(losses, inputs, allow_unused=True) if losses else ()
        return outputs, gradients, list(module.buffers())

    def program():
        random.seed(0)
        samples = entry.module_inputs_func(entry, "cpu", torch.float32, requires_grad=True, training=training)
        return [run(sample) for sample in samples[:3] if sample.forward_input]

    assert_same_bits(program)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("with_closure", [False, True])
@pytest.mark.parametrize("entry", optim_db, ids=lambda entry: entry.name)
def test_an_optimizer_of_torchs_database(entry, with_closure):
    settings = [sample.kwargs for sample in random.Random(0).sample(entry.optim_inputs_func(device="cpu"), 2)]
    settings += [{kernel: True} for kernel in ("foreach", "fused") if kernel in entry.supported_impls]

    def train(setting):
        table = nn.Embedding(4, 3, sparse=entry.only_supports_sparse_grads)
        optimizer = entry.optim_cls(table.parameters(), **setting)

        def closure():
            optimizer.zero_grad()
            loss = table(torch.tensor([0, 2])).tanh().square().sum()
            loss.backward()
            return loss

        for _ in range(3):
            _loss = closure()  # while its graph lives, the step is logged
            optimizer.step(closure if with_closure or entry.step_requires_closure else None)
        return table.weight, [part for part in tree_leaves(optimizer.state_dict()["state"]) if torch.is_tensor(part)]

    assert_same_bits(lambda: [train(setting) for setting in settings])


VIEWS = {
    "whole": lambda base: base,
    "reshaped": lambda base: base.view(2, 2, 4),
    "sliced": lambda base: base[1:3],
    "column of a transpose": lambda base: base.t()[:, 1],
}


def saving_on_cpu(block, x):
    with torch.autograd.graph.save_on_cpu():
        return block(x)


SURROUNDINGS = {
    "bare": lambda block, x: block(x),
    "checkpoint": lambda block, x: checkpoint(block, x, use_reentrant=False),
    "save_on_cpu": saving_on_cpu,
}


def custom_function(style):
    """One whose backward is unlike that of its forward's ops, so that skipping it shows."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, values):
            if style == "copy":
                values = values.clamp(min=0)
            elif style == "view":
                values = values.view_as(values)
            else:
                ctx.mark_dirty(values)
                for _ in range(style):
                    values.mul_(2)
            ctx.save_for_backward(values)
            return values

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0].cos()

    return Custom.apply


@pytest.mark.parametrize("style", ["copy", "view", 0, 1, 2], ids="writes or returns {}".format)
@pytest.mark.parametrize("view", VIEWS)
def test_a_custom_function(view, style):
    def block(x):
        base = x * 2
        other = base[0]
        result = custom_function(style)(VIEWS[view](base))
        result.register_hook(lambda gradient: gradient * 3)
        return result.sin().sum() + base.square().sum() + other.exp().sum()

    def run(surrounding, exports):
        x = leaf(4, 4)
        if exports:
            x.detach().numpy()
        (slope,) = torch.autograd.grad(surrounding(block, x), x, create_graph=True)
        if surrounding is SURROUNDINGS["checkpoint"]:  # torch cannot go twice through a write to a view in one
            return slope
        return slope, torch.autograd.grad(slope.square().sum(), x)

    assert_same_bits(lambda: list(itertools.starmap(run, itertools.product(SURROUNDINGS.values(), [False, True]))))


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.functionalize,
        lambda function: torch.func.functionalize(function, remove="mutations_and_views"),
        lambda function: torch.func.functionalize(torch.func.vmap(function)),
        lambda function: torch.func.vmap(torch.func.functionalize(function)),
        lambda function: torch.func.functionalize(torch.func.grad(function)),
        torch.func.jacfwd,
        torch.func.hessian,
    ],
)
def test_writes_to_views_under_a_transform(transform):
    def shifted(values):
        copy = values.clone()
        copy[:2] += 1
        copy.view(-1).mul_(2)
        return copy.sin().sum()

    assert_same_bits(lambda: transform(shifted)(torch.randn(3, 4)))


def test_the_variables_that_exec_makes_stay():
    def program():
        exec("rate = 3")
        leaf(3).exp().sum().backward()
        return locals().get("rate")

    unchecked, checked = both_ways(program)
    assert checked == unchecked


def test_no_code_of_ours_runs_when_something_is_freed():
    """Python would drop an interrupt that landed there."""
    called = []
    with check():
        weight = leaf(3)
        with torch.autograd.graph.save_on_cpu():
            kept = [(weight * torch.from_numpy(torch.ones(3).numpy())).exp()]
        kept += [(weight * 2).add_(1), weight.data, torch.optim.SGD([weight])]
        kept[0].sum().backward(retain_graph=True)
        kept[-1].step()
        try:
            weight.add_(1)
        except RuntimeError as error:
            kept.append(error)
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_filename))
        kept.clear()
        sys.setprofile(None)
    assert [name for name in called if is_our_file(name) or name == weakref.__file__] == []


def test_an_error_from_a_signal_handler_reaches_the_program(monkeypatch):
    def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr(writes.Writes, "prepare", lambda *_: signal.raise_signal(signal.SIGTERM))
    previous = signal.signal(signal.SIGTERM, time_out)
    try:
        with pytest.raises(TimeoutError), check():
            leaf(1).exp().add_(1)
    finally:
        signal.signal(signal.SIGTERM, previous)


def test_warnings_name_the_same_lines():
    def program():
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("always")
            F.mse_loss(torch.ones(2, 1), torch.ones(2))
            torch.ones(1).std()
            torch.ones(1).std()
        return [(warning.filename, warning.lineno, str(warning.message)) for warning in shown]

    unchecked, checked = both_ways(program)
    assert checked == unchecked
    assert len(checked) == 3


def test_warning_filters_that_the_program_sets_stay():
    with warnings.catch_warnings():
        before = list(warnings.filters)
        with check():
            warnings.filterwarnings("ignore", "the program's own")
        assert warnings.filters[1:] == before


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
class TestAnomalyMode:
    def test_the_program_sees_its_own_setting(self):
        with check():
            assert not torch.is_anomaly_enabled()
            with torch.autograd.detect_anomaly():
                assert torch.is_anomaly_enabled()
            assert not torch.is_anomaly_enabled()

    def test_a_setting_outlives_the_check(self):
        with torch.autograd.set_detect_anomaly(False):
            with check():
                torch.autograd.set_detect_anomaly(True, check_nan=False)
            assert (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()) == (True, False)

    def test_it_still_shows_the_forward_and_checks_for_nan(self):
        with pytest.warns(UserWarning, match=r"y = leaf\(3\)\.exp"), failing() as run, torch.autograd.detect_anomaly():
            broken()
        the_finding(run)
        with pytest.warns(UserWarning), torch.autograd.detect_anomaly(), failing("nan values"):
            (leaf(1) * 0).pow(2).sqrt().backward()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_another_error_passes_through(error):
    with pytest.raises(error), check() as run:
        leaf(3).sum().backward()
        raise error
    assert findings(run, "unchecked") == []
    assert error.__name__ in str(run.report)


def test_no_backward_is_not_called_clean():
    with check() as run:
        mlp()(torch.randn(2, 3))
    assert findings(run, "unchecked") == []
    assert_reads(
        summary_of(run.report),
        """\
autograd_check: no backward pass ran, so nothing was checked. Check the code that calls
`backward()`.""",
    )


def test_nested_checks_both_report():
    with failing() as outer:
        with check() as first:
            leaf(3).sum().backward()
        with check() as second:
            broken()
    assert_clean(first)
    assert the_finding(second) == the_finding(outer)
    assert inplace_magic.last_report() is outer.report


def submit_work():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()


def attend():
    with torch.no_grad():
        nn.MultiheadAttention(4, 2).eval()(*[torch.ones(1, 4)] * 3)


def fail_a_step():
    weight = leaf(3)
    weight.sum().backward()
    optimizer = torch.optim.SGD([weight])
    optimizer.param_groups[0]["lr"] = None
    with pytest.raises(TypeError):
        optimizer.step()
    weight.exp()
    optimizer.zero_grad()


PAUSING_THE_MODE = pytest.mark.parametrize(
    "action",
    [lambda: torch.optim.SGD([leaf(3)]).step(), lambda: mlp().zero_grad(), submit_work, attend, fail_a_step],
    ids=["step", "zero_grad", "submit", "attention", "failed step"],
)


@PAUSING_THE_MODE
@pytest.mark.parametrize("mode", [lambda: torch.device("cpu"), BaseTorchFunctionMode], ids=["device", "own"])
def test_a_mode_of_the_programs_ends_with_its_block(mode, action):
    with mode():
        outside = active_modes()
        with failing() as run:
            inside = active_modes()
            with mode():
                action()
            assert set(active_modes()) == set(inside)
            broken()
        assert active_modes() == outside
    the_finding(run)


@PAUSING_THE_MODE
@pytest.mark.parametrize("before", [None, "cpu"])
def test_the_default_device_can_be_changed(before, action):
    torch.set_default_device(before)
    try:
        with failing() as run:
            action()
            torch.set_default_device("cpu")
            action()
            torch.set_default_device("meta")
            with torch.device("cpu"):
                broken()
        assert torch.ones(1).is_meta
    finally:
        torch.set_default_device(None)
    assert active_modes() == []
    the_finding(run)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*deprecated", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize("rows", [2, 10_000])
def test_a_trace_has_only_the_programs_ops(rows):
    class Clipped(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            y[:, 1:] += 1
            self.weight.data.clamp_(-1, 1)
            return y.relu_()

    def program():
        traced = torch.jit.trace(Clipped(4, 4), torch.from_numpy(np.ones((rows, 4), np.float32)), check_trace=False)
        return [node.kind() for node in traced.inlined_graph.nodes()]

    unchecked, checked = both_ways(program)
    assert checked == unchecked


def test_a_dispatch_mode_sees_only_the_programs_ops():
    def program():
        seen = []

        class Logging(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                seen.append(func)
                return func(*args, **(kwargs or {}))

        with Logging():
            loss = mlp()(torch.from_numpy(np.ones((2, 3), np.float32))).exp().sum()
            loss.detach().numpy()
            loss.backward()
        return seen

    unchecked, checked = both_ways(program)
    assert checked == unchecked


def test_a_mode_that_the_program_leaves_on_stays_on():
    try:
        with check():
            torch.set_default_device("meta")
        assert torch.ones(1).is_meta
    finally:
        torch.set_default_device(None)
        vars(torch._GLOBAL_DEVICE_CONTEXT).clear()  # torch 2.6 leaves a None there, on which Lightning fails


@pytest.fixture
def no_garbage_collection():
    torch.optim.SGD([leaf(1)])  # the first one imports much of torch
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_garbage_collection")
@pytest.mark.parametrize("overwrite", [lambda y: y, lambda y: y.data.mul_(2), lambda y: y.mul_(2)])
def test_nothing_lives_longer_than_it_would(overwrite):
    def step():
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        y = model(torch.randn(2, 3)).exp()
        overwrite(y)
        with contextlib.suppress(RuntimeError):
            y.sum().backward(retain_graph=True)
        optimizer.step()
        references = [weakref.ref(kept) for kept in (model, optimizer, y, y.untyped_storage(), model[0].weight)]
        del model, optimizer, y
        return [reference() is None for reference in references]

    unchecked, checked = both_ways(step)
    assert checked == unchecked == [True] * 5


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
def test_the_graph_of_a_gradient_is_freed(surrounding):
    def forces(positions):
        return torch.autograd.grad(mlp()(positions).sum(), positions, create_graph=True)[0]

    def step():
        positions = leaf(2, 3)
        SURROUNDINGS[surrounding](forces, positions).square().sum().backward()
        return weakref.ref(positions)

    references = both_ways(step)
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("failure", ["NaN", "overwrite"])
def test_the_graph_of_a_gradient_is_freed_after_its_backward_has_failed(failure):
    def step():
        x, scale = torch.zeros(2, requires_grad=True), torch.zeros(2)
        (slope,) = torch.autograd.grad((x.pow(1.5) * scale).exp().sum(), x, create_graph=True)
        if failure == "overwrite":
            scale += 1
        with pytest.raises(RuntimeError), torch.autograd.set_detect_anomaly(failure == "NaN"):
            slope.sum().backward()
        leaf(1).sum().backward()  # the engine keeps a failed backward's tasks until its next run
        return weakref.ref(x)

    plain = step()
    with check():
        checked = step()
    gc.collect()
    assert (plain(), checked()) == (None, None)


@pytest.mark.usefixtures("no_garbage_collection")
def test_the_arguments_of_a_failed_op_go_with_its_error():
    def program():
        weight = leaf(3)
        reference = weakref.ref(weight)
        try:
            weight.add_(1)
        except RuntimeError as error:
            attributes = dict(vars(error))
        del weight
        return attributes, reference()

    assert both_ways(program) == [({}, None)] * 2


@pytest.mark.parametrize(
    ("owner", "name"), [(threads, "into_threads"), (writes.Writes, "prepare"), (overwrite, "find_stale")]
)
def test_an_internal_error_costs_one_warning(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError") as shown, failing() as run:
        torch.ones(1).add_(1)
        broken()
    assert len(shown) == 1
    assert run.report.to_dict()["outcome"] == "unchecked"
    assert_reads(
        summary_of(run.report),
        """\
autograd_check: the error was raised in code that this check could not see, such as an older thread.
To find the lines, put the forward pass and its `backward()` under `with inplace_magic.check():`. A
bug in inplace_magic stopped the check early, so the report may be incomplete.""",
    )


def test_data_loader_workers():
    data = torch.utils.data.TensorDataset(torch.arange(12.0).view(4, 3))
    model = mlp()
    with check() as run:
        for (batch,) in torch.utils.data.DataLoader(data, batch_size=2, num_workers=1):
            model(batch).sum().backward()
    assert_clean(run)


DEEP = """
import threading, torch, inplace_magic

def train():
    weight = torch.ones(1, requires_grad=True)
    with inplace_magic.check(keep_going={keep_going}):
        for _ in range(2):
            states = [weight]
            for _ in range(5_000):
                states.append((states[-1] * weight).tanh())
            states[-1].backward()
            middle = states[4_000]
            del states, middle

threading.stack_size(1 << 20)
threading.Thread(target=train).start()
"""


@pytest.mark.parametrize("keep_going", [False, True])
def test_freeing_a_deep_graph_does_not_overflow_the_stack(keep_going):
    result = subprocess.run([sys.executable, "-c", DEEP.format(keep_going=keep_going)], capture_output=True, text=True)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False)
