"""The words for the user's own patch, from `--patch`."""

from __future__ import annotations

from dataclasses import replace

from ..._facts import Diagnosis, PatchVerdict, code_of
from .message import Remedy
from .remedies import remedy_for


def patch_remedy(diagnosis: Diagnosis) -> Remedy | None:
    patch = diagnosis.own_patch
    if patch is None:
        return None
    fix = replace(patch.fix, summary=f"Your patch, `{patch.name}`:")
    remedy = replace(remedy_for(fix, diagnosis), summary=fix.summary, command=None, how_to_apply=None)
    if failure := _failure(patch):
        return replace(remedy, verdict=f"Failed: {failure}.", standing="changes")
    return remedy


def _failure(patch: PatchVerdict) -> str | None:
    site = patch.site
    place = f", at `{site.code}` (line {site.line} of the patched {site.where})" if site else ""
    match patch.failure:
        case "same_problem":
            return f"a problem from this report is still there{place}"
        case "other_problem" if patch.kind:
            return f"the patched code has a problem of the kind `{code_of(patch.kind)}`{place}"
        case "error":
            return f"with the patch, {patch.error}"
        case "other_gradients":
            return "the error is gone, but the gradients are wrong"
    return None
