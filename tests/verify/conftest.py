import tempfile

import pytest

from inplace_magic._verify import runner
from inplace_magic._verify.guard import landlock


@pytest.fixture
def folder(tmp_path_factory, monkeypatch):
    """The user's working folder."""
    path = tmp_path_factory.mktemp("work")
    monkeypatch.chdir(path)
    return path


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """Where the trials make their folder."""
    path = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    return path


@pytest.fixture(params=["landlock", "portable"])
def either_guard(request, monkeypatch):
    """With the kernel's guard, and with only the layer that macOS and Windows have."""
    if request.param == "portable":
        monkeypatch.setattr(landlock, "is_available", lambda: False)
    elif not landlock.is_available():
        pytest.skip("this kernel has no Landlock")


@pytest.fixture
def without_fork(monkeypatch):
    """Each trial is a new interpreter with the portable guard, as on macOS and Windows."""
    monkeypatch.setattr(runner, "CAN_FORK", False)
    monkeypatch.setattr(landlock, "is_available", lambda: False)
