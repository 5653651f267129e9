"""Tensors go by the names that the user gave them."""

import collections
import dataclasses

import pytest
import torch
from snapshots import assert_reads, message_of
from support import failing, leaf, mlp, the_finding
from torch import nn


def spoil(tensor):
    loss = (leaf(*tensor.shape) * tensor).sum()  # <- consumer
    tensor.detach().zero_()  # <- mutation
    loss.backward()


@dataclasses.dataclass(slots=True)
class Slotted:
    state: object


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda t: {"memory": [0, t]}, "holder['memory'][1]"),
        (lambda t: collections.deque([t]), "holder[0]"),
        (Slotted, "holder.state"),
        (lambda t: Pair(0, t), "holder.second"),
    ],
)
def test_containers(wrap, path):
    tensors = iter([torch.ones(3)] * 2)
    holder = wrap(next(tensors))  # noqa: F841
    with failing() as run:
        spoil(next(tensors))
    assert path in the_finding(run)["tensor"]["names"]


def test_every_path_is_listed_shortest_first():
    encoder = mlp()
    model = nn.ModuleDict({"encoder": encoder})  # noqa: F841
    with failing() as run:
        spoil(encoder[0].weight.T)
    tensor = the_finding(run)["tensor"]
    assert tensor["names"] == ["tensor", "encoder.0.weight", "model.encoder.0.weight"]
    assert (tensor["label"], tensor["shape"], tensor["saved_view"]) == ("encoder.0.weight", [4, 3], "transpose")


def test_no_code_of_the_users_runs():
    ran = []

    class Touchy(dict):
        loaded = property(lambda self: ran.append("property"))
        __class__ = property(lambda self: ran.append("class"))
        __getattr__ = __iter__ = __len__ = __repr__ = __bool__ = items = lambda self, *_: ran.append("method")
        __eq__ = __hash__ = None

    touchy = Touchy(weights=torch.ones(3))
    with failing() as run:
        spoil(dict.__getitem__(touchy, "weights"))
    assert "touchy['weights']" in the_finding(run)["tensor"]["names"]
    assert ran == []


def test_the_slice_that_was_hit_and_the_one_that_was_saved():
    with failing() as run:
        grid = torch.ones(4, 5)
        loss = (leaf(2, 5) * grid[1:3]).sum()  # <- consumer
        grid.T[2].zero_()  # <- mutation
        loss.backward()
    finding = the_finding(run)
    assert (finding["tensor"]["saved_region"], finding["mutation"]["region"]) == ("[1:3]", "[:, 2]")
    assert not finding["mutation"]["disjoint"]


def test_the_exact_expression_is_underlined_after_wide_characters():
    with failing() as run:
        größe = ("é", leaf(3).exp())[1]  # <- consumer
        größe += 1  # <- mutation
        größe.sum().backward()
    site = the_finding(run)["consumer"]["site"]
    assert site["code"][slice(*site["underline"])] == "leaf(3).exp()"


def test_a_large_data_set_does_not_use_up_the_search():
    records = [{"tokens": [[number] for number in range(50)]} for _ in range(2_000)]
    trainer = {"records": records, "model": nn.Sequential(nn.Sequential(nn.Sequential(nn.Linear(3, 3))))}
    with failing() as run:
        loss = trainer["model"](leaf(2, 3)).sum()  # <- consumer
        trainer["model"][0][0][0].weight.detach().zero_()  # <- mutation
        loss.backward()
    assert the_finding(run)["tensor"]["names"] == ["trainer['model'].0.0.0.weight"]


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 3)

    def forward(self, x):
        x = torch.relu(self.mix(x))
        return x  # noqa: RET504


def label_of(run):
    return the_finding(run)["tensor"]["label"]


def test_the_makers_name_is_not_used_where_it_means_another_tensor():
    stage, head, drop = Stage(), nn.Linear(3, 1), nn.Dropout(inplace=True)

    def forward(x):
        bottleneck = stage(x)
        main = head(bottleneck) + x  # <- consumer
        return main + drop(bottleneck)  # <- mutation

    with failing() as run:
        forward(torch.ones(2, 3)).sum().backward()
    assert label_of(run) == "bottleneck"


