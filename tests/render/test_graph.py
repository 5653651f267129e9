"""What the views show, before any layout."""

import graphlib
import itertools
from dataclasses import replace

import case_files
import pytest
from hypothesis import given
from hypothesis import strategies as st
from render.samples import BROKEN, GAN, of_case, of_cell

from inplace_magic._facts import Graph, GraphNode
from inplace_magic._render.graph.drawing import draw
from inplace_magic._render.graph.flow import Flow
from inplace_magic._render.graph.folding import Fold, ops_of
from inplace_magic._render.graph.subject import Subject, Subjects
from inplace_magic._render.graph.views import select, views_of
from inplace_magic._render.messages import captions

UNROLLED = """
import torch
cell = torch.nn.Linear(2, 2)
first = cell(torch.ones(2, 2)).exp()
h = first * 2
for _ in range({}):
    h = torch.tanh(cell(h))
first += 1
h.sum().backward()"""

STACK = """
import torch
from torch import nn
model = nn.Sequential(*(nn.Sequential(nn.Linear(2, 2), nn.Tanh()) for _ in range(30)))
model(torch.ones(3, 4, 2)).sum().backward()"""


def diagram(diagnosis, view, unfolded=()):
    subject = Subjects(diagnosis).get(0)
    return draw(subject, select(subject, view, unfolded), in_detail=view != "cause")


def words(node):
    return " | ".join(f"{line.text} {line.aside}".strip() for line in node.lines)


def with_class(drawn, name):
    (node,) = (node for node in drawn.nodes if name in node.classes)
    return node


def box_labels(box):
    return [label for inner in box.boxes for label in (inner.label, *box_labels(inner))]


def test_a_stale_parameter_is_one_path_from_the_step_to_the_backward(shell):
    drawn = diagram(of_case(shell, GAN), "cause")
    assert [words(node) for node in drawn.nodes] == [
        "model.critic_opt.step() | Adam.step · line 45",
        "model.critic.module.layers.2.weight [1, 8, 4, 4] | v1 → v2",
        "layers.2 [2, 1, 3, 3] | Conv2d · ConvolutionBackward0",
        "2 ops: neg, softplus",
        f"fooled | MeanBackward0 | {captions.CARRIES_OLD_GRAPH}",
        "mul",
        "restorer_loss | AddBackward0",
        "restorer_loss.backward()",
    ]
    ids = [node.id for node in drawn.nodes]
    assert {(edge.tail, edge.head) for edge in drawn.edges} == set(itertools.pairwise(ids))
    assert all("stale-path" in part.classes for part in (*drawn.nodes, *drawn.edges))
    assert [node.badge for node in drawn.nodes if node.badge] == [2, 1, 3]
    assert box_labels(drawn.root) == ["model.critic.module.layers"]


def test_other_stale_saves_are_marked(shell):
    mark = captions.stale_saves(1)
    marked = [words(node) for node in diagram(of_case(shell, GAN), "step").nodes if mark in words(node)]
    assert marked == [f"layers.0 [2, 8, 4, 4] | Conv2d · ConvolutionBackward0 | ● learns | {mark}"]


def test_a_tracked_write_is_an_op_on_the_path(shell):
    drawn = diagram(of_cell(shell, BROKEN), "cause")
    names = {node.id: node.name for node in drawn.nodes}
    assert {(names[edge.tail], edge.label, names[edge.head]) for edge in drawn.edges} == {
        ("x.exp()", "saved at v0", "y"),
        ("y", "overwritten by", "y += 1"),
        ("y += 1", "", "y.sum()"),
        ("y.sum()", "", "y.sum().backward()"),
    }


def test_an_unobserved_write_names_no_line(shell):
    *forward, backward = BROKEN.replace("y += 1", "y.detach().add_(1)").splitlines()
    shell.run_cell("\n".join(forward))
    write = with_class(diagram(of_cell(shell, backward), "cause"), "overwritten")
    assert (words(write), write.site) == ("change not observed", None)


@pytest.mark.parametrize("name", case_files.NAMES)
def test_every_view_of_a_case_has_its_actors_and_no_plumbing(shell, name):
    diagnosis = of_case(shell, name)
    subjects = Subjects(diagnosis)
    for subject in filter(None, map(subjects.get, range(len(subjects)))):
        for view in views_of(subject):
            drawn = draw(subject, select(subject, view), in_detail=view != "cause")
            ids = {node.id for node in drawn.nodes}
            assert len(ids) == len(drawn.nodes) < 100
            assert {end for edge in drawn.edges for end in (edge.tail, edge.head)} == ids
            assert "AccumulateGrad" not in " ".join(map(words, drawn.nodes))
            if subject.cause and subject.cause.finding.is_overwrite:
                finding = subject.cause.finding
                assert (finding.tensor.torch_name or "") in words(with_class(drawn, "mutated"))
                assert finding.consumer.node in words(with_class(drawn, "consumer"))
                assert with_class(drawn, "overwritten").site == finding.mutation.site


