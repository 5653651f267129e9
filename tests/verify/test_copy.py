"""The copy keeps what a training step depends on. Each test evaluates one expression on the original and the copy."""

import gzip
import linecache
import sys
import textwrap
import types

import pytest
import torch
from support import IMPORTS

from inplace_magic._verify.copying import budget, saving
from inplace_magic._verify.copying.backends import backend_switches, restore_backend_switches
from inplace_magic._verify.copying.loading import load_copy
from inplace_magic._verify.copying.memory import MemoryWriter, Region
from inplace_magic._verify.copying.stand_ins import Missing
from inplace_magic._verify.obstacles import Obstacle, Refused
from inplace_magic._verify.program import Program


@pytest.fixture
def copied(monkeypatch):
    """Runs the setup, and returns its namespace and the copy that is made for the code."""

    def copy(setup, code):
        module = types.ModuleType("notebook")
        monkeypatch.setitem(sys.modules, "notebook", module)
        source, filename = IMPORTS + textwrap.dedent(setup), f"cell-{hash(setup)}"
        monkeypatch.setitem(linecache.cache, filename, (len(source), None, source.splitlines(True), filename))
        exec(compile(source, filename, "exec"), vars(module))
        file = saving.save_copy(Program(vars(module), code, lambda: None))
        file.seek(0)
        return vars(module), load_copy(file)

    return copy


