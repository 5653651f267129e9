"""Starts the workers of `--verify` by forking an interpreter that has already imported torch, which takes seconds.

A worker still gets the product's own command, folder and environment, and shares nothing with the test's process.
"""

import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile

import psutil

SLOW_IMPORTS = ("torch", "torch._dynamo", "inplace_magic._verify.trial.run")


class WarmInterpreter:
    """Has what the runner of the trials uses of `subprocess`."""

    DEVNULL = subprocess.DEVNULL

    def __init__(self):
        line = [sys.executable, "-B", "-c", "import runpy, sys; runpy.run_path(sys.argv[1])['serve']()", __file__]
        self._server = subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )

    def Popen(self, line, cwd, env, **_):
        code, *arguments = line[line.index("-c") + 1 :]
        print(json.dumps([code, arguments, str(cwd), env]), file=self._server.stdin, flush=True)
        return Worker(int(self._server.stdout.readline()))

    def close(self):
        self._server.communicate()


class Worker(psutil.Process):
    def poll(self):
        return None if self.is_running() else 1


def serve():
    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a worker that has ended is gone at once
    for request in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
        else:
            become_worker(*json.loads(request))


def become_worker(code, arguments, folder, environment):
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        tempfile.tempdir = None
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(nothing, descriptor)
        sys.argv = ["-c", *arguments]
        exec(code, {})
    finally:
        os._exit(1)
