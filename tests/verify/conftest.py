import tempfile

import pytest

from inplace_magic._verify import verification
from inplace_magic._verify.guard.seal import first_that_works
from inplace_magic._verify.search import runner

SEALS = ["namespaces", "seccomp", "none"]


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


@pytest.fixture(scope="session")
def allowed_seals(tmp_path_factory):
    return [seal for seal in SEALS if first_that_works([seal], tmp_path_factory.mktemp("seal"))]


@pytest.fixture(params=SEALS)
def seal(request, monkeypatch, allowed_seals):
    """Each way of Linux, and the patches that macOS and Windows have in place of a supervisor."""
    if request.param not in allowed_seals:
        pytest.skip("this system does not allow that seal")
    monkeypatch.setattr(runner, "SEALS", (request.param,))
    return request.param


@pytest.fixture
def few_trials(warm_workers, monkeypatch):
    """The search ends at the first verified fix, as it does where trials are slow."""
    monkeypatch.setattr(verification, "_QUICK_SECONDS", 0)


@pytest.fixture
def without_fork(monkeypatch):
    """Each trial is a new interpreter, as on macOS and Windows."""
    monkeypatch.setattr(runner, "CAN_FORK", False)
