"""The wheel, installed outside the checkout, where there is no `dot` and no Node."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

from snapshots import VERIFIED

LINK = r"\]\(|\]:|href=|src=|://"
PROGRAM = """
import inplace_magic, torch
print(inplace_magic.__file__)
y = torch.ones(3, requires_grad=True).exp()
y += 1
y.sum().backward()
"""


def test_the_wheel_does_the_main_job_on_its_own(tmp_path):
    site, checkout = tmp_path / "site", Path(__file__).parent.parent
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, checkout], check=True)
    assert (site / "inplace_magic/py.typed").exists()
    (package,) = importlib.metadata.distributions(path=[str(site)])
    description = package.metadata["Description"]
    assert "%%autograd_check" in description
    assert re.findall(LINK, description) == []  # a package index has none of the files that a link could lead to
    (tmp_path / "train.py").write_text(PROGRAM)
    result = subprocess.run(
        [sys.executable, site / "bin/inplace-magic", "--verify", "-o", "report.html", "-o", "report.svg", "train.py"],
        cwd=tmp_path,
        env={**os.environ, "PATH": "", "PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stdout.strip()) == (1, str(site / "inplace_magic/__init__.py"))
    assert "error[activation]" in result.stderr
    assert VERIFIED in result.stderr
    assert "data:image/svg+xml" in (tmp_path / "report.html").read_text()
    assert "mutated" in (tmp_path / "report.svg").read_text()
