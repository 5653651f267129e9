"""What layers and their parameters are called, whatever other variables lead to them."""

import pytest
from torch import nn

from inplace_magic._diagnose.names.names import Names

SETUP = """
import torch
from torch import nn
def block():
    return nn.Sequential(nn.Linear(2, 2))
def net():
    made = nn.Module()
    made.blocks = nn.ModuleList([block(), block()])
    made.plain = [block(), block()]
    return made
"""


def variables_after(source):
    variables = {}
    exec(SETUP + source, variables)
    return variables


@pytest.mark.parametrize("is_reused", [False, True], ids=["new variable", "variable from an earlier cell"])
@pytest.mark.parametrize(
    ("loop", "layer", "name"),
    [
        ("for b in model.blocks", "model.blocks[1][0]", "model.blocks.1.0"),
        ("for b in model.plain", "model.plain[1][0]", "model.plain[1].0"),
        ("for b in layers", "layers[1][0]", "layers[1].0"),
        ("for b in model.parameters()", "model.blocks[1][0]", "model.blocks.1.0"),
        ("for _, b in model.named_modules()", "model.blocks[1][0]", "model.blocks.1.0"),
    ],
)
def test_a_loop_variable_renames_no_layer(loop, layer, name, is_reused):
    earlier = "b = None\n" if is_reused else ""
    variables = variables_after(f"{earlier}model = net()\nlayers = [block(), block()]\n{loop}: pass")
    module = eval(layer, variables)
    assert isinstance(module, nn.Linear)
    names = Names([variables])
    assert (names.best(module), names.best(module.bias)) == (name, f"{name}.bias")


@pytest.mark.parametrize(
    "later",
    [
        "both = [generator, critic]",
        "both = nn.Sequential(generator, critic)",
        "both = nn.DataParallel(critic)",
        "for m in (generator, critic): pass",
    ],
)
def test_a_model_keeps_its_own_variable(later):
    variables = variables_after(f"generator, critic = block(), block()\n{later}")
    assert Names([variables]).best(variables["critic"][0].weight) == "critic.0.weight"


def test_a_plain_tensor_that_is_trained_keeps_its_own_variable():
    source = "bias = torch.ones(2, requires_grad=True)\nmodel = block()\nps = [*model.parameters(), bias]"
    variables = variables_after(f"{source}\nfor p in ps: pass")
    assert Names([variables]).best(variables["bias"]) == "bias"


def test_the_weight_of_a_hand_written_layer_is_named_by_that_layer():
    source = """
class Layer:
    def __init__(self):
        self.w = torch.ones(2, requires_grad=True)
layers = [Layer(), Layer()]
for layer in layers: pass
for p in [each.w for each in layers]: pass"""
    variables = variables_after(source)
    assert Names([variables]).best(variables["p"]) == "layers[1].w"
