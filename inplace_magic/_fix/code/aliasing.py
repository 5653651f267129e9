"""Whether code relies on a write reaching other names, so that the out-of-place form would compute something else."""

from __future__ import annotations

import ast

from .syntax import called, calls_in, dotted, keyword, receiver, scope_of, statement_of, statements_in
from .variables import is_read_after, parameters, sets, uses

_VIEW_ATTRIBUTES = ("T", "mT", "H", "mH", "data", "real", "imag")
_VIEW_METHODS = frozenset(
    """view view_as reshape reshape_as flatten unflatten t transpose permute movedim swapaxes squeeze unsqueeze expand
    expand_as narrow select diagonal unfold chunk split unbind detach contiguous to cpu cuda float double half numpy
    from_numpy as_tensor""".split()  # noqa: SIM905
)


def viewed(node: ast.AST | None) -> str | None:
    """The variable whose memory an expression may share: `x` for `x.view(-1)[0]`."""
    if isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr in _VIEW_ATTRIBUTES):
        return viewed(node.value)
    if isinstance(node, ast.Call) and (called(node) in _VIEW_METHODS or called(node).endswith("_")):
        return viewed(receiver(node) or next(iter(node.args), None))
    return dotted(node)


def is_seen_elsewhere(name: str, chain: list[ast.AST], is_rebound: bool) -> bool:
    """Whether anything reads the tensor after the write at `chain[0]`, other than through the write's result.

    With `is_rebound`, the edit will put that result in `name`.
    """
    write, *callers = chain
    statement, scope = statement_of(write), scope_of(write)
    group, arguments = _aliases(name, statement)
    renewed = sets(*statement.targets) if isinstance(statement, ast.Assign) else set()
    for alias in group - {name} if is_rebound else group:
        also_here = len(uses(alias, statement)) > len(uses(alias, write))
        if also_here or (alias not in renewed and ("." in alias or is_read_after(alias, statement))):
            return True
    if name not in sets(scope) and name not in parameters(scope) and "." not in name:
        return not isinstance(scope, ast.Module)  # a global, which a function cannot rebind
    return any(_caller_sees(parameters(scope).index(each), each, callers) for each in arguments)


def _caller_sees(position: int, parameter: str, callers: list[ast.AST]) -> bool:
    call = callers[0] if callers else None
    if not isinstance(call, ast.Call):
        return True
    named = keyword(call, parameter)
    given = [named.value] if named else call.args[position : position + 1]
    name = viewed(given[0]) if given else None
    return is_seen_elsewhere(name, callers, is_rebound=False) if name else not given


def _aliases(name: str, statement: ast.stmt) -> tuple[set[str], set[str]]:
    """The variables that may share its memory at the statement, and the parameters whose arguments may."""
    scope = scope_of(statement)
    # Each variable maps to a token for its memory. One that is never assigned here is its own token.
    memory: dict[str, object] = {}
    holders: list[tuple[str, object]] = []

    def memory_of(variable: str) -> object:
        return memory.setdefault(variable, variable)

    for earlier in statements_in(scope):
        if earlier.lineno >= statement.lineno:
            break
        if isinstance(earlier, (ast.Assign, ast.For)):
            source = viewed(earlier.value if isinstance(earlier, ast.Assign) else earlier.iter)
            token = source and memory_of(source)
            for target in earlier.targets if isinstance(earlier, ast.Assign) else [earlier.target]:
                parts = target.elts if isinstance(target, ast.Tuple) else [target]
                memory.update({variable: token or object() for part in parts if (variable := dotted(part))})
            listed = getattr(getattr(earlier, "value", None), "elts", ())
            holders += [(box, memory_of(item)) for box in sets(earlier) for part in listed if (item := viewed(part))]
        for call in calls_in([earlier], "append") if isinstance(earlier, ast.Expr) else ():
            if (box := dotted(receiver(call))) and call.args and (item := viewed(call.args[0])):
                holders.append((box, memory_of(item)))
    token = memory_of(name)
    group = {variable for variable, other in (*memory.items(), *holders) if other == token}
    return group, {parameter for parameter in parameters(scope) if parameter == token}
