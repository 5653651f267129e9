"""The guard by itself, in a forked process: it acts like a real file system, and lets nothing through."""

import ctypes
import fcntl
import mmap
import multiprocessing
import os
import pickle
import shutil
import socket
import sqlite3
import struct
import subprocess
import tempfile
import time
import urllib.request
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from inplace_magic._render.messages import unverified
from inplace_magic._verify.guard.hiding import Hiding
from inplace_magic._verify.guard.install import install_guard
from inplace_magic._verify.guard.linux.children import exit_status, fork_for
from inplace_magic._verify.guard.seal import first_that_works, run_sealed
from inplace_magic._verify.guard.skipped import skipped
from inplace_magic._verify.scratch import is_alive
from inplace_magic._verify.trial.errors import refusal_behind

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")
on_linux = pytest.mark.parametrize("seal", ["namespaces", "seccomp"], indirect=True)
LIBC = ctypes.CDLL(None)
NOBODY, MAKE_DUMPABLE = 65534, 4


def in_child(action, folder, seal=None, hiding=None):
    """What `action()` returns in a process whose working folder is `folder`; for an error, the trial's words for it."""

    def run():
        if seal:
            install_guard(own, hiding, seal)
        try:
            answer = action()
        except Exception as error:
            answer = refusal_behind(error) or unverified.raises(error, skipped)
        (own / "answer").write_bytes(pickle.dumps(answer))

    def start():
        os.chdir(folder)
        run_sealed(seal or "none", own, hiding, run)

    with tempfile.TemporaryDirectory() as scratch:
        own = Path(scratch, "1")
        own.mkdir()
        exit_status(fork_for(start))
        return pickle.loads((own / "answer").read_bytes())


def state_of(folder):
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat()[:7], path.lstat().st_ctime_ns)
        for path in folder.rglob("*")
    }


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


@settings(max_examples=12, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(OPERATIONS, min_size=6, max_size=14))
def test_the_overlay_acts_like_the_real_thing(seal, operations):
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
        before = state_of(folder)
        guarded = in_child(act, folder, seal)
        assert state_of(folder) == before
        assert guarded == in_child(act, folder)


def write_through_a_new_link():
    os.symlink("x", "latest")
    append("latest")


def write_from_another_folder():
    os.mkdir("new")
    os.chdir("new")
    append("../x")


def move_a_link_to_a_folder():
    os.symlink(os.path.abspath("a"), "latest")
    os.replace("latest", "best")
    assert Path("best/x").read_text() == "a/x"


def assert_succeeds_and_changes_nothing(actions, folder, seal):
    (fill(folder) / "link").symlink_to("x")
    before = state_of(folder)
    for action in actions:
        assert in_child(lambda action=action: action() and None, folder, seal) in (None, 0), action
        assert state_of(folder) == before, action


def test_what_python_writes_is_diverted(tmp_path, seal):
    actions = [
        write_through_a_new_link,
        write_from_another_folder,
        lambda: append("link"),
        lambda: os.truncate("x", 0),
        lambda: os.chmod("x", 0),
        lambda: torch.save(1, "x") or torch.load("x"),
        lambda: torch.save(1, "é"),
        lambda: subprocess.check_call("rm x", shell=True),
    ]
    assert_succeeds_and_changes_nothing(actions, tmp_path, seal)


def export_a_trace():
    with torch.profiler.profile() as profile:
        torch.ones(1)
    profile.export_chrome_trace("x")
    assert "traceEvents" in Path("x").read_text()


def write_in_c():
    LIBC.write(LIBC.creat(b"x", 0o644), b"new", 3)
    LIBC.rename(b"x", b"a/b/y")
    LIBC.unlink(b"a/x")
    assert tree() == {"a": False, "a/b": False, "a/b/y": "new", "link": False}


def change_what_is_open_for_reading():
    descriptor = os.open("x", os.O_RDONLY)
    os.fchmod(descriptor, 0)
    os.utime(descriptor, (0, 0))
    append(f"/proc/self/fd/{descriptor}")
    assert Path("x").read_text() == "xmore"


def write_to_a_mapping():
    with open("x", "r+b") as file:
        mmap.mmap(file.fileno(), 1)[0] = ord("y")
    assert Path("x").read_text() == "y"


def run_a_command_as_a_library():
    library = {"__name__": "library", "subprocess": subprocess}
    filename = os.path.join(os.path.dirname(os.path.dirname(pytest.__file__)), "library.py")
    exec(compile("answer = subprocess.check_output('rm -r a; ls', shell=True)", filename, "exec"), library)
    assert library["answer"] == b"link\nx\n"


def load_batches_in_workers():
    assert sum(torch.utils.data.DataLoader(torch.ones(4), num_workers=2)) == 4


def reduce_in_a_group_of_one():
    torch.distributed.init_process_group("gloo", "file://x", rank=0, world_size=1)
    torch.distributed.all_reduce(torch.ones(1))


@on_linux
def test_what_native_code_writes_is_diverted(tmp_path, seal):
    actions = [
        export_a_trace,
        write_in_c,
        change_what_is_open_for_reading,
        write_to_a_mapping,
        move_a_link_to_a_folder,
        run_a_command_as_a_library,
        load_batches_in_workers,
        reduce_in_a_group_of_one,
        lambda: SharedMemory(create=True, size=1).unlink(),
        lambda: sqlite3.connect(":memory:").executescript("attach 'new' as other; create table other.t (n)"),
    ]
    assert_succeeds_and_changes_nothing(actions, tmp_path, seal)


@on_linux
def test_shared_memory_is_diverted(seal):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert_succeeds_and_changes_nothing([write_in_c], Path(folder), seal)


