"""Each text has one tree, and each question about a statement has one answer."""

import dis

import pytest

from inplace_magic._fix.workspace import Workspace
from inplace_magic._source.compiled_code import Call
from inplace_magic._source.dataflow import assigned, is_read_after, names_read, targets_of
from inplace_magic._source.documents import Document, where_is
from inplace_magic._source.running_code import statement_at, syntax_at
from inplace_magic._source.spelling import spelled
from inplace_magic._source.tree import scope_of, statements_in
from inplace_magic._verify.program import Program


def tree_of(text):
    return Document("", "", text).tree


def test_the_diagnosis_the_fixes_and_the_trials_share_one_tree(tmp_path):
    file, text = tmp_path / "train.py", "with check():\n    y.data = f(x)\n"
    file.write_text(text)
    filename, where = str(file), where_is(str(file))
    code = compile(text, filename, "exec")
    # Only `executing` can find the node of this instruction.
    (store,) = (Call(code, each.offset, 2) for each in dis.get_instructions(code) if each.opname == "STORE_ATTR")

    tree = Workspace({where: filename}, cells=())[where].tree
    assert syntax_at(store) is statement_at(store) is tree.body[0].body[0]
    assert Program({}, text, lambda: filename, block_line=1)._document.tree is tree


@pytest.mark.parametrize(
    ("text", "read", "stored", "targets"),
    [
        ("(a, b), *c = f(d)", {"f", "d"}, {"a", "b", "c"}, ["a", "b", "c"]),
        ("a += b", {"a", "b"}, {"a"}, []),
        ("a[i] = b", {"a", "i", "b"}, set(), ["a[i]"]),
        ("cells[0].h = b", {"cells", "b"}, {"cells[0].h"}, ["cells[0].h"]),
        ("a = [0 for b in c]", {"c"}, {"a"}, ["a"]),
        ("with f() as a: b = 1", {"f"}, {"a", "b"}, ["a"]),
    ],
)
def test_what_a_statement_reads_and_assigns(text, read, stored, targets):
    (statement,) = tree_of(text).body
    assert names_read(statement) == read
    assert assigned(statement) == stored
    assert list(map(spelled, targets_of(statement))) == targets


def test_a_class_is_a_scope_of_its_own():
    tree = tree_of("class Config:\n    lr = 1")
    (config,) = statements_in(tree)
    assert scope_of(config.body[0]) is config


@pytest.mark.parametrize("loop", ["for x in xs", "async for x in xs", "while True"])
def test_the_next_pass_of_any_loop_reads_a_variable(loop):
    function = tree_of(f"async def f():\n {loop}:\n  y = h\n  h = 1").body[0]
    last = statements_in(function)[-1]
    assert is_read_after("h", last)
    assert not is_read_after("y", last)
