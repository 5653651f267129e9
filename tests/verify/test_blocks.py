"""The block of a `with check()` computes on the copy what it computes where it stands."""

import contextlib
import sys
import textwrap
import types

import pytest

from inplace_magic._verify.copying.loading import load_copy
from inplace_magic._verify.copying.saving import save_copy
from inplace_magic._verify.obstacles import Obstacle
from inplace_magic._verify.program import Program
from inplace_magic._verify.protocol import Source
from inplace_magic._verify.trial.checked_code import runnable

EXAMPLES = {
    "globals that a helper and the block change": """
        step = total = 0
        def tick():
            global step
            step += 1
        def main(size):
            global total
            with check():
                tick()
                total += size
                rate: float = 0.5
                seen.append((step, (lambda: globals()["total"])(), rate, [step for step in range(size)]))
                return
        main(2)
    """,
    "variables shared with closures": """
        def outer():
            total = 0
            def read():
                return total
            def main():
                step = 0
                def tick():
                    nonlocal step
                    step += 1
                with check():
                    nonlocal total
                    tick()
                    total += 5
                    seen.append((step, read()))
            main()
        outer()
    """,
    "super and private names": """
        class Base:
            def step(self):
                return 1
        class Trainer(Base):
            __steps = 2
            def step(self):
                with check():
                    seen.append((super().step(), self.__steps))
        Trainer().step()
    """,
    "an outer loop": """
        for step in range(1):
            with check():
                seen.append(step)
                if step:
                    break
                continue
    """,
    "future annotations": """
        from __future__ import annotations
        with check():
            def loss(x: Unknown): ...
            seen.append(loss.__annotations__)
    """,
}


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    """Runs a script, then its block on the copy. Returns what each added to `seen`."""

    def run(text):
        text, path, copies = textwrap.dedent(text), tmp_path / "script.py", []

        def check():
            program = Program.of_block(sys._getframe(1))
            copies.append((save_copy(program), program.block_line))
            return contextlib.nullcontext()

        path.write_text(text)
        module = types.ModuleType("script")
        monkeypatch.setitem(sys.modules, "script", module)
        vars(module).update(check=check, seen=[])
        exec(compile(text, str(path), "exec"), vars(module))
        wanted = list(module.seen)
        ((file, line),) = copies
        file.seek(0)
        copy = load_copy(file)
        runnable(Source("script.py", str(path), text, text), line, copy.namespace, copy.local_cells)()
        return wanted, copy.namespace["seen"]

    return run


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_block_computes_the_same(both_ways, name):
    wanted, seen = both_ways(EXAMPLES[name])
    assert seen == wanted != []


def test_a_block_that_yields_is_refused(both_ways):
    with pytest.raises(Obstacle, match="yields"):
        both_ways("def steps():\n    with check():\n        yield\nlist(steps())")
