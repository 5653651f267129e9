"""The report and the panel in a real JupyterLab, and in what nbconvert exports."""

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
QUICK_START = Path(__file__).parents[2] / "notebooks/quick_start.ipynb"

# A small training, in four cells. Each `{}` is a line that is written in place in a broken notebook.
SETUP = "%load_ext inplace_magic\nimport torch\nfrom torch import nn"
NET = """class Net(nn.Linear):
    def forward(self, x):
        y = super().forward(x).sigmoid()
        {}
        return y"""
BUILD = """torch.manual_seed(0)
model, x = Net(4, 2), torch.randn(8, 4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)"""
TRAIN = """%%autograd_check --verify
for _ in range(3):
    optimizer.zero_grad()
    a = model(x).exp()
    {}
    b = a.tanh()
    {}
    b.square().mean().backward()
    optimizer.step()"""
RESULT = "print(int(optimizer.state[model.weight]['step']), 'steps', model.weight.tolist(), model.bias.tolist())"
IN_PLACE = {"y": "y *= 2", "a": "a -= 1", "b": "b += 3"}
OUT_OF_PLACE = {"y": "y = y * 2", "a": "a = a - 1", "b": "b = b + 3"}


@dataclass
class Lab:
    folder: Path
    url: str
    token: str

    def open(self, page, name, notebook=None):
        if notebook:
            nbformat.write(notebook, self.folder / name)
        page.goto(f"{self.url}doc/tree/{name}?reset&token={self.token}")
        expect(page.locator(".jp-Notebook .jp-Cell").first).to_be_visible()
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)

    def stop_kernels(self, page):
        headers = {"Authorization": f"token {self.token}"}
        for session in page.request.get(f"{self.url}api/sessions", headers=headers).json():
            page.request.delete(f"{self.url}api/sessions/{session['id']}", headers=headers)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    settings = home / "config/lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"fetchNews": "false", "checkForUpdates": False}))
    (home / "notebooks").mkdir()
    folders = {f"JUPYTER_{kind.upper()}_DIR": str(home / kind) for kind in ("config", "data", "runtime")}
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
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


def training(broken):
    """The cells of the training, with a bug for each variable that `broken` names."""
    y, a, b = ((IN_PLACE if name in broken else OUT_OF_PLACE)[name] for name in "yab")
    return [SETUP, NET.format(y), BUILD, TRAIN.format(a, b), RESULT]


def run_cell(page, index):
    page.evaluate("(index) => void (jupyterapp.shell.currentWidget.content.activeCellIndex = index)", index)
    run(page, "notebook:run-cell")


def printed_by(page, index):
    outputs = page.evaluate("(index) => jupyterapp.shell.currentWidget.model.cells.get(index).outputs.toJSON()", index)
    return "".join(output.get("text") or output["data"]["text/plain"] for output in outputs)


def assert_interactive(page):
    page.locator(".canvas .node.mutated:visible").click()
    expect(page.locator(".card-title")).to_have_text(f"held[{NAME!r}]")
    expect(page.locator(".inplace-magic img")).to_have_count(0)


def test_live_and_reopened_without_its_kernel(lab, page):
    lab.open(page, "live.ipynb", notebook_of(CELLS))
    run(page)
    assert_interactive(page)

    page.keyboard.type("abxdd00")  # each is a shortcut of JupyterLab's
    page.keyboard.press("ArrowUp")
    expect(page.locator(".inspector")).to_contain_text("TanhBackward0")
    page.get_by_role("searchbox", name="Search the graph").press_sequentially("cos")
    expect(page.locator(".matches")).to_have_text("1 found")
    assert sources(page) == CELLS
    expect(page.get_by_role("dialog")).to_have_count(0)

    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator(".report")).to_contain_class("dark")

    page.locator(".canvas .node.mutated:visible").click()
    with page.expect_response(lambda response: response.request.method == "PUT" and "live.ipynb" in response.url):
        page.keyboard.press("ControlOrMeta+s")
    page.goto("about:blank")
    lab.stop_kernels(page)
    lab.open(page, "live.ipynb")
    assert_interactive(page)


