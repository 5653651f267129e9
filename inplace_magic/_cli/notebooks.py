"""Runs a notebook in a kernel of this Python, with every cell checked."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from .._facts import Diagnosis, merged, serial, unverified_because
from .._options import Options
from .._render.messages import unverified
from .._render.terminal import write
from .._report import Report
from .._util.interrupts import Interrupts
from . import kernel
from .faults import INTERRUPTED, USAGE_FAULT, UsageFault
from .notebook_edits import NotebookFile
from .notebook_files import parse_notebook, read_content
from .outputs import Outputs
from .streams import copy_of, say, say_stopped

_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class _Log:
    """The file in which the kernel leaves a diagnosis for each cell."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.diagnoses: list[Diagnosis] = []
        self.preview: Diagnosis | None = None  # of the cell whose trials are running
        path.touch()

    def read(self) -> None:
        lines = self.path.read_text().split("\n")[len(self.diagnoses) : -1]  # the last may be half written
        self.diagnoses += [serial.from_data(json.loads(line)) for line in lines]
        if lines:
            self.preview = None

    def repeats_an_error(self, text: str) -> bool:
        """Whether the last cell's error, which has this text, has the cause of an earlier cell's."""
        failed = [diagnosis for diagnosis in self.diagnoses if diagnosis.outcome in ("error", "related")]
        if not failed or failed[-1] is not self.diagnoses[-1]:
            return False
        *earlier, last = [diagnosis.findings[0] for diagnosis in failed]
        if last.message is None or last.message not in text or last.mutation.site is None:
            return False
        return any(finding.cause == last.cause for finding in earlier)


def check_notebook(path: Path, options: Options, outputs: Outputs, steps: int | None) -> int:
    content = read_content(path)
    notebook = parse_notebook(content, path)
    if not all(map(importlib.util.find_spec, ("nbclient", "ipykernel"))):
        raise UsageFault("running a notebook needs two more packages: pip install nbclient ipykernel")
    interrupts = Interrupts()
    with (
        contextlib.redirect_stdout(copy_of(sys.stdout)),
        contextlib.redirect_stderr(copy_of(sys.stderr)),
        interrupts.held(),
    ):
        with tempfile.TemporaryDirectory() as folder:
            log = _Log(Path(folder, "reports.jsonl"))
            try:
                with interrupts.allowed():
                    status = _execute(notebook, path, options, steps, log, outputs)
            except KeyboardInterrupt:
                status = INTERRUPTED
                log.read()  # the kernel was interrupted too, and may have reported
        positions = {
            cell.execution_count: index for index, cell in enumerate(notebook.cells) if cell.get("execution_count")
        }
        editor = dataclasses.replace(outputs.editor, notebook=NotebookFile(path, content, positions))
        return _report(notebook, log, status, dataclasses.replace(outputs, editor=editor), interrupts)


def _report(notebook: Any, log: _Log, status: int, outputs: Outputs, interrupts: Interrupts) -> int:
    cut_short = [unverified_because(unverified.INTERRUPTED, log.preview)] if log.preview else []
    diagnosis = merged([*log.diagnoses, *cut_short])
    if status and not diagnosis.findings:
        diagnosis = dataclasses.replace(diagnosis, outcome="unchecked", ended_by=diagnosis.ended_by or "an error")
    is_saved = outputs.write(diagnosis, Report(diagnosis), json.dumps(notebook, indent=1, ensure_ascii=False) + "\n")
    is_applied = interrupts.has_arrived or outputs.editor.apply(diagnosis)
    if not (is_saved and is_applied):
        return USAGE_FAULT
    if interrupts.has_arrived:
        return INTERRUPTED
    return status or int(bool(diagnosis.findings or diagnosis.raised_in))


def _execute(notebook: Any, path: Path, options: Options, steps: int | None, log: _Log, outputs: Outputs) -> int:
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    from .client import Client

    def show_preview(diagnosis: Diagnosis) -> None:
        log.read()  # what is there belongs to earlier checks
        log.preview = diagnosis
        outputs.preview(diagnosis)

    client = Client(notebook, path.absolute().parent, show_preview)
    arguments = (dataclasses.asdict(options), steps, str(log.path))
    start = f"__import__({kernel.__name__!r}, fromlist=['_']).log_every_cell{arguments!r}"
    cells = [
        (index, cell) for index, cell in enumerate(notebook.cells) if cell.cell_type == "code" and cell.source.strip()
    ]
    with client.setup_kernel(cleanup_kc=True):
        assert client.kc is not None
        reply: Any = client.wait_for_reply(client.kc.execute(start, silent=True))
        if reply["content"]["status"] != "ok":
            raise UsageFault(f"the kernel could not start the check: {reply['content'].get('evalue')}")
        for number, (index, cell) in enumerate(cells, 1):
            say(f"{path.name}, cell {number} of {len(cells)}")
            try:
                client.execute_cell(cell, index)
            except CellExecutionError:
                return 1
            except DeadKernelError:
                if client.has_stopped:
                    break
                say("the kernel died")
                return 1
            finally:
                log.read()
                _echo(cell, log)
    if steps and client.has_stopped:
        say_stopped(steps)
    return 0


def _echo(cell: Any, log: _Log) -> None:
    for output in cell.outputs:
        if output.output_type == "stream":
            write(output.text, sys.stdout if output.name == "stdout" else sys.stderr)
        elif output.output_type == "error" and log.repeats_an_error(output.evalue):
            # The report tells of the first failure, and this one's message has other versions in it.
            say(f"{output.ename} again, from the same cause")
        elif output.output_type == "error":
            write(_COLOURS.sub("", "\n".join(output.traceback)) + "\n", sys.stderr)
