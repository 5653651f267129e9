"""Helpers for tests that are small programs, whose true lines end in `# <- mutation` or `# <- consumer`."""

import contextlib
import gc
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import inplace_magic
from inplace_magic._compat import torch_private

STALE = "modified by an inplace operation"
IMPORTS = "import numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
W = "w = torch.ones(3, requires_grad=True)\n"
SEES_COMPILED_OPS = torch.__version__ < "2.16"  # later releases hide them from a function mode
BROKEN = "y = w.exp()\ny += 1\ny.sum().backward()\n"


@contextlib.contextmanager
def failing(match=STALE, **options):
    """A check of a block that must end in torch's error."""
    with pytest.raises(RuntimeError, match=match), inplace_magic.check(**options) as run:
        yield run


def findings(run, outcome):
    report = run.report.to_dict()
    assert not report["incomplete"]
    assert report["outcome"] == outcome, str(run.report)
    return report["findings"]


def the_finding(run, outcome="error", kind=None):
    """The report's only finding, which must blame the marked lines."""
    (finding,) = findings(run, outcome)
    assert kind in (None, finding["kind"])
    assert_marked(finding, "mutation", "consumer")
    return finding


def assert_marked(finding, *roles):
    for role in roles:
        site = finding[role]["site"]
        assert site, f"the {role} was not observed"
        assert role in site["code"].partition("# <-")[2], f"blames {site['code']!r} as the {role}"


def first_fix():
    return inplace_magic.last_report().to_dict()["findings"][0]["fixes"][0]


def applied(edits, cell):
    """The cell with these edits made. Each must match it."""
    lines = cell.split("\n")
    for edit in sorted(edits, key=lambda edit: -edit["line"]):
        old, start = edit["old"].split("\n"), edit["line"] - 1
        assert lines[start : start + len(old)] == old
        lines[start : start + len(old)] = edit["new"].split("\n")
    return "\n".join(lines)


def assert_clean(run):
    assert findings(run, "clean") == []


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def mlp():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def torch_state():
    """Everything global that a check touches."""
    seams = [
        torch_private.FORMAT_STACK,
        torch_private.RUN_BACKWARD,
        torch_private.PUSH_SAVE_HOOKS,
        torch_private.DISABLE_SAVE_HOOKS,
        torch_private.ENABLE_SAVE_HOOKS,
        torch_private.REPLICATE,
        *torch_private.SCRIPT_CALLS,
        *torch_private.BUFFER_BROADCASTS,
        (torch, "set_anomaly_enabled"),
        (torch, "is_anomaly_enabled"),
        (torch, "is_anomaly_check_nan_enabled"),
        (torch.optim.Optimizer, "zero_grad"),
        (nn.Module, "zero_grad"),
        torch_private.VARIABLE_CALL,
        (threading.Thread, "start"),
        (ThreadPoolExecutor, "submit"),
        (warnings, "_showwarnmsg"),
        (nn.MultiheadAttention, "__call__"),
        (nn.TransformerEncoder, "__call__"),
        (nn.TransformerEncoderLayer, "__call__"),
    ]
    return {
        "patches": [vars(owner).get(name) for owner, name in seams],
        "anomaly": torch._C.is_anomaly_enabled(),
        "collector": gc.isenabled(),
        "modes": torch_private.active_modes(),
        "step hooks": len(torch_private._global_optimizer_pre_hooks) + len(torch_private._global_optimizer_post_hooks),
    }


def run_cells(shell, *cells):
    """Run cells in an emptied namespace, and return the text of the error that the last one ends in."""
    for name in shell.run_line_magic("who_ls", ""):  # `reset` would spend long in the collector
        del shell.user_ns[name]
    torch.manual_seed(0)
    *setup, last = cells
    for cell in setup:
        shell.run_cell(cell, store_history=True).raise_error()
    result = shell.run_cell(last, store_history=True)
    return None if result.success else repr(result.error_before_exec or result.error_in_exec)


def trained_state(shell):
    """Every tensor that the cells have named, with its gradient, and the state of the generator."""
    tensors = {"generator": torch.get_rng_state()}
    for name, value in shell.user_ns.items():
        if isinstance(value, nn.Module):
            tensors.update({f"{name}.{key}": member for key, member in value.state_dict(keep_vars=True).items()})
        elif isinstance(value, torch.optim.Optimizer):
            for number, state in enumerate(value.state.values()):
                tensors.update({f"{name}.{number}.{key}": part for key, part in state.items() if torch.is_tensor(part)})
        elif isinstance(value, torch.Tensor):
            tensors[name] = value
    tensors.update({f"{name}.grad": t.grad for name, t in tensors.items() if t.is_leaf and t.grad is not None})
    return {name: repr(tensor.detach().to_dense().tolist()) for name, tensor in tensors.items() if name[0] != "_"}