@pytest.mark.parametrize(
    ("broken", "added", "to_run"),
    [("a", [3], [4]), ("y", [1], [4, 2, 3]), ("yab", [1, 3], [4, 2, 5])],
    ids=["same cell", "earlier class cell", "three bugs"],
)
def test_from_a_failing_cell_to_a_clean_one(lab, page, shell, broken, added, to_run):
    cells, correct = training(broken), training("")
    lab.open(page, f"fix-{broken}.ipynb", notebook_of(cells))
    run(page)
    answer = page.locator(".answer").first
    expect(answer.locator(".verdict.verified")).to_be_visible(timeout=120_000)
    if "y" in broken:
        last = "Cell In[4]" if broken == "y" else "the fixed Cell In[4]"
        expect(answer).to_contain_text(f"in order: the fixed Cell In[2], Cell In[3] and {last}.")
    answer.get_by_role("button", name="Put the fixed").dblclick(delay=40)
    expect(answer.locator(".outcome")).to_contain_text("Added below")
    assert sources(page) == [*cells[:4], *(correct[index] for index in added), RESULT]

    result = 4 + len(added)
    for index in (*to_run, result):
        run_cell(page, index)
    assert "no overwritten values in 3 backward passes" in printed_by(page, to_run[-1])
    with capture_output() as plain:
        shell.run_cell("\n".join(correct).replace("%%autograd_check --verify", ""))
    assert printed_by(page, result).startswith("3 steps")
    assert plain.stdout.endswith(printed_by(page, result))


def test_the_quick_starts_cell_headline_and_fix_share_a_screen(lab, page):
    page.set_viewport_size({"width": 1440, "height": 900})
    lab.open(page, "quick_start.ipynb", nbformat.read(QUICK_START, as_version=4))
    run(page)
    cell = page.locator(".jp-Cell", has=page.locator(".inplace-magic")).first
    expect(cell.locator(".answer")).to_be_attached()
    cell.evaluate("(cell) => cell.scrollIntoView()")
    for part in (".jp-InputArea-editor", ".headline", ".answer"):
        expect(cell.locator(part)).to_be_in_viewport(ratio=0.95)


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
    expect(page.get_by_role("button", name="Put the fixed")).to_have_count(0)


def test_the_panel_unfolds_filters_and_adds_the_fixed_cell(lab, page, shell):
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
    page.get_by_placeholder("Filter by name").fill("sin")
    page.keyboard.press("Enter")
    expect(page.locator(".canvas .node", has_text="SinBackward0")).to_be_visible()

    page.get_by_role("button", name="Put the fixed cells below").click()
    expect(page.locator(".outcome").last).to_contain_text("Added below")
    fixed = [cell.edited(diagnosis.findings[0].fixes[1].edits) for cell in diagnosis.cells]
    assert sources(page) == [cells[0], *fixed, cells[1]]

    expect(page.get_by_text("The panel needs a running kernel")).to_be_hidden()
    command(page, "docmanager:save")
    page.goto("about:blank")
    lab.stop_kernels(page)
    reopened = page.context.new_page()  # its errors do not count: ipywidgets logs one for a widget without a kernel
    lab.open(reopened, "panel.ipynb")
    reopened.get_by_text("The panel needs a running kernel").click()
    expect(reopened.locator(".headline")).to_be_visible()
    expect(reopened.get_by_text("model not found")).to_be_hidden()


def test_in_an_untrusted_notebook_jupyterlab_asks_before_the_cell_is_added(lab, page, shell, executed):
    diagnosis = with_two_fixes(of_cell(shell, BROKEN))
    Report(diagnosis).save(lab.folder / "report.json")
    notebook = notebook_of([PANEL])
    notebook.cells.append(executed.cells[1])
    lab.open(page, "downloaded.ipynb", notebook)
    run(page, "notebook:run-cell")
    page.get_by_role("button", name="Put the fixed cell below").click()
    for action in ("notebook:insert-cell-below", "notebook:replace-selection"):
        page.locator(".jp-Dialog", has_text=action).get_by_role("button", name="Run Once").click()
    expect(page.locator(".outcome").first).to_contain_text("Added below")
    assert sources(page) == [PANEL, diagnosis.cells[1].edited(diagnosis.findings[0].fixes[0].edits), CELLS[1]]
