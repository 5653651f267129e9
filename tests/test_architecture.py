"""Imports go one way, and only the stages that touch live tensors import torch."""

import ast
import collections
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

import inplace_magic

PACKAGE = Path(inplace_magic.__file__).parent
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))

# A part may import only from those before it.
PARTS = [
    "_compat",
    "_util",
    "_facts",
    "_options",
    "_source",
    "_record",
    "_diagnose",
    "_render",
    "_report",
    "_observer",
    "_fix",
    "_verify",
    "_session",
    "_context_manager",
    "_notebook",
    "_cli",
]
PARTS += ["__init__", "__main__"]
# So may a folder of `_diagnose`.
SUBJECTS = [
    "sites",
    "graph",
    "names",
    "overwrites",
    "backward",
    "cuts",
    "training",
    "errors",
    "finders",
    "finding_log",
    "analyzer",
]
PLAIN_DATA = {"_facts", "_options", "_render", "_report"}


def part_of(path):
    return path.parts[0].removesuffix(".py")


def imports_of(path):
    package = ".".join(["inplace_magic", *path.parent.parts])
    for node in ast.walk(ast.parse((PACKAGE / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=str)
def test_imports(path):
    names = [name.split(".") for name in imports_of(path)]
    ours = {name[1] for name in names if name[0] == "inplace_magic"}
    assert ours <= set(PARTS[: PARTS.index(part_of(path)) + 1])
    if part_of(path) in PLAIN_DATA:
        assert not {"torch", "_record", "_diagnose"} & {*ours, *(name[0] for name in names)}


def name_of(path):
    return ".".join(["inplace_magic", *path.with_suffix("").parts]).removesuffix(".__init__")


def modules_imported_by(path):
    """Ours only. Imports within functions and under TYPE_CHECKING count too."""
    ours = set(map(name_of, MODULES))
    modules = {name if name in ours else name.rpartition(".")[0] for name in imports_of(path)}
    return modules & ours


def test_no_circle_of_imports():
    imports = {name_of(path): modules_imported_by(path) for path in MODULES}
    graphlib.TopologicalSorter(imports).prepare()  # its error lists the circle


def test_diagnosis_reads_a_recording_through_one_module():
    imported = {module for path in MODULES if part_of(path) == "_diagnose" for module in modules_imported_by(path)}
    assert {module for module in imported if "._record" in module} == {"inplace_magic._record.reader"}


def test_diagnosis_reads_locals_only_as_whole_scopes():
    diagnosis = [path for path in MODULES if part_of(path) == "_diagnose"]
    assert [path.name for path in diagnosis if "f_locals" in (PACKAGE / path).read_text()] == ["scopes.py"]


# They start with an underscore, but Python's manual describes them.
DOCUMENTED = {"_getframe", "_exit", "_thread", "_replace", "_make", "_fields", "_asdict"}
# A method of ours, whose name must not hide one of the object that a `StandIn` stands for.
OURS = {"_end"}
UNDERSCORED = re.compile(r"\b_[a-zA-Z]\w*")
NODE_NAME = re.compile(r"\wBackward\d|Backward\\d|^\w+FunctionBackward$|^(AccumulateGrad|CopySlices)$")
# What tells one release of torch from another.
RELEASE_TESTS = {"CAN_PEEK"}


def library_names_in(source):
    """The private names in some source that it does not define itself, and the names of graph nodes."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    own = {node.name for node in nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"}
    found, suffixes = set(), set()
    for node in nodes:  # a call comes before its arguments
        match node:
            case ast.Call(ast.Attribute(attr="endswith" | "removesuffix"), arguments):
                suffixes.update(part for argument in arguments for part in ast.walk(argument))
            case ast.Attribute(attr=name) | ast.alias(name) | ast.ImportFrom(str(name), level=0):
                found.update(UNDERSCORED.findall(name), RELEASE_TESTS & {name})
            case ast.Constant(str(text)) if node not in docstrings and node not in suffixes:
                if re.fullmatch(r"[\w.]+", text) and not text.startswith("inplace_magic"):
                    found.update(UNDERSCORED.findall(text))
                if NODE_NAME.search(text):
                    found.add(text)
    return found - own - OURS - DOCUMENTED


def test_private_names_of_libraries_stay_in_one_place():
    found = {
        str(path): library_names_in((PACKAGE / path).read_text()) for path in MODULES if part_of(path) != "_compat"
    }
    assert {path: names for path, names in found.items() if names} == {}


def test_each_way_to_use_a_private_name_is_noticed():
    uses = {
        "tensor._version": "_version",
        "getattr(shell, '_last_traceback')": "_last_traceback",
        "from torch._C import Graph": "_C",
        "from torch.utils import _pytree": "_pytree",
        "kind == 'h5py._hl.base'": "_hl",
        "name == 'MulBackward0'": "MulBackward0",
        "name == 'AccumulateGrad'": "AccumulateGrad",
        "torch_private.CAN_PEEK": "CAN_PEEK",
    }
    assert {use: library_names_in(use) for use in uses} == {use: {name} for use, name in uses.items()}


def test_the_folders_of_the_diagnosis_import_one_way():
    def subject_of(module):
        return module.split(".")[2]

    inside = "inplace_magic._diagnose."
    backwards = [
        (name_of(path), module)
        for path in MODULES
        for module in modules_imported_by(path)
        if name_of(path).startswith(inside) and module.startswith(inside)
        if SUBJECTS.index(subject_of(module)) > SUBJECTS.index(subject_of(name_of(path)))
    ]
    assert backwards == []


def type_names_in(path):
    """The public classes and type aliases that a module defines."""
    for node in ast.parse((PACKAGE / path).read_text()).body:
        match node:
            case ast.ClassDef(name) | ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                if re.match(r"[A-Z]+[a-z]", name):
                    yield name


def test_each_type_name_has_one_meaning():
    places = collections.defaultdict(list)
    for path in MODULES:
        for name in type_names_in(path):
            places[name].append(str(path))
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_only_one_part_parses_source():
    parsing = re.compile(r"\bast\.parse\b|\bimport executing\b|\bfrom (ast|executing) import\b")
    assert {part_of(path) for path in MODULES if parsing.search((PACKAGE / path).read_text())} == {"_source"}


def test_only_the_fixes_look_into_trees_by_themselves():
    # `_notebook` hands a cell's tree from IPython's parser to its compiler.
    importing = {part_of(path) for path in MODULES if "ast" in imports_of(path)}
    assert importing <= {"_compat", "_source", "_fix", "_notebook"}
