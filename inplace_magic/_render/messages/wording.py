"""Turns findings and notes into messages."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import KINDS, Diagnosis, Finding, Note, Outdated, Site
from ..._util.modules import modules_in
from . import errors, notes, overwrites
from .advice import WATCH_IT
from .message import Message
from .phrases import check_again_with, joined, line_of, named
from .remedies import rebuilding, remedy_among, remedy_for

_ERROR_MESSAGES = modules_in(errors)
_NOTE_MESSAGES = modules_in(notes)

_SEVERITIES = {"silent": "Wrong gradients", "caught": "Caught error", "note": "Note"}
_UNCOVERED = "Your run did not get this far. `--verify` found this problem after fixing an earlier one."
_NOT_TRIED = "Not tested. After the edit, check again: this note should be gone."


def message_for(finding: Finding, diagnosis: Diagnosis) -> Message:
    """All that the report says about a finding, for any format to lay out."""
    remedies = tuple(remedy_among(fix, diagnosis) for fix in finding.fixes)
    if finding.is_overwrite:
        message = overwrites.message_for(finding, diagnosis.in_notebook)
    else:
        message = _message_for_error(finding)
    message = replace(message, title=KINDS[finding.kind].title, remedies=remedies)
    if finding.declined and not remedies and not _changed_files(finding):
        message = replace(message, advice=(*message.advice, f"No edit is offered, since {finding.declined}."))
    avoided = [f"{clause[0].upper()}{clause[1:]}." for clause in finding.avoided if clause != finding.declined]
    message = replace(message, warnings=(*avoided, *message.warnings))
    if finding.outdated:  # any other advice would ask for the edit that the user has made
        message = replace(message, advice=(_outdated(finding.outdated),))
    if changed := _changed_files(finding):
        message = replace(message, advice=(*map(_reload, changed), *message.advice))
    if _more_may_follow(finding, diagnosis):
        how = check_again_with("--keep-going", diagnosis.in_notebook)
        message = replace(message, outlook=f"Optional: to find more errors, {how}.")
    if finding.uncovered:
        return replace(message, notes=(_UNCOVERED, *message.notes))
    return message


def message_for_note(note: Note, diagnosis: Diagnosis) -> Message:
    """All that the report says about a note. Its general advice gives way to an edit."""
    message: Message = _NOTE_MESSAGES[note.kind].message_for(note)
    if not note.fixes:
        return message
    remedies = (replace(remedy_for(fix, diagnosis), verdict=_NOT_TRIED) for fix in note.fixes)
    return replace(message, advice=(), remedies=tuple(remedies))


def tab_title(finding: Finding) -> str:
    """A finding in a few words: "critic.weight · line 45"."""
    name = finding.tensor.label or KINDS[finding.kind].title
    site = finding.mutation.site
    if finding.alike:
        return f"{name} · {len(finding.alike)} lines"
    return f"{name} · line {site.line}" if site else name


def badge(message: Message) -> str:
    """The few words above a headline."""
    severity = "Gradients may be wrong" if message.is_unconfirmed else _SEVERITIES.get(message.severity)
    return joined(severity, message.title)


def clean_tab_title(backward: Site | None) -> str:
    """The name of a graph without a finding, which goes by its backward call."""
    if backward is None:
        return "backward"
    return f"{backward.expression} · {line_of(backward)}"


def call_chain(site: Site) -> list[tuple[str, Site]]:
    """The further lines to show under a site's own, each with its caption."""
    chain = []
    if site.library:
        chain.append((f"inside {line_of(site.library)}", site.library))
    for caller in site.callers:
        chain.append((f"called from {line_of(caller)}", caller))
    return chain


def _message_for_error(finding: Finding) -> Message:
    """The message for a finding that is no overwrite. Its general advice gives way to a fix that has edits."""
    message: Message = _ERROR_MESSAGES[finding.kind].message_for(finding)
    if any(fix.edits for fix in finding.fixes):
        message = replace(message, advice=())
    if finding.unwatched:
        return replace(message, advice=(WATCH_IT, *message.advice))
    return message


def _more_may_follow(finding: Finding, diagnosis: Diagnosis) -> bool:
    """Whether torch stopped a checked run at this lone overwrite, and nothing has looked beyond it."""
    is_lone_error = len(diagnosis.findings) == 1 and finding.status == "raised" and finding.is_overwrite
    has_looked_further = diagnosis.kept_going or any(fix.trial for fix in finding.fixes)
    return is_lone_error and not (has_looked_further or finding.unwatched)


def _outdated(outdated: Outdated) -> str:
    name, subject = outdated.class_name, named(outdated.variable, "The running object")
    if outdated.is_function:
        cause = f"The old version of `{name}` still runs. This happens when a hook stays registered."
    else:
        cause = (
            f"{subject} still runs the old code of `{name}`. "
            "Running a class's cell again does not update existing objects."
        )
    if outdated.is_curable:
        return f"{cause} Run `%autograd_fix` to replace the old code with the new. The command changes no weight."
    if outdated.run_again:
        return f"{cause} {rebuilding(outdated.run_again, outdated.loses)}"
    return f"{cause} Create the object again from the new code."


def _changed_files(finding: Finding) -> list[str]:
    sites = (finding.consumer.site, finding.mutation.site, finding.backward.site)
    return list(dict.fromkeys(site.where for site in sites if site and site.outdated))


def _reload(file: str) -> str:
    return (
        f"{file} has changed since Python loaded it, so the old code ran. No edit is offered. "
        "Restart Python or reload the module, and check again."
    )