EXAMPLES = {
    "views share memory and version": ("a = torch.arange(4.)\nb = a[1:]", "b.add_(1), a, a._version"),
    "a tensor made from an array": ("n = np.arange(6.)\nt = torch.from_numpy(n[2:])", "n.fill(1), t"),
    "an array made from a tensor": ("t = torch.ones(4)\nn = t[1:].numpy()[::-1]", "t[3].zero_(), n"),
    "a view that was made a leaf": ("v = torch.ones(4)[:2].requires_grad_()", "v.sum().backward(), v.grad"),
    "a view of a leaf": ("w = nn.Parameter(torch.ones(4))\nv = w[:2]", "v.sum().backward(), w.grad"),
    "gradients and hooks": (
        "w = torch.ones(2, requires_grad=True)\nw.register_hook(lambda g: g * 3)\nw.sum().backward()\nw.note = 1",
        "w.sum().backward(), w.grad, w.note",
    ),
    "the values of an earlier result": ("y = torch.ones(2, requires_grad=True).exp()", "y.detach(), y.requires_grad"),
    "unusual tensors": (
        "with torch.inference_mode():\n    i = torch.ones(1)\nrest = torch.eye(2).to_sparse(), torch.ones(0), i.half()",
        "i.is_inference(), rest",
    ),
    "an optimizer with a scheduler and a hook": (
        """
        net, calls = nn.Linear(2, 1), []
        optimizer = torch.optim.Adam(net.parameters())
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        """,
        "net(torch.ones(2)).backward(), optimizer.step(), schedule.step(), net.weight, calls, schedule.get_last_lr()",
    ),
    "an optimizer of the user's": (
        """
        class Still(torch.optim.Optimizer):
            def step(self):
                return self.extra
        optimizer, calls = Still([torch.ones(1)], {}), []
        optimizer.extra = 2
        optimizer.register_step_pre_hook(lambda *_: calls.append(1))
        """,
        "optimizer.step(), calls",
    ),
    "functions share globals and closures": (
        """
        total = 0
        def pair():
            count = 0
            def add():
                global total
                nonlocal count
                count, total = count + 1, total + 1
            return add, lambda: count
        add, read = pair()
        """,
        "add(), read(), total",
    ),
    "a dict that answers every attribute": (
        "class Settings(dict):\n    __getattr__ = dict.__getitem__\nsettings = Settings(lr=1)",
        "settings.lr",
    ),
    "dataclasses, enums and named tuples": (
        """
        import collections, dataclasses, enum
        @dataclasses.dataclass(frozen=True, slots=True)
        class Settings:
            mode: object
        Mode, Pair = enum.Enum("Mode", "A B"), collections.namedtuple("Pair", "a b")
        pair = Pair(Settings(Mode.B), 1)
        """,
        "pair, pair.a.mode is Mode.B",
    ),
    "generators of numbers": (
        "import random\nsources = torch.Generator(), np.random.default_rng(), random.Random()",
        "torch.rand(1, generator=sources[0]), sources[1].random(), sources[2].random()",
    ),
    "iterators and queues": (
        "import queue\nnumbers, jobs = iter(range(9)), queue.Queue()\njobs.put(next(numbers))",
        "next(numbers), jobs.get()",
    ),
    "a generator expression": (
        "fresh, pairs = (n for n in [1, 2]), ((a, b) for a in range(4) if a % 2 for b in 'xy')\nnext(pairs)",
        "list(fresh), list(pairs), list(pairs)",
    ),
    "a generator in the middle of its loops": (
        """
        def numbers(limit):
            global passes
            while passes < 3:
                passes += 1
                try:
                    for n in range(9):
                        if n % 2:
                            continue
                        else:
                            yield n
                        if n > limit * passes:
                            break
                    else:
                        yield "all"
                except KeyError:
                    pass
                finally:
                    limit += 1
            return "done"
        passes = 0
        sources = [numbers(1) for _ in range(4)]
        for steps, source in enumerate(sources):
            passes = 0
            list(zip(range(steps), source))
        """,
        "[list(source) for source in reversed(sources)], passes",
    ),
    "a generator that delegates, and shares its owner's variables": (
        """
        def pair():
            count = 0
            def counting():
                nonlocal count
                for word in ("ab", "cd"):
                    try:
                        int(word)
                    except ValueError:
                        count += 1
                    yield from word
            return counting(), lambda: count
        letters, read = pair()
        next(letters)
        """,
        "list(letters), read()",
    ),
    "a generator that its own object holds": (
        """
        class Feed:
            def __init__(self):
                self.__size, self.batches = 1, self.endless()
            def endless(self):
                while True:
                    yield [0] * self.__size
                    self.__size += 1
        batches = Feed().batches
        next(batches)
        """,
        "next(batches), next(batches)",
    ),
    "a generator that is sent values, under a decorator": (
        """
        @torch.no_grad()
        def sums(total):
            while True:
                number = yield total, torch.is_grad_enabled()
                total += number
        adder = sums(1)
        next(adder)
        """,
        "adder.send(2), adder.send(3)",
    ),
    "started iterators of a shuffling loader": (
        """
        import itertools
        loader = torch.utils.data.DataLoader(range(9), 2, shuffle=True, generator=torch.Generator())
        sources = iter(loader), enumerate(loader), (batch for _ in range(2) for batch in loader)
        list(map(next, sources))
        """,
        "len(sources[0]), list(map(list, sources))",
    ),
    "a started iterator with workers": (
        "batches = iter(torch.utils.data.DataLoader(range(9), 2, num_workers=1))\nnext(batches)",
        "len(batches), list(batches)",
    ),
    "widgets": (
        """
        import ipywidgets
        box = ipywidgets.VBox([ipywidgets.Checkbox(), ipywidgets.Dropdown(options=[("relu", nn.ReLU)])])
        """,
        "[widget.value for widget in box.children], bool(box)",
    ),
    "samples that are rows of one tensor": (
        "data = torch.zeros(3, 2)\nrows = [*data, data[1].detach()]",
        "rows[1].add_(1), data, rows, [row._version for row in rows[:3]]",
    ),
    "reparametrised and lazy layers": (
        "net = nn.Sequential(nn.LazyLinear(2), nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)))",
        "torch.manual_seed(0) and net(torch.ones(3)).tolist()",
    ),
    "a compiled model": ("net = torch.compile(nn.Linear(2, 1), backend='eager')", "net(torch.ones(2)).item()"),
    "a compiled function": ("f = torch.compile(lambda x: x + 1, backend='eager')", "f(torch.ones(2))"),
    "a file that is being read": ("file = open(torch.__file__, 'rb')\nfile.read(5)", "file.read(5), file.close()"),
    "a file that is read and written": (
        "file = open('cache', 'w+')\nfile.write('1 2 3')\nfile.seek(2)",
        "file.read(), file.write(' 4'), file.seek(0), file.read(), file.close()",
    ),
    "a file that is appended to": (
        "file = open('cache', 'ab+')\nfile.write(b'12')",
        "file.seek(0), file.write(b'3'), file.seek(0), file.read(), file.close()",
    ),
    "an HDF5 file that is read and written": (
        "import h5py\nfile = h5py.File('data.h5', 'a')\nrows = file.create_dataset('rows', data=[1, 2])",
        "rows[:], rows.__setitem__(0, 5), file['rows'][:], file.close()",
    ),
    "a loader whose workers persist": (
        "loader = torch.utils.data.DataLoader(range(4), 2, num_workers=1, persistent_workers=True)\nlist(loader)",
        "list(loader)",
    ),
    "progress bars": (
        """
        from tqdm import tqdm
        bar, numbers = tqdm(total=9, initial=2), iter(tqdm(range(3)))
        next(numbers)
        """,
        "bar.set_postfix(a=1), [bar.update(3)][:0], bar.n, bar.close(), list(numbers)",
    ),
    "files of data": (
        """
        import h5py
        np.save("data.npy", np.arange(4))
        with h5py.File("data.h5", "w") as file:
            file["rows"] = [1, 2]
        mapped, rows = np.load("data.npy", mmap_mode="r"), h5py.File("data.h5")["rows"]
        """,
        "mapped[1:], rows[:]",
    ),
}


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_copy_computes_the_same(copied, folder, scratch, name):
    setup, expression = EXAMPLES[name]
    original, copy = copied(setup, expression)
    assert repr(eval(expression, copy.namespace)) == repr(eval(expression, original))


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this release has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script_module_keeps_the_weights_that_its_optimizer_holds(copied):
    setup = "net = torch.jit.script(nn.Sequential(nn.Linear(2, 1)))\nweights = list(net.parameters())"
    _, copy = copied(setup, "net, weights")
    copy.namespace["net"](torch.ones(2)).backward()
    assert copy.namespace["weights"][0].grad.tolist() == [[1, 1]]