@pytest.mark.parametrize("steps", [200, 5_000])
def test_a_loop_folds_however_long_it_is(shell, steps):
    diagnosis = of_cell(shell, UNROLLED.format(steps))
    for view in ("cause", "step"):
        drawn = diagram(diagnosis, view)
        assert len(drawn.nodes) < 15
        assert any(f"× {steps:,}" in words(node) for node in drawn.nodes)


def test_a_shared_weight_is_drawn_for_each_use(shell):
    drawn = diagram(of_cell(shell, UNROLLED.format(2)), "step")
    parameters = [node for node in drawn.nodes if node.shape == "parameter"]
    assert [words(node) for node in parameters] == ["bias [2] | weight [2, 2]"] * 3
    assert "TBackward0" not in " ".join(map(words, drawn.nodes))


def test_numbered_layers_fold_and_open_one_pass_at_a_time(shell):
    diagnosis = of_cell(shell, STACK)
    drawn = diagram(diagnosis, "step")
    assert "0.0 [3, 4, 2] | Linear · AddmmBackward0" in [words(node).removeprefix("model.") for node in drawn.nodes]
    (rest,) = drawn.folds
    assert words(rest) == "model.1 … model.29 | 58 ops"
    assert [node.name for node in diagram(diagnosis, "step", {rest.id}).folds] == ["model.1", "model.2 … model.29"]


def test_a_fold_of_layers_does_not_count_what_repeats_inside_them(shell):
    source = """import torch
layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
encoder = torch.nn.TransformerEncoder(layer, 3)
h = torch.ones(2, 3, 8, requires_grad=True).exp()
h += 1
encoder(h).sum().backward()"""
    assert [node.name for node in diagram(of_cell(shell, source), "cause").folds] == ["layers.0 … layers.2"]


def test_a_module_that_is_called_twice_has_two_boxes(shell):
    source = STACK.replace("model(torch.ones(3, 4, 2))", "model[0](model[0](torch.ones(2)) * 2)")
    assert box_labels(diagram(of_cell(shell, source), "step").root) == ["model.0"] * 2


def test_a_crowded_step_keeps_only_what_is_near_the_cause(shell):
    def lines(count):
        return "    x = x.sin()\n" * count  # each is a line of its own, so none repeats

    source = f"""
import torch
class Inner(torch.nn.Module):
  def forward(self, x):
{lines(18)}    x = x.exp().add_(1)
{lines(18)}    return x
def outer(x):
{lines(18)}    x = inner(x)
{lines(18)}    return x
inner = Inner()
outer(torch.ones(2, requires_grad=True)).sum().backward()"""
    drawn = diagram(of_cell(shell, source), "step")
    assert len(drawn.nodes) < 30
    assert "ExpBackward0" in words(with_class(drawn, "consumer"))


@st.composite
def graphs(draw_value):
    """Short programs of ops in nested modules, with parts that repeat."""
    op = st.tuples(
        st.sampled_from(["MulBackward0", "ViewBackward0", "TBackward0", "AccumulateGrad"]),
        st.sampled_from([None, "a", "a.0", "a.1", "a.1.b", "c[0]"]),
        st.lists(st.integers(1, 9), max_size=2),
    )
    loops = draw_value(st.lists(st.tuples(st.lists(op, min_size=1, max_size=5), st.integers(1, 12)), min_size=1))
    ops = [each for body, times in loops for each in body * times]
    nodes = [
        GraphNode(name, tuple(n - back for back in reads if back <= n), module=module, tick=n // 2)
        for n, (name, module, reads) in enumerate(ops)
    ]
    nodes = [replace(node, inputs=()) if node.name == "AccumulateGrad" else node for node in nodes]
    return Graph(tuple(nodes), (len(nodes) - 1,))


@given(graphs())
def test_unfolding_loses_no_op_makes_no_cycle_and_ends(graph):
    subject, unfolded = Subject(Flow(graph)), set()
    while True:
        pieces = select(subject, "step", unfolded)
        assert [op for piece in pieces for op in ops_of(piece)] == subject.flow.order
        order = graphlib.TopologicalSorter()
        for edge in draw(subject, pieces, in_detail=True).edges:
            order.add(edge.head, edge.tail)
        order.prepare()
        folded = {piece.key for piece in pieces if isinstance(piece, Fold)}
        if not folded:
            return
        assert not folded & unfolded
        unfolded |= folded
