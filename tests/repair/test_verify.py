"""`--verify` leaves no trace, and says only what it has measured."""

import signal
import textwrap

import pytest
import torch
from IPython.utils.capture import capture_output
from support import leaf, run_cells, the_finding, trained_state

from inplace_magic import check, last_report

SETUP = """
import collections, os, random, signal
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    calls = 0
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Tanh())
    def forward(self, x):
        Net.calls += 1
        y = self.body(x)
        if Net.calls > 1:
            y *= 2
        return y

class Slotted:
    __slots__ = ("count",)

def counter():
    count = 0
    def increment():
        nonlocal count
        count += 1
        return count
    return increment

random.seed(0), np.random.seed(0)
net, tick, slotted = Net(), counter(), Slotted()
optimizer = torch.optim.Adam(net.parameters())
schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
array, history, recent, seen = np.zeros(3), torch.zeros(4), collections.deque(maxlen=2), collections.defaultdict(int)
pair = (torch.zeros(1), [])
generators = torch.Generator(), np.random.default_rng(0), random.Random(0)
"""
LOOP = """
for step in range(4):
    noise = random.random() + np.random.rand() + generators[1].random() + generators[2].random()
    loss = net(torch.randn(5, 3, generator=generators[0]) + noise + tick()).square().sum()
    array += 1
    seen[step] += 1
    slotted.count = step
    recent.append(step), pair[1].append(step)
    history[step] = net.body[0].bias.sum()
    print("step", step)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    net.body[0].weight.register_hook(lambda gradient: gradient * 2)
pair[0].add_(net.body[0].bias[0])
finished = True
"""
SUMMARY = """repr((
    Net.calls, tick(), slotted.count, array, list(recent), dict(seen), pair, history, history._version, step,
    schedule.state_dict(), optimizer.param_groups[0]["lr"], len(net.body[0].weight._backward_hooks),
    "finished" in globals(), Net.forward.__code__.co_code, [p._version for p in net.parameters()],
    random.random(), np.random.rand(), generators[0].get_state().sum(), generators[1].random(), generators[2].random(),
))"""
BROKEN = "y = w.exp()\ny += 1\ny.sum().backward()\n"
W = "w = torch.ones(3, requires_grad=True)\n"


def left_by(shell, first_line, cell):
    with capture_output() as captured:
        error = run_cells(shell, SETUP, first_line + cell)
    return error, trained_state(shell), eval(SUMMARY, shell.user_ns), captured.stdout.count("step 0")


def first_fix():
    return last_report().to_dict()["findings"][0]["fixes"][0]


def test_the_state_is_that_of_one_plain_run(shell):
    assert left_by(shell, "%%autograd_check --verify --text", LOOP) == left_by(shell, "pass", LOOP)
    assert first_fix()["gradients"] == "same"


def test_also_after_an_interrupt(shell):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    cell = LOOP.replace("finished = True", "os.kill(os.getpid(), signal.SIGINT)")
    assert left_by(shell, "%%autograd_check --verify --text", cell) == left_by(shell, "pass", cell)
    assert (first_fix()["gradients"], first_fix()["unverified"]) == (None, "the trial runs were interrupted")


def test_progress_is_shown(shell):
    with capture_output() as captured:
        run_cells(shell, "import torch\n" + W, "%%autograd_check --verify\n" + BROKEN)
    assert "trying fixes, run 3" in captured.stderr


@pytest.mark.parametrize(
    ("setup", "cell", "reason"),
    [
        ("batches = iter(range(9))", "next(batches)\n" + BROKEN, "cannot be rewound"),
        ("batches = (n for n in range(9))", BROKEN + "next(batches)", "cannot be rewound"),
        ("pair = iter(range(9)), 0", "next(pair[0])\n" + BROKEN, "cannot be rewound"),
        ("take = iter(range(9)).__next__", "take()\n" + BROKEN, "cannot be rewound"),
        ("import queue\njobs = queue.Queue()\njobs.put(1)", "jobs.get_nowait()\n" + BROKEN, "cannot be rewound"),
        ("import os", BROKEN.replace("y.sum()", "(y * torch.tensor([*os.urandom(3)])).sum()"), "other results"),
        ("import asyncio", "await asyncio.sleep(0)\n" + BROKEN, "cannot run on its own"),
        ("w = w.sin()", BROKEN, "built before the check"),
    ],
)
def test_what_cannot_be_measured_is_unverified(findings_of, shell, setup, cell, reason):
    fixes = findings_of(cell, W + setup)[0]["fixes"]
    assert fixes
    assert all(fix["gradients"] is None and fix["trial"] is None and reason in fix["unverified"] for fix in fixes)
    assert "(verified" not in str(last_report())
    if "batches" in setup:
        assert next(shell.user_ns["batches"]) == cell.startswith("next")


