"""The report and the panel in a real JupyterLab and Notebook 7, and in what nbconvert exports."""

import json
import os
import secrets
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest
from IPython.utils.capture import capture_output
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import expect
from render.samples import BROKEN, of_cell, with_two_fixes
from snapshots import ALL_CLEAR

from inplace_magic import Report

NAME = "</script><img src=x onerror=window.pwned=1>"
CELLS = [
    "%load_ext inplace_magic\nimport torch",
    f"""%%autograd_check
layers = torch.nn.ModuleDict({{{NAME.replace(".", "")!r}: torch.nn.Tanh()}})
held = {{{NAME!r}: next(iter(layers.values()))(torch.ones(3, requires_grad=True))}}
loss = next(iter(held.values())).add_(1).cos().sin().sum()
loss.backward()""",
]
PANEL = "import inplace_magic\ninplace_magic.Report.load('report.json').widget()"
ROUTES = {"JupyterLab": "doc/tree", "Notebook 7": "notebooks"}
SHORTCUTS = "abxdd00m"

# A small training, from loaded weights. Each `{}` is a line that is written in place in a broken notebook.
SETUP = "%load_ext inplace_magic\nimport torch\nfrom torch import nn"
NET = """class Net(nn.Linear):
    def forward(self, x):
        y = super().forward(x).sigmoid()
        {}
        return y"""
BUILD = """torch.manual_seed(0)
model, x = Net(4, 2), torch.randn(8, 4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)"""
LOAD = "model.load_state_dict({'weight': torch.eye(2, 4), 'bias': torch.ones(2)})"
FILLER = "pass\n" * 30  # so that the notebook has to scroll
TRAIN = """%%autograd_check
for _ in range(3):
    optimizer.zero_grad()
    a = model(x).exp()
    {}
    a.square().mean().backward()
    optimizer.step()"""
RESULT = "print(int(optimizer.state[model.weight]['step']), 'steps', model.weight.tolist(), model.bias.tolist())"
IN_PLACE = {"y": "y *= 2", "a": "a -= 1"}
OUT_OF_PLACE = {"y": "y = y * 2", "a": "a = a - 1"}


@dataclass
class Lab:
    folder: Path
    url: str
    token: str

    def open(self, page, name, notebook=None, front_end="JupyterLab"):
        if notebook:
            nbformat.write(notebook, self.folder / name)
        page.goto(f"{self.url}{ROUTES[front_end]}/{name}?reset&token={self.token}")
        expect(page.locator(".jp-Notebook .jp-Cell").first).to_be_visible()
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)

    def stop_kernels(self, page):
        headers = {"Authorization": f"token {self.token}"}
        for session in page.request.get(f"{self.url}api/sessions", headers=headers).json():
            page.request.delete(f"{self.url}api/sessions/{session['id']}", headers=headers)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """One server, which has the pages of both front ends."""
    home = tmp_path_factory.mktemp("lab")
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"fetchNews": "false", "checkForUpdates": False}))
    (home / "notebooks").mkdir()
    folders = {f"JUPYTER_{kind.upper()}_DIR": str(home / kind) for kind in ("config", "data", "runtime")}
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command += ["--JupyterNotebookApp.expose_app_in_browser=True"]
    environment = {**os.environ, **folders, "JUPYTER_TOKEN": token, "IPYTHONDIR": str(home / "ipython")}
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=home / "notebooks", env=environment, stdout=log, stderr=log)
    try:
        # It writes this page after the file that gives its address.
        for _ in range(1_200):
            if server.poll() is not None or any(home.glob("runtime/jpserver-*-open.html")):
                break
            time.sleep(0.1)
        started = list(home.glob("runtime/jpserver-*.json"))
        assert started, (home / "log").read_text()
        yield Lab(home / "notebooks", json.loads(started[0].read_text())["url"], token)
    finally:
        server.terminate()
        server.wait(60)


@pytest.fixture(scope="module")
def executed():
    """A notebook that ran elsewhere, so that JupyterLab does not trust it."""
    return NotebookClient(notebook_of(CELLS), allow_errors=True).execute()


def notebook_of(sources):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def command(page, name, **options):
    page.evaluate("async ([name, options]) => void await jupyterapp.commands.execute(name, options)", [name, options])


def run(page, how="notebook:run-all-cells"):
    page.wait_for_function("jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'")
    command(page, how)


def sources(page):
    return page.evaluate("[...jupyterapp.shell.currentWidget.model.cells].map((cell) => cell.sharedModel.getSource())")


def set_source(page, index, source):
    script = "([index, source]) => jupyterapp.shell.currentWidget.model.cells.get(index).sharedModel.setSource(source)"
    page.evaluate(script, [index, source])


