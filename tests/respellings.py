"""Other ways to write a program that keep its bug. Each takes and returns a `cures.Program`."""

import ast
import re
import textwrap
from dataclasses import replace

STEP = re.compile(r"^( *)([\w.\[\]]*opt[\w.\[\]]*)\.step\(\)$", re.MULTILINE)
BACKWARD = re.compile(r"^( *)(\w+)\.backward\((.*)\)$", re.MULTILINE)


def in_both_cells(program, rewrite):
    return replace(program, setup=rewrite(program.setup), check=rewrite(program.check))


def with_setup(program, code):
    return replace(program, setup=f"{program.setup}\n{code}\n")


def aliased_imports(program):
    def rewrite(cell):
        cell = re.sub(r"^import torch$", "import torch as T", cell, flags=re.MULTILINE)
        cell = re.sub(r"(?<!import )(?<!from )\btorch\.", "T.", cell)
        return re.sub(r"\bF\b(?=\.|$)", "ops", cell, flags=re.MULTILINE)

    return in_both_cells(program, rewrite)


def comments(program):
    note = r"\g<0>  # grad, no_grad, inplace=True, opt.step()"
    return in_both_cells(program, lambda cell: re.sub(r"^.*[\w)\]]$", note, cell, flags=re.MULTILINE))


def guards(program):
    def rewrite(cell):
        cell = STEP.sub(r"\1if \2 is not None:\n\1    \2.step()", cell)
        return BACKWARD.sub(r"\1if \2 is not None:\n\1    \2.backward(\3)", cell)

    return in_both_cells(program, rewrite)


def helpers(program):
    def rewrite(cell):
        return BACKWARD.sub(r"\1go_back(\2, \3)", STEP.sub(r"\1take_step(\2)", cell))

    definitions = (
        "def take_step(stepper):\n    stepper.step()\ndef go_back(value, **options):\n    value.backward(**options)"
    )
    return with_setup(in_both_cells(program, rewrite), definitions)


def a_scaler(program):
    def rewrite(cell):
        return BACKWARD.sub(r"\1scaler.scale(\2).backward(\3)", STEP.sub(r"\1scaler.step(\2)\n\1scaler.update()", cell))

    if not (BACKWARD.search(program.setup + program.check) and STEP.search(program.setup + program.check)):
        return program
    scaler = "from torch.amp import GradScaler\nscaler = GradScaler('cpu', init_scale=1.0)"
    return with_setup(in_both_cells(program, rewrite), scaler + "\nfrom torch import ones\nscaler.scale(ones(1))")


def a_class(program):
    def assigned(cell):
        nodes = ast.walk(ast.parse(cell))
        return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}

    if "import " in program.check:
        return program
    shared = sorted(assigned(program.setup) & assigned(program.check))
    body = (f"global {', '.join(shared)}" if shared else "") + program.check
    method = textwrap.indent(body.strip("\n"), " " * 8)
    return replace(program, check=f"\nclass Experiment:\n    def run(self):\n{method}\nExperiment().run()\n")


def continuation_lines(program):
    def rewrite(cell):
        cell = re.sub(r"^( *)(\S+ [-+*/]=) (.*)$", r"\1\2 \\\n\1    \3", cell, flags=re.MULTILINE)
        return re.sub(r"^( *)(\S+\.backward\()(\w+=True)\)$", r"\1\2\n\1    \3,\n\1)", cell, flags=re.MULTILINE)

    return in_both_cells(program, rewrite)


# In the order in which they can be combined.
ALL = [aliased_imports, a_class, a_scaler, guards, helpers, continuation_lines, comments]
