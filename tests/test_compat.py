"""Each private name that we rely on, so that a release which moves one fails here by that name."""

import operator
import threading

import pytest
import torch

from inplace_magic._compat import ipython_private, python_private, torch_nodes, torch_private

SEAMS = [
    torch_private.FORMAT_STACK,
    torch_private.RUN_BACKWARD,
    torch_private.WORKER_ENTRY,
    torch_private.PUSH_SAVE_HOOKS,
    torch_private.DISABLE_SAVE_HOOKS,
    torch_private.ENABLE_SAVE_HOOKS,
    torch_private.VARIABLE_CALL,
    torch_private.REPLICATE,
    torch_private.DROPOUT,
    torch_private.DROPOUT_IN_PLACE,
    *torch_private.SCRIPT_CALLS,
    *torch_private.BUFFER_BROADCASTS,
    python_private.SHOW_WARNING,
    (threading, "_shutdown"),
]

# The others are looked up when `torch_private` is imported.
LOOKED_UP_LATE = """
    _C._get_function_stack_at _C._len_torch_function_stack _C._DisableTorchDispatch _C._DisableFuncTorch
    _C._DisableAutocast _C._dynamo.eval_frame _C._functorch.is_functorch_wrapped_tensor _C._functorch.get_unwrapped
    _C._storage_Use_Count _C._autograd._unsafe_set_version_counter fx.traceback.should_preserve_node_meta
    Tensor._version Tensor._base Tensor._cdata Tensor._fix_weakref Tensor._use_count Tensor._backward_hooks
    Tensor._post_accumulate_grad_hooks UntypedStorage._cdata UntypedStorage._fix_weakref
    _C.PyTorchFileWriter optim.Optimizer._patch_step_function _C._current_graph_task_id
    _is_functional_tensor Tensor._is_zerotensor
"""


@pytest.mark.parametrize("seam", SEAMS, ids=[name for _, name in SEAMS])
def test_a_function_that_we_replace(seam):
    assert callable(getattr(*seam))


def test_the_compilers_tables_of_code():
    code = test_the_compilers_tables_of_code.__code__
    assert torch_private.code_before_compiling(code) is code


@pytest.mark.parametrize("name", LOOKED_UP_LATE.split())
def test_a_name_in_torch(name):
    assert operator.attrgetter(name)(torch) is not None


@pytest.mark.parametrize("name", ["_sequence_nr", "_input_metadata", "_saved_result", "_raw_saved_result"])
def test_a_name_on_a_node(name):
    assert hasattr(torch.ones(1, requires_grad=True).exp().grad_fn, name)


@pytest.mark.parametrize("name", ["_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"])
def test_a_name_on_an_optimizer(name):
    assert hasattr(torch.optim.SGD([torch.ones(1)]), name)


def test_the_tables_of_a_module():
    members = {name: is_buffer for name, _, is_buffer in torch_private.members_of(vars(torch.nn.BatchNorm1d(1)))}
    assert (members["weight"], members["running_mean"]) == (False, True)


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_anomaly_mode_keeps_what_format_stack_returns(monkeypatch):
    monkeypatch.setattr(*torch_private.FORMAT_STACK, lambda: ["ours"])
    with torch.autograd.detect_anomaly():
        assert torch.ones(1, requires_grad=True).exp().grad_fn.metadata[torch_private.ORIGIN_KEY] == ["ours"]
    monkeypatch.undo()


@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_anomaly_mode_links_a_node_to_the_one_that_made_it():
    x = torch.ones(1, requires_grad=True)
    with torch.autograd.detect_anomaly():
        y = x.exp()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
    assert slope.grad_fn.metadata[torch_private.PARENT_KEY] is y.grad_fn


def test_the_names_of_cells(shell):
    typed = "name = __import__('sys')._getframe().f_code.co_filename\n%env A=1"
    shell.run_cell(typed, store_history=True)
    name = shell.user_ns["name"]
    assert ipython_private.cell_label(name) == "Cell In[1]"
    assert ipython_private.file_of_cell(shell, typed) == name
    assert ipython_private.typed_source(shell.transform_cell(typed)) == typed


def test_the_frames_around_a_cell(shell):
    shell.run_cell("import sys, traceback\ncodes = [f.f_code for f, _ in traceback.walk_stack(sys._getframe())]")
    wanted = [ipython_private.statement_runner(shell), ipython_private.cell_runner()]
    assert [code for code in shell.user_ns["codes"] if code in wanted] == wanted


def test_the_names_of_nodes():
    leaf = torch.ones(2, 2, requires_grad=True)

    def name(result):
        return torch_nodes.without_namespace(result.grad_fn.name())

    written = leaf.clone()
    written[0].mul_(2)
    hooked = torch.nn.Identity()
    hooked.register_full_backward_hook(lambda *_: None)
    assert torch_nodes.without_namespace(leaf.t().grad_fn.next_functions[0][0].name()) == torch_nodes.LEAF
    assert name(written) == torch_nodes.VIEW_WRITE
    assert name(leaf.t()) == torch_nodes.TRANSPOSE
    assert name(leaf.log_softmax(0)) == torch_nodes.LOG_SOFTMAX
    assert name(hooked(leaf)) == torch_nodes.MODULE_HOOK
    assert torch_nodes.FLAT_OPS[name(leaf.round())] == "round"
    assert torch_nodes.is_reshape(name(leaf.view(4)))
    assert torch_nodes.is_weight_conversion(name(leaf.double()))
    assert torch_nodes.is_sum(name(leaf + leaf))
    assert not torch_nodes.is_sum(name(leaf.addmm(leaf, leaf)))
    assert torch_nodes.is_product(name(leaf / 2))
    assert torch_nodes.is_layer(name(leaf @ leaf))
    distance = name(torch.nn.functional.mse_loss(leaf, leaf))
    assert torch_nodes.compares_with_labels(distance)
    assert torch_nodes.weighs_or_compares(distance)