def test_an_iterator_that_the_cell_does_not_touch_is_no_obstacle(findings_of):
    assert findings_of(BROKEN, W + "batches = iter([1])")[0]["fixes"][0]["gradients"] == "same"


def test_a_fix_that_uncovers_the_next_bug(findings_of):
    first, second = findings_of(
        "y = w.exp()\ny[0] = 1\ny.sum().backward()\nz = w.tanh()\nz *= 2\nz.sum().backward()", W
    )
    assert (first["uncovered"], second["uncovered"]) == (False, True)
    assert first["fixes"][0]["trial"]["with_later_fixes"] == 1
    assert [second[role]["site"]["line"] for role in ("consumer", "mutation", "backward")] == [5, 6, 7]
    (edit,) = second["fixes"][0]["edits"]
    assert (edit["line"], edit["new"], second["fixes"][0]["gradients"]) == (6, "z = z * 2", "same")


def test_an_unrelated_error_further_on(findings_of):
    fix = findings_of(BROKEN + "undefined", W)[0]["fixes"][0]
    assert fix["unverified"] == "this problem is gone, but the code then ends in NameError"


def test_a_candidate_that_changes_the_result_is_dropped(findings_of):
    cell = "y = w.exp()\nbox = dict(y=y)\ny += 1\n(y * box['y']).sum().backward()"
    offered = [findings_of(cell, W, flags)[0]["fixes"][0]["edits"][0]["new"] for flags in ("", "--verify")]
    assert offered == ["y = y + 1", "y = w.exp().clone()"]


def test_a_parameter_that_stops_learning_is_named(findings_of):
    fixes = findings_of("y = w.exp()\ny.data.round_()\n(y * v).sum().backward()", W + W.replace("w", "v"))[0]["fixes"]
    assert [(fix["gradients"], fix["trial"]["stopped"]) for fix in fixes] == [("same", []), ("different", ["w"])]


def test_a_long_loop_is_cut_short(findings_of):
    fix = findings_of("while True:\n" + textwrap.indent(BROKEN, "    "), W)[0]["fixes"][0]
    assert (fix["gradients"], fix["trial"]["backwards"]) == ("same", 25)


def test_a_later_check_does_not_blame_a_trial(findings_of, shell):
    findings_of(BROKEN + "kept.detach().add_(1)", W + "kept = torch.ones(3)")
    shell.run_cell("%%autograd_check\nloss = (w * kept).sum()\nkept.zero_()\nloss.backward()", store_history=True)
    assert last_report().to_dict()["findings"][0]["mutation"]["site"]["code"] == "kept.zero_()"


def test_every_cell(shell):
    run_cells(shell, "import torch\n" + W, "%autograd_check on --verify", BROKEN)
    shell.run_cell("%autograd_check off")
    assert first_fix()["gradients"] == "same"


def test_a_with_block_in_a_function():
    weight, calls = leaf(3), []
    with pytest.raises(RuntimeError), torch.no_grad(), check(verify=True) as run, torch.enable_grad():
        calls.append(1)
        y = weight.exp()  # <- consumer
        y += 1  # <- mutation
        y.sum().backward()
    assert the_finding(run)["fixes"][0]["gradients"] == "same"
    assert (calls, weight.grad) == ([1], None)


def test_less_common_state_is_restored(findings_of, shell):
    setup = "import array, io\nlog, numbers, boxes = io.StringIO(), array.array('i'), np.array([{}])"
    changes = "log.write('a'), numbers.append(1), boxes[0].setdefault(len(boxes[0]))\n"
    changes += "hook = nn.modules.module.register_module_forward_hook(print)\n"
    assert findings_of(changes + BROKEN, W + setup)[0]["fixes"][0]["gradients"] == "same"
    shell.user_ns["hook"].remove()
    assert shell.ev("log.getvalue(), [*numbers], boxes[0]") == ("a", [1], {0: None})
    assert not torch.nn.modules.module._global_forward_hooks


def test_keep_going_leaves_noise_that_an_op_saves_before_it_draws_it():
    weight = torch.full((4,), -1.0, requires_grad=True)
    with check(keep_going=True):
        result = torch.nn.RReLU()(weight)
        result.sum().backward()
    assert torch.equal(weight.grad, -result.detach())


def test_keep_going_knows_a_silently_stale_weight_for_a_parameter():
    layer = torch.nn.Linear(3, 1)
    with check(keep_going=True) as run:
        loss = layer(leaf(2, 3)).sum()  # <- consumer
        layer.weight.data.mul_(2)  # <- mutation
        loss.backward()
    the_finding(run, "silent", "stale_parameter")
