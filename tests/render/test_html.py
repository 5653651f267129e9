"""The HTML as a string. What it does in a browser is tested in tests/browser."""

import re
import subprocess
import sys
from dataclasses import replace

import case_files
import pytest
from render.samples import BROKEN, GAN, made_hostile, of_case, of_cell, with_two_fixes
from snapshots import ALL_CLEAR

from inplace_magic import Report
from inplace_magic._render.html import to_html, to_page

CLEAN = BROKEN.replace("y += 1", "y = y + 1")


def static_part(html):
    return html.partition("<script>")[0]


@pytest.mark.parametrize("name", [name for name in case_files.NAMES if name.startswith("seed")])
def test_a_seed_case_is_small_and_marks_its_roles(shell, name):
    html = to_html(of_case(shell, name))
    assert len(html.encode()) <= 150_000
    for part in ("node", "edge"):
        classes = " ".join(re.findall(rf'<g class="{part} ([^"]*)" (?:transform|data-tail)', html)).split()
        assert {"mutated", "consumer", "stale-path"} <= set(classes)


def test_a_clean_run_is_one_line_in_a_notebook_and_a_graph_in_a_file(shell):
    diagnosis = of_cell(shell, CLEAN)
    assert re.fullmatch(rf"(<div[^>]*>)+autograd_check: {ALL_CLEAR}[^<]*(</div>)+", to_html(diagnosis))
    assert "ExpBackward0" in to_page(diagnosis)


def test_the_static_part_needs_nothing_that_notebooks_strip(shell):
    static = static_part(to_html(with_two_fixes(of_cell(shell, BROKEN))))
    assert set(re.findall(r"<(\w+)", static)) == {"div", "span", "b", "code", "pre", "img", "details", "summary"}
    assert "var(" not in static
    assert 'src="data:image/svg+xml;base64,' in static
    assert "+ y = y + 1" in static


def test_no_name_can_end_the_script_or_open_an_element(shell):
    html = to_html(made_hostile(of_case(shell, GAN)))
    assert html.lower().count("</script") == 1
    assert "<!--" not in html
    assert "<img src=x" not in static_part(html)


def test_a_step_with_a_closure_is_in_the_timeline_once(shell):
    source = """import torch
w = torch.ones(2, requires_grad=True)
optimizer, loss = torch.optim.AdamW([w]), (w * w).sum()
optimizer.step(lambda: w.sum().backward())
loss.backward()"""
    html = to_html(of_cell(shell, source))
    kinds = re.findall('class="kind">(.*?)<', html)
    assert (kinds.count("step"), kinds.count("write"), html.count('"event overwritten"')) == (1, 0, 1)


def test_findings_past_the_sixth_keep_their_message(shell):
    diagnosis = of_cell(shell, BROKEN)
    separate = (replace(diagnosis.findings[0], fixes=()),) * 8  # with an edit, they would read as one problem
    static = static_part(to_html(replace(diagnosis, findings=separate)))
    assert (static.count("<img"), static.count("No picture after"), static.count('class="headline"')) == (6, 2, 8)


def test_a_loaded_graph_may_have_any_shape(shell):
    diagnosis = of_cell(shell, BROKEN)
    (graph,) = diagnosis.graphs
    everything = tuple(range(len(graph.nodes)))
    for change in (
        {"inputs": everything},
        {"name": "AccumulateGrad"},
        {"module": "a." * 5_000},
        {"name": "TBackward0"},
    ):
        odd = replace(graph, nodes=tuple(replace(node, **change) for node in graph.nodes))
        assert "<img" in static_part(to_html(replace(diagnosis, graphs=(odd,))))


def test_every_format_is_made_without_torch(shell, tmp_path):
    Report(of_cell(shell, BROKEN)).save(tmp_path / "report.json")
    code = (
        "import sys, inplace_magic; report = inplace_magic.Report.load('report.json'); report.widget()\n"
        "for suffix in ('html', 'svg', 'dot'): report.save(f'report.{suffix}')\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert all("v0 → v1" in (tmp_path / f"report.{suffix}").read_text("utf-8") for suffix in ("html", "svg", "dot"))
