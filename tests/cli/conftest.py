import subprocess
import sys

import pytest


@pytest.fixture
def command(tmp_path):
    """Runs the real command in a folder of its own."""

    def run(*arguments, launcher=(), **options):
        line = [sys.executable, *launcher, "-m", "inplace_magic", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=180, check=False, **options)

    return run
