"""Graphviz: either engine, what it is given, and what happens when it fails."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from render.samples import BROKEN, GAN, HOSTILE, made_hostile, of_case, of_cell

from inplace_magic import Report
from inplace_magic._render.graph import layout
from inplace_magic._render.graph.pictures import to_svg

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")
needs_shell_scripts = pytest.mark.skipif(sys.platform == "win32", reason="its dot is a shell script")


@pytest.fixture
def only_dot(tmp_path, monkeypatch):
    """Leaves nothing on the PATH but a `dot` that runs the given shell command, if one is given."""

    def install(command=None):
        monkeypatch.setenv("PATH", str(tmp_path))
        if command:
            (tmp_path / "dot").write_text(f"#!/bin/sh\n{command}\n")
            (tmp_path / "dot").chmod(0o755)

    return install


def texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def heights(svg):
    """Of the nodes, by their names."""
    nodes = ElementTree.fromstring(svg).findall(".//{*}g[@data-id]")
    return {node.find("{*}title").text: float(node.get("transform").split(",")[1].rstrip(")")) for node in nodes}


@pytest.mark.parametrize("engine", [pytest.param("system", marks=needs_dot), "bundled"])
def test_either_engine_lays_the_path_out_downwards(shell, only_dot, engine):
    diagnosis = of_case(shell, GAN)
    if engine == "bundled":
        only_dot()
    placed = heights(to_svg(diagnosis))
    top, *_, bottom = sorted(placed, key=placed.get)
    assert (top, bottom, len(set(placed.values()))) == ("model.critic_opt.step()", "restorer_loss.backward()", 8)
    assert len(heights(to_svg(made_hostile(diagnosis)))) > 5


@needs_shell_scripts
@pytest.mark.parametrize("command", ["exit 1", "echo nonsense"])
def test_a_broken_dot_gives_way_to_the_bundled_one(shell, only_dot, command):
    only_dot(command)
    assert "v0 → v1" in texts(to_svg(of_cell(shell, BROKEN)))


@needs_shell_scripts
def test_a_layout_that_hangs_leaves_the_message(shell, only_dot, monkeypatch):
    only_dot(f"exec {shutil.which('sleep')} 600")
    monkeypatch.setattr(layout, "TIMEOUT", 0.1)
    html = Report(of_cell(shell, BROKEN)).to_html()
    assert "No picture: Graphviz took more than 0.1 seconds" in html
    assert 'class="headline"' in html
    assert "<svg" not in html


def test_without_a_working_graphviz_the_reason_is_given(shell, only_dot, tmp_path, monkeypatch):
    only_dot()
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('no libgvc')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert texts(to_svg(of_cell(shell, BROKEN))) == [
        "No picture: Graphviz could not lay it out (ImportError: no libgvc)."
    ]


@needs_dot
@pytest.mark.parametrize("name", ["<b>bold</b>", 'a" shape="circle', "back\\", '\\"', "&lt;\\N\\l", "重み"])
def test_names_stay_text_in_dot(shell, name):
    source = f"import torch\nheld = {{{name!r}: torch.ones(3, requires_grad=True).exp()}}\n"
    diagnosis = of_cell(shell, source + "[*held.values()][0].add_(1).sum().backward()")
    done = subprocess.run(["dot", "-Tsvg"], input=Report(diagnosis).to_dot().encode(), capture_output=True, check=True)
    assert f"held[{name!r}] [3]" in texts(done.stdout)


def test_names_stay_text_in_a_saved_svg(shell):
    svg = to_svg(made_hostile(of_cell(shell, BROKEN)))
    assert f"y{HOSTILE}" in heights(svg)
    assert not ElementTree.fromstring(svg).findall(".//{*}img")


def test_a_report_without_a_graph_says_so_in_both_formats(shell):
    diagnosis = of_cell(shell, "1 + 1")
    assert "holds no autograd graph" in Report(diagnosis).to_dot()
    assert "holds no autograd graph" in texts(to_svg(diagnosis))[0]
