"""Which fixes the command applies, and the bytes that it writes or puts in a patch."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace

import pytest

from inplace_magic import Report, check
from inplace_magic._cli.applying import Editor
from inplace_magic._cli.notebook_edits import NotebookFile
from inplace_magic._facts import Cell, Diagnosis, Edit, File, Finding, Fix, Trial, choose_fixes, serial

SCRIPT = "import torch\ny = torch.ones(3, requires_grad=True).exp()  # é\ny += 1\ny.sum().backward()"
TOOLS = [["git", "apply"], ["patch", "-p1", "-f", "-i"]]


def fixed(content):
    return content.replace(b"y += 1", b"y = y + 1")


def diagnosis_of(script, content):
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_bytes(content)
    with pytest.raises(RuntimeError), check() as run:
        runpy.run_path(str(script))
    return serial.from_data(json.loads(json.dumps(run.report.to_dict())))


def assert_patch_applies(diagnosis, editor, script, folder):
    content, patch = script.read_bytes(), folder / "fix.patch"
    Report(editor.prepared(diagnosis)).save(patch)
    for tool in TOOLS:
        subprocess.run([*tool, patch], cwd=folder, check=True, capture_output=True)
        assert script.read_bytes() == fixed(content)
        script.write_bytes(content)


@pytest.mark.parametrize(
    "content",
    [
        SCRIPT.encode(),
        (SCRIPT + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
        f"# coding: latin-1\n{SCRIPT}\n".encode("latin-1"),
        f"# \x0c\u2028\r\n{SCRIPT}\n".encode(),
    ],
)
def test_a_file_keeps_its_other_bytes(tmp_path, content):
    script = tmp_path / "é train (1).py"
    diagnosis, editor = diagnosis_of(script, content), Editor(tmp_path, "keeping")
    assert_patch_applies(diagnosis, editor, script, tmp_path)
    assert editor.apply(diagnosis)
    assert script.read_bytes() == fixed(content)


@pytest.mark.parametrize(
    ("working", "is_repository", "base"), [("", False, ""), ("runs", True, ""), ("runs", False, "src")]
)
def test_where_a_patch_applies(tmp_path, monkeypatch, working, is_repository, base):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path / "runs")
    if is_repository:
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
    script, editor = tmp_path / "runs/../src/train.py", Editor(tmp_path / working)
    diagnosis = diagnosis_of(script, SCRIPT.encode())
    assert_patch_applies(diagnosis, editor, script, tmp_path / base)
    first_line = f"Apply this patch in {tmp_path / base}" if working else "--- a/src/train.py"
    assert editor.prepared(diagnosis).patch.splitlines()[0] == first_line


def test_a_check_saves_a_patch_for_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Report(diagnosis_of(tmp_path / "src/train.py", SCRIPT.encode())).save("fix.patch")
    subprocess.run(["git", "apply", "fix.patch"], check=True)
    assert (tmp_path / "src/train.py").read_bytes() == fixed(SCRIPT.encode())


def test_a_file_that_has_changed_is_not_touched(tmp_path, capsys):
    script = tmp_path / "train.py"
    diagnosis = diagnosis_of(script, SCRIPT.encode())
    script.write_bytes(SCRIPT.encode() + b"  # mine")
    assert not Editor(tmp_path, "all").apply(diagnosis)
    assert script.read_bytes() == SCRIPT.encode() + b"  # mine"
    assert "has changed since it was checked" in capsys.readouterr().err


def test_only_one_rank_writes(tmp_path):
    diagnosis = diagnosis_of(tmp_path / "train.py", SCRIPT.encode())
    assert Editor(tmp_path, "all", is_writer=False).apply(diagnosis)
    assert (tmp_path / "train.py").read_bytes() == SCRIPT.encode()


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_a_link_to_an_installed_library_is_not_followed(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "train.py").symlink_to(tmp_path / "site-packages/train.py")
    diagnosis = diagnosis_of(tmp_path / "train.py", SCRIPT.encode())
    assert [reason for _, reason in choose_fixes(diagnosis, may_change_training=True).left] == ["not_editable"]


def fix_of_line(line, new="new", **facts):
    return Fix("", edits=(Edit("a.py", line, "old", new),), **{"grade": "keeps", **facts})


KEEPS, CHANGES = fix_of_line(1), fix_of_line(2, grade="changes")


@pytest.mark.parametrize(
    ("findings", "lines", "reasons"),
    [
        ([[KEEPS], [CHANGES], []], [1], ["changes", "no_edit"]),
        ([[CHANGES, KEEPS]], [], ["changes"]),
        ([[replace(CHANGES, restores=True)]], [], ["changes"]),
        ([[replace(CHANGES, gradients="same")]], [2], []),
        ([[replace(KEEPS, gradients="different", trial=Trial())]], [], ["changes"]),
        ([[replace(KEEPS, gradients="different", trial=Trial(with_later_fixes=1))], [CHANGES]], [1], ["changes"]),
        ([[KEEPS], [KEEPS], [fix_of_line(1, "other")]], [1], ["overlaps"]),
    ],
)
def test_apply_takes_the_best_fixes_that_keep_the_training(findings, lines, reasons):
    findings = tuple(Finding("activation", fixes=tuple(fixes)) for fixes in findings)
    choice = choose_fixes(Diagnosis("error", findings, files=(File("a.py", "", ""),)), may_change_training=False)
    assert [edit.line for edit in choice.edits] == lines
    assert [reason for _, reason in choice.left] == reasons


SOURCE = "%%capture\ny += 1  # é\nprint(y)"
IN_CELL = Diagnosis(
    "error",
    (
        Finding(
            "activation",
            fixes=(Fix("", edits=(Edit("Cell In[1]", 1, "y += 1  # é", "y = y + 1  # é"),), grade="keeps"),),
        ),
    ),
    cells=(Cell("Cell In[1]", SOURCE.partition("\n")[2]),),
)


@pytest.mark.parametrize(
    ("source", "layout", "encoding"),
    [
        (SOURCE.splitlines(True), {"indent": 1, "ensure_ascii": False}, "utf-8"),  # Jupyter
        (SOURCE.replace("\n", "\r\n").splitlines(True), {"indent": 2}, "utf-8-sig"),
        (SOURCE, {"separators": (",", ":")}, "utf-8"),  # Kaggle
    ],
)
def test_a_notebook_keeps_its_other_bytes(tmp_path, source, layout, encoding):
    output = {"output_type": "stream", "name": "stdout", "text": ["kept"]}
    cell = {"source": source, "cell_type": "code", "id": "a", "metadata": {"x": 1.0}, "outputs": [output]}
    data = {"nbformat": 4, "nbformat_minor": 5, "metadata": {"widgets": {}}, "cells": [cell, {**cell, "id": "b"}]}
    path, content = tmp_path / "a.ipynb", json.dumps(data, **layout).encode(encoding)
    path.write_bytes(content)
    editor = Editor(tmp_path, "keeping", notebook=NotebookFile(path, content, {1: 1}))
    Report(editor.prepared(IN_CELL)).save(tmp_path / "fix.patch")
    assert editor.apply(IN_CELL)
    assert path.read_bytes() == b"y = y + 1".join(content.rsplit(b"y += 1", 1))
    assert not editor.apply(IN_CELL)  # the file is no longer what was read
    subprocess.run(["git", "apply", "--reverse", "fix.patch"], cwd=tmp_path, check=True)
    assert path.read_bytes() == content
