"""What a report says about applying its fixes, as text and in both forms of its HTML."""

import html
import re
from dataclasses import replace

import pytest
from render.samples import BROKEN, of_cell
from snapshots import VERIFIED, assert_reads, message_of

from inplace_magic import Report

TWO_BUGS = BROKEN.replace("y.sum()", "z = x.tanh()\nz *= 2\n(y * z).sum()")
NET = """import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x).exp()
        y += 1
        return y"""
STEP = "model(torch.ones(2)).sum().backward()"


def forms(diagnosis):
    """The markup of the static and of the interactive report."""
    static, _, script = Report(diagnosis).to_html().partition("<script>")
    return static, script.rpartition("</style>")[2]


def wordings(diagnosis):
    """The words of every form, on one line and without the marks around names."""
    pages = [html.unescape(re.sub("<[^>]*>", "", form)) for form in forms(diagnosis)]
    return [" ".join(text.replace("`", "").split()) for text in (str(Report(diagnosis)), *pages)]


def assert_in_every_form(sentence, diagnosis):
    for words in wordings(diagnosis):
        assert sentence.replace("`", "") in words


def test_the_fix_comes_between_the_headline_and_the_story(shell):
    for form in forms(of_cell(shell, BROKEN)):
        assert re.findall(r'class="(headline|remedy|steps)"', form)[:3] == ["headline", "remedy", "steps"]


def test_the_static_form_has_the_whole_cell_with_its_tabs(shell):
    source = BROKEN + "\n\nif True:\n\tpass"
    static, _ = forms(of_cell(shell, source))
    assert source.replace("y += 1", "y = y + 1") in static


@pytest.mark.usefixtures("warm_workers")
def test_among_several_problems_only_the_joint_fix_looks_like_a_cure(shell):
    diagnosis = of_cell(shell, TWO_BUGS, "--verify")
    static, interactive = forms(diagnosis)
    assert static.count("verdict verified") == interactive.count('data-action="insert"') == 1
    assert static.index("verdict verified") < static.index('class="headline"')
    caveat = message_of(Report(diagnosis)).remedies[0].caveat
    assert_reads(caveat, """This fix covers only one of the 2 problems.""")
    assert_in_every_form(caveat, diagnosis)
    assert re.search(rf"(?s)\n all: .*y = y \+ 1.*z = z \* 2.*{VERIFIED}", str(Report(diagnosis)))


def test_a_fix_to_a_class_names_the_magic(shell):
    for source in (NET, "model = Net(2, 2)"):
        shell.run_cell(source, store_history=True)
    diagnosis = of_cell(shell, STEP)
    how = message_of(Report(diagnosis)).remedies[0].how_to_apply
    assert_reads(
        how,
        """\
To apply this fix, run `%autograd_fix` in a new cell. It adds the fixed cell, keeps your weights and
says what to run.""",
    )
    assert_in_every_form(how, diagnosis)


def test_a_model_of_an_old_class_is_named_and_gets_no_other_advice(shell):
    for source in (NET, "model = Net(2, 2)", NET.replace("y += 1", "y = y + 1")):
        shell.run_cell(source, store_history=True)
    diagnosis = of_cell(shell, STEP)
    message = message_of(Report(diagnosis))
    assert message.remedies == ()
    (advice,) = message.advice
    assert_reads(
        advice,
        """\
`model` still runs the old code of `Net`. Running a class's cell again does not update existing
objects. Run `%autograd_fix` to replace the old code with the new. The command changes no weight.""",
    )
    assert_in_every_form(advice, diagnosis)


@pytest.mark.parametrize(
    ("source", "flags", "is_mentioned"),
    [
        (BROKEN, "", True),
        (BROKEN, "--verify", False),
        (BROKEN, "--keep-going", False),
        (BROKEN.replace("y +=", "y.data +="), "", False),
        (BROKEN.replace("y +=", "x +="), "", False),
        (TWO_BUGS, "", False),
    ],
)
@pytest.mark.usefixtures("warm_workers")
def test_keep_going_is_mentioned_where_more_may_follow(shell, source, flags, is_mentioned):
    diagnosis = of_cell(shell, source, flags)
    outlook = message_of(Report(diagnosis)).outlook if diagnosis.findings else None
    assert bool(outlook) == is_mentioned
    if outlook:
        assert_reads(
            outlook,
            """Optional: to find more errors, rerun the cell with `%%autograd_check --keep-going` on top.""",
        )
        assert_in_every_form(outlook, diagnosis)


def test_a_patch_is_saved_as_it_is_or_refused(shell, tmp_path):
    diagnosis = of_cell(shell, BROKEN)
    target = tmp_path / "fix.patch"
    Report(replace(diagnosis, patch="-é\r\n")).save(target)
    with pytest.raises(ValueError, match="no fix that edits a file"):
        Report(diagnosis).save(target)
    assert target.read_bytes().decode() == "-é\r\n"
