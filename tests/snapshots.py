"""Our English, in snapshots. After rewording a sentence, run its tests with `EXPECTTEST_ACCEPT=1` and read the diff."""

import re
import textwrap

from expecttest import assert_expected_inline

from inplace_magic._facts import grouped
from inplace_magic._facts.serial import from_data
from inplace_magic._render.messages.summary import summary
from inplace_magic._render.messages.wording import message_for, message_for_note

WIDTH = 100
# For a test that has only the printed text, as from another process.
ALL_CLEAR = "OK, no overwritten values"
VERIFIED = "Verified: the error is gone"


def assert_reads(text, snapshot):
    """Line breaks do not count. Nor do line numbers, since most programs stand in the test's own file."""
    words = re.sub(r"\bline \d+", "line N", " ".join(text.split()))
    assert_expected_inline("\n".join(textwrap.wrap(_in_ascii(words), WIDTH)), snapshot, skip=1)


def assert_is_laid_out(text, snapshot):
    assert_expected_inline(_in_ascii(text), snapshot, skip=1)


def _in_ascii(text):
    """Expecttest writes nothing else."""
    return text.replace("·", "|").encode("ascii", "backslashreplace").decode()


def message_of(report):
    """The words for the report's first finding, or else for its first note."""
    diagnosis = grouped(from_data(report.to_dict()))
    if diagnosis.findings:
        return message_for(diagnosis.findings[0], diagnosis)
    return message_for_note(diagnosis.notes[0], diagnosis)


def summary_of(report):
    """The line above the findings, or in place of them. None where the report has no such line."""
    return summary(grouped(from_data(report.to_dict())))