@pytest.mark.parametrize("mode", ["rb", "rt"])
def test_a_compressed_file_is_not_taken_for_the_file_beneath(copied, folder, mode):
    (folder / "data.gz").write_bytes(gzip.compress(b"1"))
    original, copy = copied(f"import gzip\nfile = gzip.open('data.gz', {mode!r})", "file")
    original["file"].close()
    assert type(copy.namespace["file"]) is Missing


def test_a_generator_in_a_with_block_is_named(copied):
    setup = "def rows():\n    with memoryview(b''):\n        yield 1\nparts = [rows()]\nnext(parts[0])"
    _, copy = copied(setup, "parts")
    with pytest.raises(Refused, match="uses `parts`, whose generator cannot be copied"):
        next(copy.namespace["parts"][0])


@pytest.mark.skipif(sys.version_info < (3, 11), reason="sqlite3 cannot serialize a database")
def test_a_cursor_does_not_pass_for_one_with_no_rows(copied):
    original, copy = copied("import sqlite3\nrows = sqlite3.connect(':memory:').execute('select 1')", "rows")
    with pytest.raises(Refused, match="uses `rows`, whose rows from an earlier query"):
        list(copy.namespace["rows"])
    assert copy.namespace["rows"].execute("select 2").fetchall() == [(2,)]
    assert original["rows"].fetchall() == [(1,)]
    for namespace in (original, copy.namespace):
        namespace["rows"].connection.close()


@pytest.mark.parametrize(
    "use", ["1 if {} else 0", "{} == 1", "{} != 1", "{} < 1", "list({})", "torch.ones(1) * {}", "float({})", "1 in {}"]
)
def test_a_stand_in_supplies_no_value(copied, use):
    """Outside a trial's own process, ending the trial raises."""
    expression = use.format("console.options.max_width")
    _, copy = copied("import rich.console\nconsole = rich.console.Console()", expression)
    assert eval("console.print(1) is not None and console.quiet", copy.namespace) is False
    with pytest.raises(Refused, match="computes with a value from `console`"):
        eval(expression, copy.namespace)


