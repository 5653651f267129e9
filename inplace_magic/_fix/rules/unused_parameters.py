"""The fix for layers that DistributedDataParallel waits for, though a step does not run them."""

from __future__ import annotations

import ast

from torch.nn.parallel import DistributedDataParallel

from ..._source.calls import calls_to, keyword
from ..candidate import Candidate
from ..editing import splices
from ..request import FixRequest
from ..workspace import NoEdit, NotApplicable
from . import Example, rule


@rule(
    Example("""
        from torch.nn.parallel import DistributedDataParallel as DDP
        class Either(nn.ModuleList):
            def forward(self, x, step):
                return self[0](x) if step else self[0](x) + self[1](x)
      - model = DDP(Either([G, D]))
      + model = DDP(Either([G, D]), find_unused_parameters=True)
        for step in range(3):
            model(x, step).sum().backward()
    """),
    Example(
        """
        from torch.nn.parallel import DistributedDataParallel as DDP
        class Both(nn.ModuleList):
            def forward(self, x):
                return self[0](x), self[1](x)
        model = DDP(Both([G, D]))
        for step in range(3):
            model(x)[0].sum().backward()
        """,
        declines="may be the mistake",
    ),
)
def find_unused_parameters(request: FixRequest) -> Candidate:
    """Only for a layer that has learned in other steps. For any other, the flag could hide that it never learns."""
    finding = request.finding
    if finding.detail or finding.unexplained.count or not finding.cuts:
        raise NotApplicable("the flag is not known to help")
    if any(cut.kind != "skipped" for cut in finding.cuts):
        raise NotApplicable("a layer that never learns may be the mistake")
    call = _wrapping_call(request)
    flag = keyword(call, "find_unused_parameters")
    if flag is None and all(each.arg for each in call.keywords):
        change = splices.add_argument(call, "find_unused_parameters=True")
    elif flag is not None and isinstance(flag.value, ast.Constant):
        change = splices.replace(flag.value, "True")
    else:
        raise NoEdit("`find_unused_parameters` is set elsewhere")
    effect = "DDP then looks for skipped layers in each step, which takes a little time."
    return Candidate("Tell DDP that a step may skip some layers.", [change], effect)


def _wrapping_call(request: FixRequest) -> ast.Call:
    """The call that built the wrapper. It was not recorded, so it must be the only one in the program's text."""
    site, workspace = request.finding.noticed, request.workspace
    wheres = dict.fromkeys(each.where for each in (site, *site.callers)) if site else {}
    documents = {each.where: each for where in wheres for each in workspace.sharing_globals(workspace[where])}
    calls = calls_to([document.tree for document in documents.values()], DistributedDataParallel)
    if len(calls) != 1:
        raise NotApplicable("it is not certain which line built the wrapper")
    return calls[0]