def test_a_name_on_the_saving_line_is_not_used_where_the_writing_function_has_its_own():
    class Down(Stage):
        def forward(self, x):
            x = self.mix(x)  # <- consumer
            return x.relu()

    first, second, drop = Stage(), Down(), nn.Dropout(inplace=True)

    def forward(x):
        d_5 = first(x)
        d_4 = second(d_5)
        return d_4 + drop(d_5)  # <- mutation

    with failing() as run:
        forward(torch.ones(2, 3)).sum().backward()
    assert label_of(run) == "d_5"


def test_a_loops_variable_has_moved_on_by_the_write():
    cell, states = nn.Linear(3, 3), []
    with failing() as run:
        h = torch.zeros(1, 3)
        for _ in range(4):
            h = torch.tanh(cell(h))  # <- consumer
            states.append(h)
        states[1].mul_(2)  # <- mutation
        h.sum().backward()
    assert label_of(run) == "states[1]"


def test_a_name_that_was_rebound_before_the_write():
    def forward():
        state = leaf(3).exp()  # <- consumer
        previous = state
        state = state * 2
        previous += 1  # <- mutation
        return state.sum()

    with failing() as run:
        forward().backward()
    assert label_of(run) == "previous"


def test_a_name_that_was_bound_only_after_the_write():
    with failing() as run:
        a, inputs = torch.ones(3), torch.ones(3)
        loss = (leaf(3) * inputs + a).sum()  # <- consumer
        inputs += a  # <- mutation
        a = inputs
        loss.backward()
    assert label_of(run) == "inputs"


@pytest.mark.parametrize("is_passed_as_x", [True, False])
def test_a_callers_name_counts_only_if_the_function_has_the_same_tensor_under_it(is_passed_as_x):
    def weigh(x, mask):
        return leaf(3) * x * mask  # <- consumer

    x, other = torch.ones(3), torch.ones(3)
    with failing() as run:
        loss = weigh(x, other) if is_passed_as_x else weigh(other, x)
        x += 1  # <- mutation
        loss.sum().backward()
    assert label_of(run) == ("x" if is_passed_as_x else None)


class Agent:
    def __init__(self):
        self.state = torch.ones(3)

    def watch(self, other):
        return (leaf(3) * other.state).sum()

    def compare(self, other):
        return (leaf(3) * other.state + self.state).sum()

    def move(self):
        self.state += 1


@pytest.mark.parametrize("is_itself", [True, False])
@pytest.mark.parametrize("method", ["watch", "compare"])
def test_self_must_be_one_object_on_both_lines(method, is_itself):
    mover = Agent()
    watcher = mover if is_itself else Agent()
    with failing() as run:
        loss = watcher.watch(mover) if method == "watch" else watcher.compare(mover)
        mover.move()
        loss.backward()
    assert run.report.to_dict()["findings"][0]["tensor"]["label"] == ("self.state" if is_itself else "mover.state")


def test_a_parameters_name_is_not_used_where_the_calling_line_has_another_tensor_under_it():
    def scale(x, y):
        y *= 2  # <- mutation
        return x + y

    def squash():
        return leaf(3).tanh()  # <- consumer

    with failing() as run:
        y = torch.ones(3)
        scale(y, squash()).sum().backward()
    assert label_of(run) is None


def test_a_name_is_not_used_where_it_had_another_tensor_at_the_save():
    with failing() as run:
        b = torch.ones(3)
        a = leaf(3).exp()  # <- consumer
        a, b = b, a
        b += 1  # <- mutation
        loss = (a + b).sum()
        loss.backward()
    assert label_of(run) is None


def test_a_name_is_not_used_where_the_backward_line_has_another_tensor_under_it():
    with failing() as run:
        out = leaf(3).exp()  # <- consumer
        out += 1  # <- mutation
        out = out * 2
        out.sum().backward()
    assert label_of(run) is None