def training(broken):
    """The cells of the training, with a bug for each variable that `broken` names."""
    y, a = ((IN_PLACE if name in broken else OUT_OF_PLACE)[name] for name in "ya")
    return [SETUP, NET.format(y), BUILD, LOAD, FILLER, TRAIN.format(a), RESULT, FILLER]


def select_cell(page, index):
    page.evaluate("(index) => void (jupyterapp.shell.currentWidget.content.activeCellIndex = index)", index)


def cell_at(page, index):
    return page.locator(".jp-Notebook .jp-Cell").nth(index)


def run_cell(page, index):
    select_cell(page, index)
    run(page, "notebook:run-cell")


def printed_by(page, index):
    outputs = page.evaluate("(index) => jupyterapp.shell.currentWidget.model.cells.get(index).outputs.toJSON()", index)
    return "".join(output.get("text") or output["data"]["text/plain"] for output in outputs)


def assert_interactive(page):
    page.locator(".canvas .node.mutated:visible").click()
    expect(page.locator(".card-title")).to_have_text(f"held[{NAME!r}]")
    expect(page.locator(".inplace-magic img")).to_have_count(0)


def assert_answer_is_in_the_window(page):
    expect(page.locator(".jp-OutputArea", has_text="RuntimeError")).to_be_attached(timeout=120_000)
    page.wait_for_timeout(2_000)  # the notebook scrolls too, and the report holds its place only for a while
    for part in (".headline", ".answer"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=0.99, timeout=1_000)


def assert_typing_stays_in_the_report(page):
    before = sources(page)
    page.locator(".canvas .node.mutated:visible").click()
    page.keyboard.type("/exp")
    expect(page.get_by_role("searchbox", name="Search the graph")).to_have_value("exp")
    for part in (".card-title", ".legend", ".headline"):
        page.locator(f"{part}:visible").click()
        page.keyboard.type(SHORTCUTS)
    assert sources(page) == before
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_live_and_reopened_without_its_kernel(lab, page):
    lab.open(page, "live.ipynb", notebook_of(CELLS))
    run(page)
    assert_interactive(page)

    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator(".report")).to_contain_class("dark")

    page.locator(".canvas .node.mutated:visible").click()
    with page.expect_response(lambda response: response.request.method == "PUT" and "live.ipynb" in response.url):
        page.keyboard.press("ControlOrMeta+s")
    page.goto("about:blank")
    lab.stop_kernels(page)
    lab.open(page, "live.ipynb")
    assert_interactive(page)


@pytest.mark.parametrize("front_end", ROUTES)
def test_from_the_error_to_a_clean_run_with_the_loaded_weights(lab, page, shell, front_end):
    cells, correct = training("y"), training("")
    net, train, result = 1, 5, 6
    with capture_output() as plain:
        shell.run_cell("\n".join(correct).replace("%%autograd_check", ""))
    trained = plain.stdout.splitlines()[-1]
    assert trained.startswith("3 steps")

    page.set_viewport_size({"width": 1440, "height": 900})
    lab.open(page, f"{front_end[0]}.ipynb", notebook_of(cells), front_end)
    run(page)
    assert_answer_is_in_the_window(page)
    assert_typing_stays_in_the_report(page)

    set_source(page, len(cells) - 1, "%autograd_fix")
    run_cell(page, len(cells) - 1)
    expect(cell_at(page, len(cells))).to_contain_text(OUT_OF_PLACE["y"])
    page.get_by_role("button", name="Replace Cell In[2]").first.dblclick(delay=40)
    expect(page.locator("[data-outcome]:visible")).to_contain_text("Now run %autograd_fix")
    assert sources(page) == [*correct[:-1], "%autograd_fix", correct[net]]
    for index in (train, result):
        run_cell(page, index)
    assert ALL_CLEAR in printed_by(page, train)
    assert printed_by(page, result).strip() == trained

    set_source(page, len(cells) - 1, "")
    page.evaluate("void jupyterapp.commands.execute('notebook:restart-run-all')")
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    expect(cell_at(page, result).locator(".jp-InputPrompt")).to_have_text(f"[{result + 1}]:", timeout=120_000)
    expect(cell_at(page, result)).to_contain_text(trained)


