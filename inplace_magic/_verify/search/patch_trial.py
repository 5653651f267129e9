"""Tries the user's own patch as one more proposal. It is tried alone, and it is never dropped."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..._facts import Finding, Fix, PatchVerdict
from ..._fix.candidate import Candidate
from ..._fix.editing.differences import edits_between
from ..._fix.editing.splices import Splice
from ..._fix.judge import Verdict
from ..._fix.own_patch import OwnPatch
from ..._fix.proposals import Proposal
from ..._fix.workspace import NoEdit, Workspace
from ..._render.messages import unverified
from ..._source.documents import Document, where_is
from ..._source.fragments import without_layout
from ..obstacles import Obstacle
from .edited_program import EditedProgram
from .following import Search
from .trials import LimitReached

# The recorded graph says nothing of a patch, so it counts as a change of the training until a trial disproves that.
_UNKNOWN_EFFECT = Verdict(keeps_gradients=False)


def untried(patch: OwnPatch, reason: str | None) -> PatchVerdict:
    documents = {file: Document(where_is(file.path), file.path, file.old) for file in patch.files}
    edits = [edit for file, document in documents.items() for edit in edits_between(document, file.new)]
    return PatchVerdict(patch.name, Fix("", edits=tuple(edits), unverified=reason))


def tried(
    patch: OwnPatch, findings: tuple[Finding, ...], ours: list[list[Proposal]], search: Search, workspace: Workspace
) -> PatchVerdict:
    """`ours` are the proposals of the rules, for each finding."""
    try:
        proposal = _as_proposal(patch, itertools.chain(*ours), workspace)
        return _with_outcome(untried(patch, None), proposal, findings, search, EditedProgram(workspace))
    except LimitReached:
        raise
    except (Obstacle, NoEdit) as obstacle:
        return untried(patch, str(obstacle))


def _with_outcome(
    verdict: PatchVerdict, proposal: Proposal, findings: tuple[Finding, ...], search: Search, original: EditedProgram
) -> PatchVerdict:
    edited = original.plus(proposal)
    result = search.run(edited)
    if result.diagnosis.findings:
        left = result.diagnosis.findings[0]
        is_known = edited.cause(left) in map(original.cause, findings)
        verdict = replace(verdict, kind=left.kind, site=left.mutation.site)
        return replace(verdict, failure="same_problem" if is_known else "other_problem")
    tested = search.test(findings[0], proposal)
    if tested:
        return replace(verdict, fix=replace(tested[0], edits=verdict.fix.edits))
    if result.ending.kind == "error":
        return replace(verdict, failure="error", error=edited.in_words(result.ending))
    return replace(verdict, fix=replace(verdict.fix, gradients="different"), failure="other_gradients")


def _as_proposal(patch: OwnPatch, ours: Iterable[Proposal], workspace: Workspace) -> Proposal:
    texts, splices = {}, list[Splice]()
    for file in patch.files:
        document = _document_at(file.path, workspace)
        if document.text != file.old:
            raise NoEdit(unverified.patch_is_outdated(document.where))
        texts[document.where] = file.new
        splices += _splices(document, file.new)
    twin = next((each for each in ours if _trees(each.texts) == _trees(texts)), None)
    return Proposal(Candidate("", splices), twin.verdict if twin else _UNKNOWN_EFFECT, splices, texts)


def _document_at(path: str, workspace: Workspace) -> Document:
    """Under the name that the run has given it, if any."""
    names = (where for where, filename in workspace.filenames.items() if os.path.realpath(filename) == path)
    where = next(names, where_is(path))
    workspace.filenames.setdefault(where, path)
    return workspace[where]


def _splices(document: Document, text: str) -> Iterator[Splice]:
    for edit in edits_between(document, text):
        start = document.start_of_line(edit.line)
        yield Splice(document.where, start, start + len(edit.old) + 1, edit.new + "\n")


def _trees(texts: dict[str, str]) -> dict[str, str]:
    return {where: without_layout(text) for where, text in texts.items()}