@pytest.mark.parametrize(("faulty", "label"), [(1, None), (2, "out")])
def test_only_the_last_pass_of_a_loop_gets_the_name_of_its_result(faulty, label):
    def block(x, is_faulty):
        out = (x * 2).relu()  # <- consumer
        if is_faulty:
            out += x  # <- mutation
        return out

    def net(x):
        for number in range(3):
            x = block(x, number == faulty)
        return x

    with failing() as run:
        out = net(leaf(3))
        out.sum().backward()
    assert label_of(run) == label


def test_an_earlier_layer_of_a_sequential_does_not_get_the_name_of_its_result():
    class Squash(nn.Module):
        def forward(self, x):
            return x.tanh()  # <- consumer

    model = nn.Sequential(Squash(), nn.ReLU(inplace=True), nn.Linear(3, 1))
    with failing() as run:
        score = model(leaf(2, 3))  # <- mutation
        score.sum().backward()
    assert label_of(run) is None


@pytest.mark.parametrize("dim", [0, 1])
def test_a_write_to_one_piece_does_not_name_another(dim):
    def forward():
        first, second = torch.ones(4, 4).split(2, dim)
        loss = (leaf(1) * second).sum()  # <- consumer
        first += 1  # <- mutation
        return loss

    with failing() as run:
        forward().backward()
    assert label_of(run) in ("second", None)


def test_a_refused_write_does_not_use_a_callers_name_that_the_function_has_for_another_tensor():
    def clear(x, weights):
        weights[: len(x)].zero_()

    x = leaf(3)
    with failing("leaf Variable") as run:
        clear(torch.ones(2), x)
    assert run.report.to_dict()["findings"][0]["tensor"]["label"] == "weights"


def carrier_of(run):
    carrier = the_finding(run)["carrier"]
    return carrier["name"], carrier["made"]["code"].partition(" =")[0], carrier["is_named_elsewhere"]


def test_the_carrier_is_the_piece_that_the_loss_uses():
    layer = nn.Linear(3, 4)
    with failing() as run:
        mean, spread = layer(leaf(2, 3)).chunk(2, dim=1)  # <- consumer  # noqa: RUF059
        pieces = iter([spread])
        layer.weight.detach().zero_()  # <- mutation
        next(pieces).sum().backward()
    assert carrier_of(run) == ("spread", "mean, spread", False)


def test_the_carrier_is_computed_on_the_line_that_assigned_its_name():
    layer = nn.Linear(3, 1)

    def score(x):
        out = layer(x)  # <- consumer
        return out  # noqa: RET504

    with failing() as run:
        fooled = score(
            leaf(2, 3),
        )
        loss = fooled.sum()
        layer.weight.detach().zero_()  # <- mutation
        loss.backward()
    assert carrier_of(run) == ("fooled", "fooled", False)


def test_a_local_variable_carries_nothing_from_one_call_to_the_next():
    class Memory(Stage):
        trace = 0

        def forward(self, x):
            self.trace = self.mix(x + self.trace)  # <- consumer
            return self.trace

    def predict(z):
        z = memory(z)
        return z.sum()

    memory = Memory()
    optimizer = torch.optim.SGD(memory.parameters(), lr=0.1)
    with failing() as run:
        for _ in range(2):
            predict(leaf(3)).backward(retain_graph=True)
            optimizer.step()  # <- mutation
    assert carrier_of(run) == ("self.trace", "self.trace", False)


def test_a_carrier_is_not_called_by_a_name_that_it_has_lost():
    layer = nn.Linear(3, 1)
    with failing() as run:
        value = layer(leaf(2, 3))  # <- consumer
        old = value
        layer.weight.detach().zero_()  # <- mutation
        value = layer(leaf(2, 3))
        (old - value).sum().backward()
    assert carrier_of(run) == ("old", "value", True)
    assert_reads(
        message_of(run.report).excerpts[2].notes[1],
        """the loss depends on `old`, which holds a result computed on line N, before the change""",
    )
