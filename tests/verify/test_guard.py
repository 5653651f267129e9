"""The guard by itself, in a forked process: it acts like a real file system, and lets nothing through."""

import io
import multiprocessing
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from inplace_magic._verify.guard.install import install_guard
from inplace_magic._verify.obstacles import Refused
from inplace_magic._verify.trial.errors import error_in_words

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def in_child(action, folder, is_guarded=True):
    """What `action()` returns or raises in a process whose working folder is `folder`."""
    ours, theirs = multiprocessing.Pipe()

    def run(own_folder):
        os.chdir(folder)
        if is_guarded:
            install_guard(Path(own_folder), hiding=None, uses_landlock=False)
        try:
            theirs.send(action())
        except Exception as error:
            theirs.send(error)

    with tempfile.TemporaryDirectory() as own_folder:
        child = multiprocessing.get_context("fork").Process(target=run, args=(own_folder,))
        child.start()
        child.join()
    assert ours.poll()
    return ours.recv()


def tree():
    """Everything under the working folder, as the process sees it."""
    return {str(path): path.is_file() and path.read_text() for path in Path().rglob("*")}


def fill(folder):
    (folder / "a" / "b").mkdir(parents=True)
    for name in ("x", "a/x", "a/b/y"):
        (folder / name).write_text(name)
    return folder


def append(path):
    with open(path, "a") as file:
        file.write("more")


def call(name):
    """A function of `os`, looked up once the guard is there."""
    return lambda *paths: getattr(os, name)(*paths)


FILES = st.sampled_from(["x", "y", "a/x", "a/y", "a/b/y", "c/x"])
FOLDERS = st.sampled_from(["a", "a/b", "c", "c/d"])
OPERATIONS = st.one_of(
    st.tuples(st.just(lambda path: Path(path).write_text("new")), FILES),
    st.tuples(st.sampled_from([append, call("remove"), lambda path: Path(path).touch(exist_ok=False)]), FILES),
    st.tuples(st.sampled_from([call("replace"), shutil.copy2]), FILES, FILES),
    st.tuples(
        st.sampled_from([call("mkdir"), os.makedirs, call("rmdir"), lambda path: shutil.rmtree(path, True)]), FOLDERS
    ),
    st.tuples(st.just(call("rename")), st.sampled_from(["a", "a/b"]), st.just("e")),
)


@settings(max_examples=25, phases=[Phase.generate])
@given(st.lists(OPERATIONS, min_size=6, max_size=14))
def test_the_overlay_acts_like_the_real_thing(operations):
    def act():
        seen = []
        for operation, *paths in operations:
            try:
                operation(*paths)
                seen.append(tree())
            except OSError:
                seen.append(("failed", tree()))
        return seen

    with tempfile.TemporaryDirectory() as name:
        folder = fill(Path(name))
        before = in_child(tree, folder, is_guarded=False)
        guarded = in_child(act, folder)
        assert in_child(tree, folder, is_guarded=False) == before
        assert guarded == in_child(act, folder, is_guarded=False)


def write_through_a_new_link():
    os.symlink("x", "latest")
    append("latest")


def write_from_another_folder():
    os.mkdir("new")
    os.chdir("new")
    append("../x")


def export_a_trace():
    with torch.profiler.profile() as profile:
        torch.ones(1)
    profile.export_chrome_trace("x")
    assert "traceEvents" in Path("x").read_text()


def save_a_tokenizer():
    from tokenizers import Tokenizer, models

    tokenizer = Tokenizer(models.WordLevel({"a": 0}, "a"))
    tokenizer.save("x")
    tokenizer.model.save("a")
    assert Tokenizer.from_file("x").get_vocab() == {"a": 0}


def attach_a_database():
    sqlite3.connect(":memory:").execute("attach 'a/x' as other")


@pytest.mark.parametrize(
    "action",
    [
        write_through_a_new_link,
        write_from_another_folder,
        export_a_trace,
        save_a_tokenizer,
        lambda: torch.profiler.ExecutionTraceObserver().register_callback("x").unregister_callback(),
        lambda: append("link"),
        lambda: os.truncate("x", 0),
        lambda: os.chmod("x", 0),
        lambda: torch.from_file("x", shared=True, size=1, dtype=torch.uint8).zero_().item(),
        lambda: torch.save(1, "é"),
        lambda: torch.export.save(torch.export.export(torch.nn.Tanh(), (torch.ones(1),)), "x.pt2"),
        lambda: subprocess.check_output("rm x", shell=True),
        lambda: os.popen("rm x").read(),
    ],
)
def test_what_is_diverted(tmp_path, action):
    (fill(tmp_path) / "link").symlink_to("x")
    before = in_child(tree, tmp_path, is_guarded=False), (tmp_path / "x").stat().st_mode
    assert not isinstance(in_child(action, tmp_path), Exception)
    assert (in_child(tree, tmp_path, is_guarded=False), (tmp_path / "x").stat().st_mode) == before


def spawn_a_process():
    multiprocessing.get_context("spawn").Process(target=os.remove, args=("x",)).start()


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (lambda: io.FileIO("x", "w"), "changes x"),
        (lambda: os.remove("x", dir_fd=os.open(".", os.O_RDONLY)), "changes x"),
        (lambda: sqlite3.Connection("x"), "changes x"),
        (attach_a_database, "not authorized"),
        (lambda: socket.socket().bind(("127.0.0.1", 0)), "network"),
        (input, "input"),
        (lambda: os.execvp("rm", ["rm", "x"]), "another program"),
        (spawn_a_process, "another program"),
        (lambda: torch.distributed.init_process_group("gloo", "file://x", rank=0, world_size=1), "process group"),
    ],
)
def test_what_is_refused(tmp_path, action, reason):
    before = in_child(tree, fill(tmp_path), is_guarded=False)
    error = in_child(action, tmp_path)
    assert isinstance(error, (Refused, sqlite3.DatabaseError))
    assert reason in str(error)
    assert in_child(tree, tmp_path, is_guarded=False) == before


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("raise ValueError('too big\\nby far')", "raises ValueError (too big)"),
        ("open('a/new.csv')", "raises FileNotFoundError for `new.csv`, which the real run may have moved or removed"),
        (
            "assert subprocess.check_output(['/bin/echo', 'a'])",
            "raises AssertionError, after the trial skipped the command `echo a`",
        ),
    ],
)
def test_an_error_says_what_the_trial_may_have_caused(tmp_path, code, words):
    def act():
        with pytest.raises((ValueError, OSError, AssertionError)) as caught:
            exec(code)
        return error_in_words(caught.value)

    assert in_child(act, tmp_path) == words


def test_another_process_gets_no_signal(tmp_path):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as other:
        assert isinstance(in_child(lambda: os.kill(other.pid, 15), tmp_path), Refused)
        assert other.poll() is None
        other.kill()