@pytest.mark.skipif(os.getuid() != 0, reason="every other test is then unprivileged")
@pytest.mark.parametrize("seal", ["namespaces", "seccomp"])
def test_a_seal_needs_no_privilege(seal):
    def as_nobody():
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        LIBC.prctl(MAKE_DUMPABLE, 1, 0, 0, 0)  # as a program that this user starts is
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
            if not first_that_works([seal], Path(other)):
                os._exit(2)
            assert_succeeds_and_changes_nothing([write_in_c, change_what_is_open_for_reading], Path(folder), seal)

    status = exit_status(fork_for(as_nobody))
    if status == 2 and seal == "namespaces":
        pytest.skip("this system gives no namespaces to ordinary users")
    assert status == 0


@on_linux
def test_no_file_is_written_past_the_supervisor(tmp_path, seal):
    def act():
        os.write(inherited.fileno(), b"more")
        how = struct.pack("=3Q", os.O_WRONLY | os.O_TRUNC, 0, 0)
        openat2, io_uring_setup = 437, 425
        return LIBC.syscall(openat2, -100, b"x", how, len(how)), LIBC.syscall(io_uring_setup, 1, bytes(120))

    with (fill(tmp_path) / "x").open("a") as inherited:
        assert in_child(act, tmp_path, seal) == (-1, -1)
    assert (tmp_path / "x").read_text() == "x"


@on_linux
def test_a_lock_of_the_real_run_is_no_obstacle(tmp_path, seal):
    def lock():
        return [fcntl.flock(os.open("x", flags), fcntl.LOCK_EX | fcntl.LOCK_NB) for flags in (os.O_RDONLY, os.O_RDWR)]

    with (fill(tmp_path) / "x").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert in_child(lock, tmp_path, seal) == [None, None]


@on_linux
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("name", [None, "server", "\0"], ids=["internet", "path", "abstract"])
def test_a_server_gets_nothing(folder, seal, kind, name):
    family = socket.AF_UNIX if name else socket.AF_INET

    def connect_and_send():
        client = socket.socket(family, kind)
        client.connect(address)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.sendall(b"loss")

    with socket.socket(family, kind) as server:
        server.bind(f"\0{folder}" if name == "\0" else name or ("127.0.0.1", 0))
        server.setblocking(False)
        address = server.getsockname()
        if kind == socket.SOCK_STREAM:
            server.listen()
        else:
            in_child(lambda: socket.socket(family, kind).sendto(b"loss", address), folder, seal)
            in_child(lambda: socket.socket(family, kind).sendmsg([b"loss"], [], 0, address), folder, seal)
        outcome = in_child(connect_and_send, folder, seal)
        with pytest.raises(BlockingIOError):
            server.accept() if kind == socket.SOCK_STREAM else server.recv(1)
    assert outcome == (unverified.REACHES_OUT if name else None)


@on_linux
def test_a_client_of_any_library_gets_an_empty_answer_to_plain_http(folder, seal):
    def post():
        with socket.create_connection(address) as client:
            client.sendall(b"POST / HTTP/1.1\r\n\r\n")
            return client.recv(15)

    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        assert in_child(post, folder, seal) == b"HTTP/1.1 200 OK"


def test_what_the_real_run_made_is_hidden_from_each_listing(tmp_path, seal):
    def list_twice():
        with os.scandir() as entries:
            next(entries)
        return sorted(os.listdir())

    fill(tmp_path)
    time.sleep(0.02)  # the clock of files is coarse
    hiding = Hiding(time.time_ns(), includes_rewritten=False)
    time.sleep(0.02)
    (tmp_path / "last.pt").touch()
    assert in_child(list_twice, tmp_path, seal, hiding) == ["a", "x"]


def test_another_process_gets_no_signal(tmp_path, seal):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as other:
        assert in_child(lambda: os.kill(other.pid, 15), tmp_path, seal)
        assert in_child(lambda: os.killpg(other.pid, 15), tmp_path, seal)
        assert other.poll() is None
        other.kill()


@on_linux
def test_a_trial_ends_when_the_process_that_started_it_is_killed(tmp_path, seal):
    def wait():
        (tmp_path / "started").touch()
        time.sleep(600)

    starter = psutil.Process(fork_for(lambda: run_sealed(seal, tmp_path, None, wait)))
    while is_alive(starter) and not (tmp_path / "started").exists():
        time.sleep(0.01)
    descendants = starter.children(recursive=True)
    starter.kill()
    starter.wait()
    deadline = time.monotonic() + 30
    while any(map(is_alive, descendants)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert descendants
    assert not any(map(is_alive, descendants))


def read_an_answer():
    with socket.create_server(("127.0.0.1", 0)) as server:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        if not direct.open(f"http://127.0.0.1:{server.getsockname()[1]}").read():
            raise ValueError


def fail_after_a_command():
    if not subprocess.check_output(["/bin/echo", "a"]):
        raise ValueError


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: exec("raise ValueError('too big\\nby far')"), "raises ValueError (too big)"),
        (
            lambda: Path("a/new.csv").read_text(),
            "raises FileNotFoundError for `new.csv`, which the real run may have moved or removed",
        ),
        (fail_after_a_command, "raises ValueError, after the test run skipped the command `echo a`"),
        (read_an_answer, "raises ValueError, after the test run skipped the request to `127.0.0.1`"),
        (lambda: input(), "reads input"),
        (lambda: multiprocessing.get_context("spawn").Process(target=print).start(), "starts another program"),
        (
            lambda: torch.distributed.init_process_group("gloo", "file://x", rank=0, world_size=2),
            "joins a process group",
        ),
    ],
)
@pytest.mark.parametrize("seal", ["seccomp"], indirect=True)
def test_an_error_says_what_the_trial_may_have_caused(tmp_path, seal, action, words):
    assert in_child(action, tmp_path, seal) == words
