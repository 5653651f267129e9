"""The fix for a re-entrant checkpoint, which hides its parameters from the graph."""

from __future__ import annotations

import ast

from ..._facts import Site
from ..._source.calls import imported_object, keyword
from ..candidate import Candidate
from ..editing import splices
from ..editing.splices import Splice
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable, Workspace
from . import Example, rule
from .cutting_ops import restoring

SUMMARY = "Pass `use_reentrant=False` to the checkpoint."
EFFECT = "The checkpoint still saves memory, and gives the same outputs."


@rule(
    Example("""
        from torch.utils.checkpoint import checkpoint
      - y = checkpoint(net, x, use_reentrant=True)
      + y = checkpoint(net, x, use_reentrant=False)
        y.sum().backward()
    """),
    Example("""
        import torch.utils.checkpoint as cp
      - y = cp.checkpoint(net, x)
      + y = cp.checkpoint(net, x, use_reentrant=False)
        y.sum().backward()
    """),
    Example(
        """
        from torch.utils.checkpoint import checkpoint
        options = {"use_reentrant": True}
        checkpoint(net, x, **options).sum().backward()
        """,
        declines="set elsewhere",
    ),
    Example(
        """
        from torch.utils.checkpoint import checkpoint
        checkpoint(net, x, use_reentrant=True).argmax(1).float().sum().backward()
        """,
        declines="later op",
    ),
)
def leave_reentrant_mode(request: FixRequest) -> Candidate:
    finding = request.finding
    if sites := [each.site for each in finding.arrivals if each.kind == "checkpoint"]:
        return Candidate(SUMMARY, [not_reentrant(site, request.workspace) for site in sites], EFFECT)
    if not finding.cuts or finding.cuts[0].kind != "checkpoint":
        raise NotApplicable("no checkpoint is to blame")
    if not request.context.cut.leads_to_loss:
        raise NoEdit("a later op would stop the gradient too, or uses these values as a target")
    return restoring(SUMMARY, [not_reentrant(finding.cuts[0].site, request.workspace)], request, EFFECT)


def not_reentrant(site: Site | None, workspace: Workspace) -> Splice:
    call = workspace.chain(site)[0]
    function = imported_object(call.func) if isinstance(call, ast.Call) else None
    if not isinstance(call, ast.Call) or getattr(function, "__module__", None) != "torch.utils.checkpoint":
        raise NotApplicable("the line does not call torch's checkpoint by itself")
    flag = keyword(call, "use_reentrant")
    if flag is None and all(each.arg for each in call.keywords):
        return splices.add_argument(call, "use_reentrant=False")
    if flag is None or not isinstance(flag.value, ast.Constant):
        raise NoEdit("`use_reentrant` is set elsewhere")
    return splices.replace(flag.value, "False")
