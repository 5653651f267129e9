"""Reads the programs in tests/cases; their format is in docs/contributing.md."""

import re
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent / "cases"
_MARK = re.compile(r"\s*# <- (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Case:
    """One program, as two cells, and what a check must say about it."""

    header: dict
    setup: str
    check: str  # starts with a newline, so that the magic can go in front
    marked: dict  # "mutation", "consumer:2", "also" -> the lines so marked, as (number, code)

    @property
    def kinds(self):
        """The kind of each bug; none for a correct program."""
        return [kind.strip() for kind in self.header.get("kind", "").split(",") if kind.strip("- ")]

    def wanted(self, key, bug):
        """The header's value for the n-th bug; empty where it has none."""
        values = [value.strip() for value in self.header.get(key, "").split(",")]
        return values[bug - 1].strip("-") if bug <= len(values) else ""


def load(name):
    head, setup, check = re.split(r"^# %% \w+\n", (FOLDER / f"{name}.py").read_text(), flags=re.MULTILINE)
    cells = [setup, "\n" + check]
    marked = {}
    for cell in cells:
        for number, line in enumerate(cell.split("\n"), 1):
            for mark in re.findall(r"[a-z]+(?::\d)?", line.partition("# <-")[2]):
                marked.setdefault(mark.removesuffix(":1"), []).append((number, _MARK.sub("", line).strip()))
    header = dict(line[2:].split(": ", 1) for line in head.splitlines() if re.match(r"# \w+: ", line))
    return Case(header, *(_MARK.sub("", cell) for cell in cells), marked)


def _names(pattern):
    names = (path.relative_to(FOLDER).with_suffix("").as_posix() for path in FOLDER.glob(pattern))
    return sorted(name for name in names if not name.endswith(".fixed"))


NAMES = _names("*.py")
FAULTY = [name for name in NAMES if load(name).header["expect"] != "clean"]
FIXABLE = [name for name in FAULTY if load(name).header.get("edit") != "none"]
MESSY = _names("messy/*.py")  # all are faulty
