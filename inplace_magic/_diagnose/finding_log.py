"""The findings of one check so far, and which of them the program has survived."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .._facts import Diagnosis, Finding, Graph, Outcome, RaisedIn
from .._util.tracebacks import causes_of
from .errors.wrapped_errors import where_raised
from .graph.torch_messages import is_autograd_error, text_of


class ExplainedError(NamedTuple):
    """An error that we explained. It is known by its text, since the exception would keep its frames' tensors."""

    text: str
    findings: list[Finding]
    tick: int


class FindingLog:
    """Keeps findings and their graphs, and makes a diagnosis of them."""

    def __init__(self) -> None:
        self.failures: dict[object, list[Finding]] = {}  # of failed backward calls, by where each happened
        self.last_error: ExplainedError | None = None
        self._overwrites: dict[object, Finding] = {}  # by cause; those that did not stop their backward
        self._uncaught: list[list[Finding]] = []  # of errors that ended a script or a test, though not the check
        self._uncaught_raised_in: RaisedIn | None = None  # of such an error that only wraps one of autograd's
        self._kept_going = False
        self._graphs: list[Graph] = []

    def add_graph(self, graph: Graph) -> int:
        """Keep a graph. Returns the number by which its findings refer to it."""
        self._graphs.append(graph)
        return len(self._graphs) - 1

    def add_survived(self, findings: list[Finding]) -> None:
        """Keep overwrites that did not stop their backward."""
        for finding in findings:
            self._overwrites.setdefault(finding.cause, finding)
            if finding.status == "raised":
                self._kept_going = True

    def add_uncaught(self, findings: list[Finding]) -> None:
        """Keep the findings of an error that the program did not catch, though the check goes on."""
        if findings and not any(findings is each for each in self._uncaught):
            self._uncaught.append(findings)

    def note_uncaught(self, error: BaseException) -> None:
        """Note an error that the host has shown, as `%run` does. It is not the program that caught it."""
        findings = self.findings_behind(error)
        self.add_uncaught(findings)
        if not findings:
            self._uncaught_raised_in = where_raised(error) or self._uncaught_raised_in

    def findings_behind(self, error: BaseException | None) -> list[Finding]:
        """The findings that explain an error, if it is the latest."""
        last = self.last_error
        if last and any(last.text in text_of(link) for link in causes_of(error)):
            return last.findings
        return []

    def fatal_findings(self, error: BaseException | None) -> list[Finding]:
        """The findings of the error that ended the run, then those of the other uncaught errors."""
        return [*self.findings_behind(error), *(finding for findings in self._uncaught for finding in findings)]

    def diagnosis(self, error: BaseException | None, has_checked: bool) -> Diagnosis:
        """The findings and the outcome, given what ended the run. Without `has_checked`, there is no all-clear."""
        fatal = self.fatal_findings(error)
        survived = sorted(self._overwrites.values(), key=lambda finding: finding.status == "silent")
        findings = _first_of_each_cause([*fatal, *survived, *self._caught_findings(error)])
        findings, graphs = _with_their_graphs(findings, self._graphs)
        is_unexplained = error is not None and not fatal
        raised_in = _where_unexplained_was_raised(error) if is_unexplained else None
        return Diagnosis(
            outcome=self._outcome(findings, fatal, may_be_clean=has_checked and error is None),
            findings=tuple(findings),
            graphs=tuple(graphs),
            ended_by=type(error).__name__ if is_unexplained else None,
            raised_in=raised_in or self._uncaught_raised_in,
        )

    def _caught_findings(self, error: BaseException | None) -> Iterator[Finding]:
        """The overwrites behind errors that the program swallowed."""
        uncaught = [self.findings_behind(error), *self._uncaught]
        for findings in self.failures.values():
            if any(findings is each for each in uncaught):
                continue
            for finding in findings:
                if finding.is_overwrite:
                    yield replace(finding, status="caught") if finding.status == "raised" else finding

    def _outcome(self, findings: list[Finding], fatal: list[Finding], may_be_clean: bool) -> Outcome:
        if fatal:
            return "error" if fatal[0].is_overwrite else "related"
        if findings:
            return "error" if self._kept_going else "silent"
        if may_be_clean and self._uncaught_raised_in is None:
            return "clean"
        return "unchecked"


def _where_unexplained_was_raised(error: BaseException | None) -> RaisedIn | None:
    return where_raised(error) or ("unknown" if any(map(is_autograd_error, causes_of(error))) else None)


def _first_of_each_cause(findings: list[Finding]) -> list[Finding]:
    by_cause: dict[object, Finding] = {}
    for finding in findings:
        by_cause.setdefault(finding.cause, finding)
    return list(by_cause.values())


def _with_their_graphs(findings: list[Finding], graphs: list[Graph]) -> tuple[list[Finding], list[Graph]]:
    """The findings, renumbered to point into a list of only the graphs that they use; and that list."""
    new_numbers: dict[int, int] = {}
    renumbered = []
    for finding in findings:
        if finding.graph is not None:
            finding = replace(finding, graph=new_numbers.setdefault(finding.graph, len(new_numbers)))
        renumbered.append(finding)
    return renumbered, [graphs[number] for number in new_numbers]
