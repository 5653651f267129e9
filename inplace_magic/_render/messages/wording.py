"""Turns findings into messages, and sums up a diagnosis."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import OVERWRITES, Diagnosis, Finding, Fix, Outdated, Site, Trial
from . import overwrites, related_errors
from .message import Message, Remedy, Standing
from .phrases import count, line_of, listing, named, percent

_UNCOVERED = "Your run did not get this far. `--verify` met this problem once an earlier one was fixed."
_MORE_MAY_FOLLOW = "torch stops at the first error, so more may follow. `--keep-going` looks for the rest."
_WHERE_IT_WAS_RAISED = {
    "worker": (
        "the autograd error comes from a worker process, which this check cannot see into. "
        "To get the lines, put the body of the function that the worker runs under `with inplace_magic.check():`."
    ),
    "compiler": (
        "`torch.compile` met the autograd error while compiling, where no line can be observed. "
        'To get the lines, run `torch.compiler.set_stance("force_eager")` first, and check again. '
        'The stance `"default"` turns compiling back on.'
    ),
    "unknown": (
        "the autograd error was raised out of this check's sight, so its lines were not observed. "
        "To get them, put the forward pass and its `backward()` under `with inplace_magic.check():`."
    ),
}
_LOST = "A worker process ended without handing in its report, so what it found is unknown."
_WHY_NOT_COMPARED = {
    None: "the code as written gives no gradients to compare with",
    "unseeded": (
        "its gradients were not compared, since the code gives other numbers each time it runs. "
        "Seed what it draws from, as with `env.reset(seed=0)`, and check again"
    ),
    "rounding": "its gradients could not be compared as far as the failure",
}


def message_for(finding: Finding, diagnosis: Diagnosis) -> Message:
    """All that the report says about a finding, for any format to lay out."""
    remedies = tuple(_remedy_among(fix, problems=len(diagnosis.findings)) for fix in finding.fixes)
    if finding.kind in OVERWRITES:
        message = overwrites.message_for(finding, remedies, diagnosis.in_notebook)
    else:
        message = related_errors.message_for(finding, remedies)
    if finding.declined and not remedies and not _changed_files(finding):
        message = replace(message, advice=(*message.advice, f"No edit is offered, since {finding.declined}."))
    if finding.outdated:  # any other advice would ask for the edit that the user has made
        message = replace(message, advice=(_outdated(finding.outdated),))
    if changed := _changed_files(finding):
        message = replace(message, advice=(*map(_reload, changed), *message.advice))
    if _more_may_follow(finding, diagnosis):
        message = replace(message, outlook=_MORE_MAY_FOLLOW)
    if finding.uncovered:
        return replace(message, notes=(_UNCOVERED, *message.notes))
    return message


def joint_remedy(diagnosis: Diagnosis) -> Remedy | None:
    """The fixes of several findings as one, where there is such a set."""
    return _remedy(diagnosis.all_fixes) if diagnosis.all_fixes else None


def summary(diagnosis: Diagnosis) -> str | None:
    """The line above the findings, or in place of them. None where a lone finding says it all."""
    sentences = []
    if outcome := _outcome(diagnosis):
        sentences.append(outcome)
    if diagnosis.is_lost:
        sentences.append(_LOST)
    if diagnosis.kept_going:
        sentences.append(_kept_going(diagnosis))
    if diagnosis.incomplete:
        sentences.append("A fault in inplace_magic cut the check short, so it may have missed something.")

    if diagnosis.label:
        return " ".join([f"autograd_check ({diagnosis.label}):", *sentences])
    if sentences:
        return " ".join(["autograd_check:", *sentences])
    return None


def tab_title(finding: Finding) -> str:
    """A finding in a few words: "critic.weight · line 45"."""
    name = finding.tensor.label or finding.kind.replace("_", " ")
    site = finding.mutation.site
    return f"{name} · line {site.line}" if site else name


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


def _outcome(diagnosis: Diagnosis) -> str | None:
    """How the run ended, where the findings do not show it."""
    tally = diagnosis.tally
    checked = "cell" if diagnosis.in_notebook else "code"
    if diagnosis.raised_in:
        return _WHERE_IT_WAS_RAISED[diagnosis.raised_in]
    if diagnosis.outcome == "clean" and diagnosis.notes:
        return None  # the line below would read as all clear
    if diagnosis.outcome == "clean":
        seen = [
            count(tally.backwards, "backward pass", "backward passes"),
            count(tally.writes, "in-place write"),
            count(tally.steps, "optimizer step"),
        ]
        return f"no overwritten values in {listing(seen)}."
    if diagnosis.outcome == "unchecked" and diagnosis.ended_by:
        so_far = "nothing was found before that" if tally.backwards else "no backward pass had finished"
        return f"the {checked} ended in {diagnosis.ended_by}, and no in-place error was seen; {so_far}."
    if diagnosis.outcome == "unchecked" and (program := diagnosis.other_process):
        return f"`!python` starts another process, which a cell's check cannot see. Run `!inplace-magic {program}`."
    if diagnosis.outcome == "unchecked" and not (diagnosis.incomplete or diagnosis.is_lost):
        return f"no backward pass ran, so nothing was checked. Check the {checked} that calls `backward()`."
    if len(diagnosis.findings) > 1:
        return f"{len(diagnosis.findings)} separate problems."
    return None


def _kept_going(diagnosis: Diagnosis) -> str:
    unchecked = "uses the overwritten values" if diagnosis.outcome == "silent" else "stops at the first error"
    return (
        "With `--keep-going`, backward used the values that its forward saved, so this run differs from "
        f"an unchecked one, which {unchecked}."
    )


def _more_may_follow(finding: Finding, diagnosis: Diagnosis) -> bool:
    """Whether torch stopped the run at this lone overwrite, and nothing has looked beyond it."""
    is_lone_error = len(diagnosis.findings) == 1 and finding.status == "raised" and finding.kind in OVERWRITES
    has_looked_further = diagnosis.kept_going or any(fix.trial for fix in finding.fixes)
    return is_lone_error and not has_looked_further


def _outdated(outdated: Outdated) -> str:
    subject = named(outdated.variable, "The running object")
    cause = f"{subject} was built from the old class `{outdated.class_name}`, which has since been defined again."
    if outdated.run_again:
        return f"{cause} Run these cells again, in order: {listing(outdated.run_again)}."
    return f"{cause} Build it again from the new one."


def _changed_files(finding: Finding) -> list[str]:
    sites = (finding.consumer.site, finding.mutation.site, finding.backward.site)
    return list(dict.fromkeys(site.where for site in sites if site and site.outdated))


def _reload(file: str) -> str:
    return (
        f"{file} has changed since Python loaded it, so its old code ran, and no edit to it is offered. "
        "Restart Python or reload the module, and check again."
    )


def _remedy_among(fix: Fix, problems: int) -> Remedy:
    """A finding's own fix. Among several problems it is never shown as a whole cure."""
    remedy = _remedy(fix)
    if problems == 1 or not fix.edits:
        return remedy
    standing: Standing = "partial" if remedy.standing == "verified" else remedy.standing
    return replace(remedy, standing=standing, caveat=f"This is for only one of the {problems} problems.")


