"""A notebook with so many tensors and layers that a clean check searches only those in use."""

import pytest
from support import IMPORTS

from inplace_magic import last_report
from inplace_magic._diagnose.names.variables_in_use import variables_in_use

MODELS = """
rnn, spare, forgotten = nn.GRUCell(2, 3), nn.Linear(2, 2), nn.Linear(2, 2)
adam = torch.optim.Adam([*rnn.parameters(), *spare.parameters()])
state = rnn(torch.ones(5, 2))
"""
ADVANCE = "def advance():\n    global state\n    state = rnn(torch.ones(5, 2), state)\n    return state.sum()"


@pytest.fixture
def run(shell):
    """Runs cells, and then enough others to make those old."""

    def run(*cells):
        crowd = "globals().update({f'tensor{number}': torch.ones(1) for number in range(200)})"
        for cell in (IMPORTS, *cells, crowd, *["pass"] * 20, "%autograd_check on --text"):
            shell.run_cell(cell, store_history=True).raise_error()

    return run


def test_only_forgotten_tensors_and_layers_are_left_out(shell, run):
    run(MODELS, ADVANCE)
    shell.run_cell("spare.training = False", store_history=True)
    left_out = shell.user_ns.keys() - variables_in_use(shell.user_ns)
    assert left_out == {"forgotten", *(f"tensor{number}" for number in range(200))}


@pytest.mark.parametrize("model", ["rnn", "globals()['r' + 'nn']"])
def test_all_of_an_optimizers_parameters_are_named(shell, run, model):
    run(MODELS)
    shell.run_cell(f"{model}(torch.ones(5, 2)).sum().backward()\nadam.step()", store_history=True)
    names = {name for row in last_report().to_dict()["training"] for name in row["parameters"]}
    assert {"rnn.weight_ih", "spare.weight"} <= names


@pytest.mark.parametrize(
    ("earlier", "forward"),
    [(ADVANCE, "loss = advance()"), ("pass", "state = rnn(torch.ones(5, 2), state)\nloss = state.sum()")],
    ids=["in a function", "in the cell"],
)
def test_an_old_variable_that_the_cell_rebinds_is_named(shell, run, earlier, forward):
    run(MODELS, "state.sum().backward()", earlier)
    shell.run_cell(f"{forward}\nloss.backward()", store_history=True)
    (finding,) = last_report().to_dict()["findings"]
    assert (finding["carrier"]["name"], finding["carrier"]["left_over"]) == ("state", True)
