"""`inplace-magic notebook.ipynb`."""

import json

import nbformat
import pytest
from snapshots import ALL_CLEAR

from inplace_magic._cli.faults import UsageFault
from inplace_magic._cli.notebook_files import parse_notebook, read_content

FORWARD = "import torch\n!echo from the shell\n%time y = torch.ones(3, requires_grad=True)\ny = y.exp()"


def notebook(*sources, **overrides):
    cells = [
        {"cell_type": "code", "metadata": {}, "source": source.splitlines(True), "outputs": [], "execution_count": None}
        for source in sources
    ]
    metadata = {"kernelspec": {"name": "conda-env-gone-py", "display_name": "gone"}, "widgets": {"a": {}}, "colab": {}}
    return {"nbformat": 4, "nbformat_minor": 0, "metadata": metadata, "cells": cells, **overrides}


def read_notebook(path):
    return parse_notebook(read_content(path), path)


def test_findings_across_cells(command, tmp_path):
    sources = [FORWARD, "y.data += 1", "", "y.sum().backward(retain_graph=True)", "y *= 2\ny.sum().backward()", "1 / 0"]
    sources[1] += "\n%load_ext inplace_magic"
    content = b"\xef\xbb\xbf" + json.dumps(notebook(*(s.replace("\n", "\r\n") for s in sources)), indent=1).encode()
    (tmp_path / "a.ipynb").write_bytes(content)
    result = command("-o", "copy.ipynb", "a.ipynb", "--output", "report.json", "-o", "report.html")
    assert result.returncode == 1
    assert (tmp_path / "a.ipynb").read_bytes() == content
    assert "from the shell" in result.stdout
    assert "cell 4 of 5" in result.stderr
    assert "ZeroDivisionError" not in result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    sites = [(f["status"], f["mutation"]["site"]["where"], f["consumer"]["site"]["line"]) for f in report["findings"]]
    assert sites == [("raised", "Cell In[4]", 4), ("silent", "Cell In[2]", 4)]
    assert report["findings"][0]["fixes"][0]["edits"][0]["new"] == "y = y * 2"
    copy = nbformat.read(tmp_path / "copy.ipynb", as_version=4)
    nbformat.validate(copy)
    assert "widgets" not in copy.metadata
    assert copy.cells[1].outputs == []
    assert [output.output_type for output in copy.cells[4].outputs] == ["display_data", "error"]
    assert "stale" in copy.cells[4].outputs[0].data["text/html"]


@pytest.mark.parametrize(
    ("last", "status", "said"),
    [
        ("y.sum().backward()", 0, ALL_CLEAR),
        ("y.sum().backward()\n{}['key']", 1, "KeyError: 'key'"),
        ("import os\nos._exit(1)", 1, "the kernel died"),
    ],
)
def test_exit_status(command, tmp_path, last, status, said):
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook(FORWARD, last)))
    result = command("a.ipynb")
    assert result.returncode == status
    assert said in result.stderr


def test_a_cause_that_fails_two_cells_has_one_traceback(command, tmp_path):
    setup = "import torch\nw = torch.ones(3, requires_grad=True)\ndef train():\n    y = w * w\n    w.detach().add_(1)"
    content = notebook(setup + "\n    y.sum().backward()", "train()", "train()")
    content["cells"][1]["metadata"] = {"tags": ["raises-exception"]}
    (tmp_path / "a.ipynb").write_text(json.dumps(content))
    said = command("a.ipynb").stderr
    assert said.count("Traceback") == 1
    assert "is at version 1; expected version 0" in said
    assert "error[stale-parameter]" in said
    assert "RuntimeError again, from the same cause" in said
    assert "_engine_run_backward" not in said


CHECK_IN_A_WORKER = """
import inplace_magic
def work(rank):
    with inplace_magic.check():
        z = torch.ones(3, requires_grad=True).exp()
        z.data += 1
        z.sum().backward()
torch.multiprocessing.start_processes(work, start_method="fork")
__import__("time").sleep(1)  # the kernel passes a worker's output on from another thread
"""


def test_a_check_in_a_forked_worker_reaches_the_notebook(command, tmp_path):
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook(FORWARD, CHECK_IN_A_WORKER)))
    assert "silent[activation]" in command("a.ipynb").stderr


def test_a_clean_notebook_keeps_its_graph(command, tmp_path):
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook(FORWARD, "y.sum().backward()")))
    assert command("a.ipynb", "-o", "graph.dot").returncode == 0
    assert "exp" in (tmp_path / "graph.dot").read_text().lower()


def test_the_notebook_itself_is_never_the_output(command, tmp_path):
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook("1")))
    result = command("-o", "./a.ipynb", "a.ipynb")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)


VERSION_3 = {
    "nbformat": 3,
    "nbformat_minor": 0,
    "metadata": {"name": ""},
    "worksheets": [{"cells": [{"cell_type": "code", "input": ["x = 'é'"], "language": "python", "outputs": []}]}],
}
WITHOUT_OUTPUTS = notebook(cells=[{"cell_type": "code", "metadata": {}, "source": "x = 'é'"}], nbformat_minor=5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("data", [notebook("x = 'é'"), VERSION_3, WITHOUT_OUTPUTS])
def test_ways_of_saving(tmp_path, capfd, data, encoding):
    (tmp_path / "a.ipynb").write_text(json.dumps(data, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert [cell.source for cell in read_notebook(tmp_path / "a.ipynb").cells] == ["x = 'é'"]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (json.dumps(notebook("1")).encode()[:-20], "truncated"),
        (b"<html>Sign in</html>", "not JSON"),
        (b"PK\x03\x04\xff\xfe", "not text"),
        (b"[1, 2]", "no nbformat number"),
        (b'{"nbformat": 9}', "nbformat 9"),
        (b'{"nbformat": 4, "cells": 3}', "damaged"),
        (b'{"nbformat": 4, "cells": [{}]}', "damaged"),
        (json.dumps(notebook(metadata={"kernelspec": {"language": "R"}})).encode(), "not in Python"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.ipynb").write_bytes(content)
    with pytest.raises(UsageFault, match=cause) as raised:
        read_notebook(tmp_path / "a.ipynb")
    assert "\n" not in str(raised.value)