def _remedy(fix: Fix) -> Remedy:
    standing = _standing(fix)
    summary = f"This changes the training. {fix.summary}" if standing == "changes" else fix.summary
    return Remedy(summary, _verdict(fix), standing, fix.edits, fix.effect, run_again=_run_again(fix))


def _standing(fix: Fix) -> Standing:
    if fix.gradients == "different" or (fix.gradients is None and fix.grade == "changes"):
        return "changes"
    return "verified" if fix.gradients == "same" else "unverified"


def _run_again(fix: Fix) -> str | None:
    if not fix.run_again:
        return None
    edited = {edit.where for edit in fix.edits}
    cells = [f"the fixed {where}" if where in edited else where for where in fix.run_again]
    return f"Once it is applied, run these cells again, in order: {listing(cells)}."


def _verdict(fix: Fix) -> str:
    """Only a fix with the same gradients is called verified."""
    trial = fix.trial
    if trial is None:
        if fix.unverified:
            return f"unverified: {fix.unverified}"
        grade = "keeps the training as written, but " if fix.grade == "keeps" else ""
        return f"{grade}not measured; `--verify` tries it on your data"
    runs = "runs clean"
    if trial.backwards:
        runs += " for the first " + count(trial.backwards, "backward pass", "backward passes").removeprefix("1 ")
    if trial.with_later_fixes:
        runs += f" together with {count(trial.with_later_fixes, 'other fix', 'other fixes')} in this report"
    if not trial.compared:
        return f"{runs}; {_WHY_NOT_COMPARED[trial.doubt]}"
    if fix.gradients == "same":
        return f"verified: {runs}, with the same gradients that the forward pass implies"
    return f"changes the training: {_change(trial)}; it {runs}"


def _change(trial: Trial) -> str:
    change = f"gradients differ from those of the code as written, by up to {percent(trial.difference)}"
    if trial.parameter:
        change += f" in `{trial.parameter}`"
    if trial.stopped:
        change += f", and no gradient reaches {listing([f'`{name}`' for name in trial.stopped], most=3)} any more"
    return change
