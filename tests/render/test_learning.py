"""What the overview and the graph say about training."""

import math
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from render.samples import LAYERS, of_cell

from inplace_magic._facts import Diagnosis
from inplace_magic._facts.training import TrainingRow
from inplace_magic._render.graph.chart import chart
from inplace_magic._render.graph.drawing import draw
from inplace_magic._render.graph.learning import Learning
from inplace_magic._render.graph.overview import overview
from inplace_magic._render.graph.pictures import to_dot, to_svg
from inplace_magic._render.graph.subject import Subjects
from inplace_magic._render.graph.views import select
from inplace_magic._render.html import to_page


def row(name, norm=None, status="learned"):
    return TrainingRow(parameters=(name,), status=status, gradient_norms=(norm,))


def rows_of(diagnosis):
    return overview(Learning(diagnosis), diagnosis.graphs)


def marks(diagnosis):
    return {each.node.name: [line.text for line in each.node.lines[1:]] for each in rows_of(diagnosis)}


def clean(*rows):
    return Diagnosis("clean", training=rows)


def step_nodes(diagnosis):
    subject = Subjects(diagnosis).get(0)
    return {node.name: node for node in draw(subject, select(subject, "step"), in_detail=True).nodes}


def test_the_overview_lists_the_layers_as_they_ran(shell):
    assert list(marks(of_cell(shell, LAYERS)).items()) == [
        ("model.stem", ["■ gradients off"]),
        *((f"model.layers.{n}", ["■ frozen" if n == 5 else "● learns"]) for n in range(12)),
        ("model.head", ["● learns"]),
    ]


def test_a_card_gives_the_norm_the_loss_and_the_optimizer(shell):
    diagnosis = of_cell(shell, LAYERS)
    norm = math.hypot(*(each.grad.norm() for each in shell.user_ns["model"].head.parameters()))
    for node in (rows_of(diagnosis)[-1].node, step_nodes(diagnosis)["prediction"]):
        card = dict(node.training)
        assert float(card["gradient norm"]) == pytest.approx(norm, rel=0.05)
        assert (card["loss"].split()[0], card["optimizer"]) == ("loss", "optimizer")


def test_a_fold_has_the_marks_of_all_its_layers(shell):
    (fold,) = (node for node in step_nodes(of_cell(shell, LAYERS)).values() if "layers.5.bias" in node.keywords)
    assert fold.shape == "fold"
    assert [line.text for line in fold.lines[2:]] == ["● learns", "■ frozen"]


def test_layers_that_inputs_leaves_out_are_marked(shell):
    source = LAYERS.replace("loss.backward()", "loss.backward(inputs=list(model.layers[0].parameters()))")
    nodes = step_nodes(of_cell(shell, source))
    assert [nodes[name].lines[-1].text for name in ("layers.0", "prediction")] == ["● learns", "○ left out by inputs="]


def test_nothing_is_stuck_in_a_run_that_failed_before_its_first_step(shell):
    diagnosis = of_cell(shell, LAYERS.replace(".square()", ".exp().add_(1)"))
    assert diagnosis.findings
    assert {each.node.classes[-1] for each in rows_of(diagnosis)} == {"frozen", "waiting"}


def test_a_report_without_rows_still_draws_its_graph(shell):
    page = to_page(replace(of_cell(shell, LAYERS), training=()))
    assert (page.count('data-view="step"'), page.count('class="node layer')) == (1, 0)


@pytest.mark.parametrize("render", [to_svg, to_dot])
def test_a_file_has_the_layers_and_the_graph(shell, render):
    text = render(of_cell(shell, LAYERS))
    assert all(part in text for part in ("model.stem", "■ gradients off", "loss.backward()"))


def test_vanishing_dead_and_broken_gradients_stand_out():
    norms = [1e-9, 0.0, math.nan, math.inf, 0.01, 1.0]
    diagnosis = clean(*(row(f"net.{n}.weight", norm) for n, norm in enumerate(norms)), row("other.weight", 1e-9))
    assert [mark[0] for (mark,) in marks(diagnosis).values()] == list("▽○✕✕●●●")
    drawn = ElementTree.fromstring(ElementTree.tostring(chart(rows_of(diagnosis))))
    tiny, zero, _, _, small, large, _ = (float(bar.get("width")) for bar in drawn.iterfind(".//*[@class='bar']"))
    assert zero == 0 < tiny
    assert (large - small) / (large - tiny) == pytest.approx(2 / 9, rel=0.01)


def test_a_bias_that_cancels_out_does_not_mark_its_layer():
    rows = row("critic.weight", 1.0), row("critic.bias", 0.0, "zero_gradient"), row("scale", 0.0, "zero_gradient")
    assert marks(clean(*rows)) == {"critic": ["● learns"], "scale": ["○ zero gradient"]}


def test_a_block_opens_to_show_the_part_that_is_stuck():
    rows = [row(f"net.blocks.{n}.{part}.weight", 1.0) for n in range(2) for part in "ab"]
    rows[-1] = row("net.blocks.1.b.weight", status="cut")
    assert marks(clean(*rows)) == {
        "net.blocks.0": ["● learns"],
        "net.blocks.1.a": ["● learns"],
        "net.blocks.1.b": ["○ cut off"],
    }


def test_a_very_deep_model_shares_rows_and_loses_no_parameter():
    names = [f"layers[{n}].weight" for n in range(500)]
    rows = rows_of(clean(*(row(name, 1.0) for name in names)))
    assert (len(rows), rows[0].node.name) == (36, "layers[0] … [13]")
    assert [name for each in rows for name in each.node.keywords.split()] == names
