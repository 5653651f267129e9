"""The part of a notebook's check that runs in the kernel."""

from __future__ import annotations

import json
import os
import time

from .._compat.ipython_private import Shell, running_shell
from .._facts import Diagnosis, serial
from .._options import Options
from .._report import Report

STOP_REQUEST = "application/x-inplace-magic-stop"  # the type of an output that holds the kernel's process id
PREVIEW = "application/x-inplace-magic-preview"  # that of one with a diagnosis whose trials are about to start
_SECONDS_TO_BE_KILLED = 60


def log_every_cell(options: dict[str, bool], steps: int | None, log: str) -> None:
    from .._notebook.magics import cells_of, load  # only now, since the command itself needs no torch
    from .steps import StepLimit, end_children

    def append(report: Report) -> None:
        with open(log, "a") as file:
            print(json.dumps(report.to_dict()), file=file)

    def send_preview(diagnosis: Diagnosis) -> None:
        publisher.publish({PREVIEW: json.dumps(serial.to_data(diagnosis))})

    def report_and_wait() -> int:
        """The command ends the kernel, once it has all the output that came before the request."""
        cells_of(shell).close()
        end_children()
        shell.display_pub.publish({STOP_REQUEST: str(os.getpid())})
        time.sleep(_SECONDS_TO_BE_KILLED)
        return 0

    shell: Shell = running_shell()
    publisher = shell.display_pub  # `%%capture` puts another in its place
    load(shell)  # after a `%load_ext` here, the notebook's own would print that the extension is already loaded
    cells_of(shell).on_report = append
    cells_of(shell).on_preview = send_preview
    cells_of(shell).check_every_cell(Options(**options))
    if steps:
        StepLimit(steps, report_and_wait)
