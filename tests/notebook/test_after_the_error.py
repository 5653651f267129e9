"""For the user who meets the error first, and the extension afterwards."""

import re
import sys

import pytest
from IPython.core.error import UsageError
from snapshots import assert_reads, message_of
from support import IMPORTS

from inplace_magic import last_report
from inplace_magic._notebook.shell_lines import program_started_by

CHECK = "%%autograd_check --text\n"
LAST = "%autograd_check last --text"
RNN = IMPORTS + "rnn = nn.GRUCell(2, 3)\nadam = torch.optim.Adam(rnn.parameters())\nstate = torch.zeros(5, 3)"
LOOP = """for _ in range(3):
    state = rnn(torch.randn(5, 2), state)
    loss = state.pow(2).sum()
    loss.backward(retain_graph=True)
    adam.step()
"""
FREEING_LOOP = LOOP.replace("retain_graph=True", "")
DETACH = "    state = state.detach()\n"
BROKEN = IMPORTS + "y = torch.ones(3, requires_grad=True).exp()\ny += 1\nloss = y.pow(2).sum()\nloss.backward()\n"


@pytest.fixture
def run(shell, capsys):
    """Runs cells, and returns what the last one printed, on one line."""

    def run(*cells):
        for cell in cells:
            capsys.readouterr()
            shell.run_cell(cell, store_history=True)
        return " ".join("".join(capsys.readouterr()).split())

    return run


def finding(outcome="error"):
    report = last_report().to_dict()
    assert (report["outcome"], report["incomplete"]) == (outcome, False)
    (only,) = report["findings"]
    return only


class TestLast:
    def test_it_names_all_but_the_lines(self, run):
        said = run(RNN, LOOP, LAST)
        found = finding()
        assert (found["kind"], found["tensor"]["label"]) == ("stale_parameter", "rnn.weight_hh")
        assert (found["tensor"]["optimizers"], found["carrier"]["name"]) == (["adam"], "state")
        assert (found["consumer"]["node"], found["consumer"]["site"]) == ("AddmmBackward0", None)
        assert (found["mutation"]["site"], found["fixes"]) == (None, [])
        assert (found["backward"]["site"]["where"], found["backward"]["site"]["line"]) == ("Cell In[2]", 4)
        assert_reads(message_of(last_report()).excerpts[0].place, """not observed""")
        assert "`%%autograd_check`" in said
        assert "stale-path" in last_report().to_html()

    @pytest.mark.parametrize("typo", ["%autograd_chek last", "%%autograd_check last\npass", "autograd_check last"])
    def test_it_survives_a_typo(self, run, typo):
        run(BROKEN, typo, typo, LAST)
        assert finding()["tensor"]["label"] == "y"

    def test_asking_again_gives_the_same_answer(self, run):
        first = run(BROKEN, LAST)
        assert run("del y", LAST) == first
        assert finding()["tensor"]["label"] == "y"

    def test_it_survives_being_typed_before_load_ext(self, run):
        run("%unload_ext inplace_magic", re.sub(r"\by\b", "early", BROKEN), LAST, "%load_ext inplace_magic", LAST)
        assert finding()["tensor"]["label"] == "early"

    def test_a_typo_does_not_bring_back_an_error_from_before_the_last(self, run):
        assert "ZeroDivisionError" in run(BROKEN, "1 / 0", "%autograd_chek", LAST)

    def test_it_lists_the_in_place_layers_of_the_models_that_ran(self, run):
        build = "nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.ReLU(True), nn.ReLU())"
        run(f"{IMPORTS}model, idle = {build}, {build}", "model(torch.ones(2)).sum().backward()", LAST)
        assert finding()["mutation"]["suspects"] == ["model.2"]
        assert_reads(
            message_of(last_report()).advice[0], """A layer with `inplace=True` could be the cause: `model.2`."""
        )

    def test_it_changes_nothing(self, run, shell):
        run(RNN, LOOP)
        error, weight = sys.last_value, shell.user_ns["rnn"].weight_hh
        before = weight.tolist(), weight.grad.tolist()
        run(LAST, LAST)
        assert (weight.tolist(), weight.grad.tolist()) == before
        assert sys.last_value is error
        assert shell.last_execution_succeeded

    def test_it_finds_local_variables_behind_a_wrapping_error(self, run):
        body = "".join(f"        {line}\n" for line in BROKEN.splitlines())
        handler = "    except RuntimeError as error:\n        raise ValueError from error\n"
        run(f"def train():\n    try:\n{body}{handler}", "train()", LAST)
        assert (finding()["tensor"]["label"], finding()["backward"]["site"]["function"]) == ("y", "train")

    def test_a_later_write_does_not_hide_the_tensor(self, run):
        run(BROKEN, "y += 1", LAST)
        assert finding()["tensor"]["label"] == "y"

    def test_it_blames_no_line_of_an_earlier_check(self, run):
        hidden = IMPORTS + "w = torch.ones(3, requires_grad=True)\ny = w * 2\nz = w.clone()\nz[:].mul_(y)\ny += 1\n"
        run(CHECK + hidden + "kept = y\nz.sum().backward()", hidden + "z.sum().backward()", LAST)
        assert finding()["mutation"]["site"] is None

    def test_a_freed_graph_is_not_put_down_to_the_failing_backward(self, run):
        run(RNN, FREEING_LOOP, LAST)
        found = finding("related")
        assert (found["kind"], found["consumer"]["node"], found["carrier"]) == ("freed_graph", None, None)

    def test_a_refused_write_has_its_line(self, run):
        run(IMPORTS + "w = torch.ones(3, requires_grad=True)", "w += 1", LAST)
        assert finding("related")["mutation"]["site"]["code"] == "w += 1"

    def test_a_checked_cell_keeps_its_fuller_report(self, run):
        assert "y = y + 1" in run(CHECK + BROKEN, CHECK + "pass", LAST)
        assert "y = y + 1" not in run(BROKEN, LAST)

    def test_an_error_without_its_frames(self, run):
        run(BROKEN, "import sys\nraise RuntimeError(str(sys.last_value))")
        assert_reads(
            run(LAST),
            """\
autograd_check: the details of the last error are gone. Put `%%autograd_check` on the first line of
the cell that failed, and run that cell again.""",
        )

    def test_with_nothing_to_explain(self, run):
        assert_reads(run(LAST), """autograd_check: no cell has failed yet, so there is no error to explain.""")
        assert_reads(
            run("{}[0]", LAST),
            """\
autograd_check: the last error, KeyError, is not an error about gradients. For an earlier error, put
`%%autograd_check` on the first line of its cell, and run that cell again.""",
        )
        assert isinstance(sys.last_value, KeyError)

    @pytest.mark.parametrize(("cell", "points"), [(BROKEN, True), ("{}[0]", False), ("pass", False)])
    def test_loading_points_to_it(self, run, cell, points):
        said = run("%unload_ext inplace_magic", cell, "%load_ext inplace_magic")
        assert ("`%autograd_check last`" in said) == points
        assert bool(said) == points