@pytest.mark.parametrize(("device", "sizes"), [("cpu", [4608]), ("mps:0", [4096, 4096])])
def test_storages_on_an_apple_gpu_are_not_joined_by_address(device, sizes):
    """There, `data_ptr()` is the address of a small handle, so separate storages seem to overlap."""
    memory = MemoryWriter()
    for address in (0x10000, 0x10200, 0x10000):
        memory.add(Region(device, address, 4096), None, "model")
    assert [block.size for block in memory.blocks()] == sizes


@pytest.mark.parametrize(
    "setup",
    [
        "torch.backends.cuda.enable_flash_sdp(False)\ntorch.backends.cudnn.enabled = False",
        "torch.set_float32_matmul_precision('medium')\ntorch.backends.cudnn.allow_tf32 = False",
        "torch.backends.cuda.matmul.allow_tf32 = True\ntorch.backends.mha.set_fastpath_enabled(False)",
        pytest.param(
            "torch.backends.fp32_precision = 'tf32'",
            marks=pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this torch lacks it"),
        ),
    ],
)
# Importing torch's database of operators, as other tests do, forbids setting the switches.
@torch.backends.__allow_nonbracketed_mutation()
def test_the_switches_of_the_backends_travel(copied, setup):
    before = backend_switches()
    try:
        _, copy = copied(setup, "")
        chosen = backend_switches()
    finally:
        restore_backend_switches(before)
    assert backend_switches() == before
    try:
        restore_backend_switches(copy.switches.backends)
        assert backend_switches() == chosen
    finally:
        restore_backend_switches(before)


SETTINGS = """
import abc
scale = 1
class Base(abc.ABC):
    weight = 0
class Config(Base):
    shared = {}
    def __init__(self):
        self.__dict__ = self.shared
    @classmethod
    def total(cls):
        return cls.weight * scale
"""


def test_an_imported_class_keeps_what_was_set_on_it(folder, monkeypatch):
    (folder / "trial_settings.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setitem(sys.modules, "notebook", None)
    namespace = {"__name__": "notebook"}
    exec("import trial_settings as s\nfrom trial_settings import Config\nconfig = Config()", namespace)
    exec("s.Base.weight, s.scale, config.rate, Config.added = 2, 3, 4, lambda self: 5", namespace)
    expression = "Config.total(), Config().rate, config.added(), vars(config) is Config.shared"
    file = saving.save_copy(Program(namespace, expression, lambda: None))
    del sys.modules["trial_settings"]
    file.seek(0)
    assert eval(expression, load_copy(file).namespace) == (6, 4, 5, True)
    del sys.modules["trial_settings"]


def test_only_what_the_code_reads_is_copied(copied):
    setup = "used = through_function = unused = replaced = data = 1\ndef f(x):\n    return through_function + x.data"
    _, copy = copied(setup, "replaced = used\nf(replaced)")
    assert {name for name in copy.namespace if not name.startswith("__")} == {"used", "f", "through_function"}


def test_a_copy_that_takes_too_long_is_refused_by_name(copied, monkeypatch):
    """Each reading of this clock is a second later, and the copy reads it as it writes."""
    monkeypatch.setattr(budget, "time", types.SimpleNamespace(monotonic=iter(range(10**6)).__next__))
    with pytest.raises(Obstacle, match="`samples` is too slow to copy"):
        copied("rate, samples = 1, [bytes([n]) * 70_000 for n in range(40)]", "rate, samples")


def test_a_copy_larger_than_the_memory_is_refused_by_name(copied, tmp_path):
    """The file is sparse, so its terabyte takes no room."""
    setup = f"small, images = torch.ones(9), np.memmap({str(tmp_path / 'images')!r}, 'uint8', 'w+', shape=10**12)"
    with pytest.raises(Obstacle, match=r"`images` is too large to copy: the copy would take 1,000\.0 GB"):
        copied(setup, "small, images")
    (tmp_path / "images").unlink()
