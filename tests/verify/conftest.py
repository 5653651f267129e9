import tempfile

import pytest

from inplace_magic._verify.guard.seal import first_that_works
from inplace_magic._verify.search import runner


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


@pytest.fixture(params=["namespaces", "seccomp", "none"])
def seal(request, monkeypatch, tmp_path_factory):
    """Each way of Linux, and the patches that macOS and Windows have in place of a supervisor."""
    if first_that_works([request.param], tmp_path_factory.mktemp("seal")) is None:
        pytest.skip("this system does not allow that seal")
    monkeypatch.setattr(runner, "SEALS", (request.param,))
    return request.param


@pytest.fixture
def without_fork(monkeypatch):
    """Each trial is a new interpreter, as on macOS and Windows."""
    monkeypatch.setattr(runner, "CAN_FORK", False)
