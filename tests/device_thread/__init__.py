"""A pytest plugin that runs every backward on the engine's thread for a device, as a GPU does: `-p device_thread`.

Torch gives each device a thread that has no Python frames, and a device needs no hardware for that. This one has no
ops either: the tests' tensors stay on the CPU, and their backward is started from the hook of a tensor on the device.
"""

import ctypes
import functools
import itertools
import subprocess
import tempfile
import threading
from pathlib import Path

import torch
from torch.autograd import Variable

from inplace_magic._compat.torch_private import never_compile

TORCH = Path(torch.__file__).parent


class OnToyDevice(torch.Tensor):
    """A scalar with no memory."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls):
        return cls._make_wrapper_subclass(cls, (), device="ve:0")

    @classmethod
    def __torch_dispatch__(cls, *_):
        return NotImplemented


class ToToyDevice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, _):
        return OnToyDevice()


class EngineOnDeviceThread:
    """Stands in for torch's engine."""

    def __init__(self, engine):
        self.engine = engine
        self.is_busy = threading.Lock()
        self.gradient = OnToyDevice()
        self.on_device = ToToyDevice.apply(torch.ones(1, requires_grad=True))

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def run_backward(self, *args, **kwargs):
        backward = functools.partial(self.engine.run_backward, **kwargs)
        if not self.is_busy.acquire(blocking=False):  # a backward within a backward stays on its thread
            return backward(*args)
        results = []
        # Made of built-ins alone, so that the device's thread gets no frame from us.
        hook = functools.partial(next, map(results.append, itertools.starmap(backward, [args])))
        with torch._C.DisableTorchFunction():
            handle = self.on_device.register_hook(hook)
        try:
            roots = (self.on_device,)
            self.engine.run_backward(roots, (self.gradient,), True, False, roots, True, False)
            return results.pop()
        finally:
            handle.remove()
            self.is_busy.release()


def register_toy_device():
    """Torch can register a device from Python too, but that one aborts the process when a backward raises."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "toy_device.so")
        source = Path(__file__).with_name("toy_device.cpp")
        against_torch = [f"-I{TORCH}/include", f"-L{TORCH}/lib", "-lc10"]
        subprocess.run(["g++", "-std=c++20", "-shared", "-fPIC", source, *against_torch, "-o", library], check=True)
        ctypes.CDLL(library).register_toy_device()


def pytest_configure():
    register_toy_device()
    Variable._execution_engine = EngineOnDeviceThread(Variable._execution_engine)

    # Reports and the compiler would otherwise take this frame for the user's.
    stand_in = EngineOnDeviceThread.run_backward
    stand_in.__code__ = stand_in.__code__.replace(co_filename=str(TORCH / "device_thread.py"))
    never_compile(stand_in.__code__)


def pytest_sessionstart():
    """Stop at once if backward has not moved, since every test would then pass for the wrong reason."""
    threads = []
    result = torch.ones(1, requires_grad=True).exp()
    result.register_hook(lambda _: threads.append(threading.current_thread()))
    result.backward()
    assert threads[0] is not threading.current_thread()