def test_the_button_replaces_only_the_cells_of_the_report_and_can_be_undone(lab, page, executed):
    cells, correct = training("ya"), training("")
    net, train = 1, 5
    cells[-1] = correct[-1] = cells[net]  # a twin that has not run
    notebook = notebook_of(cells)
    notebook.cells.append(nbformat.v4.new_code_cell("pass", outputs=executed.cells[1].outputs[-1:]))
    cells, correct = [*cells, "pass"], [*correct, "pass"]
    page.set_viewport_size({"width": 1440, "height": 900})
    lab.open(page, "downloaded.ipynb", notebook)  # not trusted, because of that output
    for index in range(train):
        run_cell(page, index)
    cell_at(page, train).locator(".cm-content").click()
    page.keyboard.press("Shift+Enter")
    replace = page.get_by_role("button", name="Replace Cell In[2] and Cell In[6]")
    expect(replace).to_be_in_viewport(timeout=120_000)
    outcome = page.locator("[data-outcome]:visible")

    edited = cells[net] + "  # mine"
    set_source(page, net, edited)
    replace.click()
    expect(outcome).to_have_attribute("data-outcome", "not-found")
    assert sources(page) == [cells[0], edited, *cells[2:]]

    set_source(page, net, cells[net])
    replace.click()
    expect(outcome).to_have_attribute("data-outcome", "replaced")
    page.keyboard.type(SHORTCUTS)  # the button is disabled now, and has lost the focus
    assert sources(page) == correct
    page.get_by_role("button", name="Undo", exact=True).click()
    assert sources(page) == cells

    page.wait_for_timeout(600)  # edits that follow each other sooner are undone as one
    replace.click()
    cell_at(page, train).locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+z")
    assert sources(page)[train] == cells[train]
    page.get_by_role("button", name="Undo", exact=True).click()
    expect(outcome).to_have_attribute("data-outcome", "not-undone")
    assert sources(page)[net] == correct[net]


def test_untrusted_shows_the_message_and_a_picture(lab, page, executed):
    page.set_viewport_size({"width": 700, "height": 900})
    lab.open(page, "untrusted.ipynb", executed)
    report = page.locator(".inplace-magic")
    expect(report.locator(".headline")).to_contain_text(f"held[{NAME!r}]")
    expect(report.locator(".step.overwritten .running")).to_have_css("border-bottom-color", "rgb(224, 69, 79)")
    expect(report.locator("img")).to_be_visible()
    assert report.locator("img").evaluate("async (image) => (await image.decode(), image.naturalHeight)") > 200
    assert report.locator(".steps").bounding_box()["width"] > 0.9 * min(440, report.bounding_box()["width"])
    expect(page.locator(".canvas")).to_have_count(0)
    assert "upgrade(" not in page.locator(".jp-Notebook").inner_text()


def test_an_export_is_interactive_offline(page, executed, tmp_path):
    # By default nbconvert itself loads these two from a CDN.
    html, _ = HTMLExporter(require_js_url="data:,", mathjax_url="data:,").from_notebook_node(executed)
    (tmp_path / "export.html").write_text(html, "utf-8")
    page.goto((tmp_path / "export.html").as_uri())
    assert_interactive(page)
    expect(page.get_by_role("button", name="Replace")).to_have_count(0)


def test_the_panel_unfolds_filters_and_keeps_its_keys(lab, page, shell):
    diagnosis = with_two_fixes(of_cell(shell, BROKEN.replace("y.sum()", "y.sin().cos().sum()")))
    Report(diagnosis).save(lab.folder / "report.json")
    cells = [PANEL, "# the user's next cell"]
    lab.open(page, "panel.ipynb", notebook_of(cells))
    run(page)

    page.locator(".canvas .node.fold").click()
    page.get_by_role("button", name="Unfold").click()
    expect(page.locator(".canvas .node", has_text="CosBackward0")).to_be_visible()
    page.get_by_role("button", name="Fold again").click()
    expect(page.locator(".canvas .node", has_text="CosBackward0")).to_have_count(0)
    page.keyboard.type(SHORTCUTS)
    page.get_by_placeholder("Filter by name").fill("sin")
    page.keyboard.press("Enter")
    expect(page.locator(".canvas .node", has_text="SinBackward0")).to_be_visible()

    page.locator(".inplace-magic-panel select:enabled").first.focus()
    page.keyboard.type(SHORTCUTS)
    assert sources(page) == cells

    expect(page.get_by_text("The panel needs a running kernel")).to_be_hidden()
    command(page, "docmanager:save")
    page.goto("about:blank")
    lab.stop_kernels(page)
    reopened = page.context.new_page()  # its errors do not count: ipywidgets logs one for a widget without a kernel
    lab.open(reopened, "panel.ipynb")
    reopened.get_by_text("The panel needs a running kernel").click()
    expect(reopened.locator(".headline")).to_be_visible()
    expect(reopened.get_by_text("model not found")).to_be_hidden()
