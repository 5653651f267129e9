import textwrap

import pytest
from support import run_cells

from inplace_magic import last_report

IMPORTS = "import numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


@pytest.fixture
def findings_of(shell):
    """Runs a cell, after an optional earlier one, and returns its findings."""

    def run(cell, setup="", flags="--verify"):
        checked = f"%%autograd_check --text {flags}\n" + textwrap.dedent(cell).strip("\n")
        run_cells(shell, IMPORTS + textwrap.dedent(setup), checked)
        report = last_report().to_dict()
        assert not report["incomplete"]
        return report["findings"]

    return run