class TestStateLeftBehind:
    @pytest.mark.parametrize("top", ["", CHECK], ids=["unchecked", "checked"])
    @pytest.mark.parametrize(("loop", "outcome"), [(LOOP, "error"), (FREEING_LOOP, "related")], ids=["stale", "freed"])
    def test_a_corrected_loop_is_told_to_create_it_again(self, run, top, loop, outcome):
        run(RNN, top + loop, CHECK + loop + DETACH)
        assert finding(outcome)["carrier"]["left_over"]
        assert_reads(
            message_of(last_report()).advice[0].partition(". ")[0],
            """Run the line that creates `state` again""",
        )
        assert (finding(outcome)["carrier"]["name"], finding(outcome)["fixes"]) == ("state", [])
        assert message_of(last_report()).warnings == ()
        run("state = torch.zeros(5, 3)", CHECK + loop + DETACH)
        assert last_report().to_dict()["outcome"] == "clean"

    @pytest.mark.parametrize("top", ["", CHECK], ids=["unchecked", "checked"])
    def test_backward_alone_reports_the_overwrite(self, run, top):
        assert "a second time" in run(top + BROKEN, CHECK + "loss.backward()")
        assert (finding()["kind"], finding()["tensor"]["label"]) == ("activation", "y")
        assert bool(finding()["mutation"]["site"]) == bool(top)

    def test_backward_after_a_sound_one_is_a_freed_graph(self, run):
        run(BROKEN.replace("y += 1", ""), CHECK + "loss.backward()")
        assert finding("related")["kind"] == "freed_graph"

    def test_a_graph_from_an_earlier_checked_cell_is_no_left_over(self, run):
        run("%autograd_check on", *BROKEN.splitlines())
        assert finding()["carrier"] is None
        assert finding()["fixes"]


class TestOneCell:
    def test_the_magic_works_under_load_ext(self, run):
        said = run("%unload_ext inplace_magic", "# debug\n%load_ext inplace_magic\n" + CHECK + BROKEN)
        assert finding()["mutation"]["site"]["line"] == 9
        assert "run_line_magic('%autograd_check'" not in said

    def test_under_other_code_it_says_what_to_do(self, run, shell):
        assert "must be the first line" in run("x = 1\n" + CHECK + "x = 2")
        assert isinstance(shell.last_execution_result.error_in_exec, UsageError)
        assert shell.user_ns["x"] == 1


def test_a_handler_such_as_colabs_shows_the_magic_as_typed(run, shell):
    shown = []

    def handler(shell, kind, error, trace, tb_offset=None):
        shown.extend(shell.InteractiveTB.structured_traceback(kind, error, trace, tb_offset=tb_offset))

    shell.set_custom_exc((ImportError,), handler)
    run(CHECK + "import not_installed")
    assert "%%autograd_check --text" in "".join(shown)


def test_an_error_under_run_is_not_called_caught(run, tmp_path):
    (tmp_path / "train.py").write_text(BROKEN)
    said = run(CHECK + f"%run {tmp_path / 'train.py'}")
    assert (finding()["status"], finding()["mutation"]["site"]["code"]) == ("raised", "y += 1")
    assert "_engine_run_backward" not in said


def test_another_process_is_pointed_to_the_command(run):
    assert "`!inplace-magic missing.py --fast`" in run(CHECK + "!{sys.executable} missing.py --fast")


@pytest.mark.parametrize(
    ("cell", "program"),
    [
        ("x = 1\n!python train.py", "train.py"),
        ("! SEED=1 /usr/bin/python3 -u src/train.py --lr 1", "src/train.py --lr 1"),
        ("!python -m trainer", "-m trainer"),
        ("!python -m pip install torch", None),
        ("!python -m inplace_magic train.py", None),
        ("!python --version", None),
        ("# !python train.py", None),
    ],
)
def test_which_lines_start_a_program(cell, program):
    assert program_started_by(cell) == program
