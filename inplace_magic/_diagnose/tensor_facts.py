"""Says which tensor a spoiled save is, in the user's terms."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torch import Tensor, UntypedStorage

from .._facts import Kind, Site, TensorFacts
from .._record.reader import (
    CallStack,
    Write,
)
from .._util.tensors import Layout, is_leaf, layout_of, overlap
from .names import Names
from .regions import as_index, relation
from .saved_tensors import StaleTensor
from .sites import is_in_layer, library_call, statement_at, syntax_at, user_calls

_LONGEST_LABEL = 40


def kind_of(stale_tensor: StaleTensor, names: Names) -> Kind:
    saved = stale_tensor.saved
    if saved is None:
        return "stale_parameter" if stale_tensor.write and stale_tensor.write.step else "activation"
    aliases = names.sharing(saved.history.key)
    root = stale_tensor.root
    if saved.is_parameter or (root is None and any(alias.requires_grad and is_leaf(alias) for alias in aliases)):
        return "stale_parameter"
    if any(map(names.is_buffer, aliases)):
        return "buffer"
    has_graph = saved.has_graph or not all(map(is_leaf, aliases if root is None else [root]))
    return "activation" if has_graph or (stale_tensor.message and stale_tensor.message.producer) else "input"


def known_aliases(stale_tensor: StaleTensor, names: Names) -> list[Tensor]:
    """The user's tensors that hold the saved elements: registered ones first, then the largest."""
    if stale_tensor.saved is None:
        return []
    aliases, saved = names.sharing(stale_tensor.saved.history.key), stale_tensor.saved.layout
    if saved is not None:
        spans = [(alias, layout.span) for alias in aliases if (layout := layout_of(alias))]
        aliases = [alias for alias, span in spans if len(overlap(span, saved.span)) == len(saved.span)]
    return sorted(
        aliases, key=lambda alias: (not names.is_registered(alias), alias is not stale_tensor.root, -alias.numel())
    )


def describe(
    stale_tensor: StaleTensor, names: Names, saved_at: Site | None, assigned_to: str | None
) -> tuple[TensorFacts, Layout | None]:
    """The facts, and the layout of the tensor that they call by name."""
    aliases, message = known_aliases(stale_tensor, names), stale_tensor.message
    paths = sorted({path for alias in aliases for path in names.paths(alias)}, key=lambda path: (len(path), path))
    saved = stale_tensor.saved.layout if stale_tensor.saved else None
    whole = _as_user_sees_it(stale_tensor, aliases) or saved
    saved_shape = message.shape if message else saved and tuple(saved.shape)
    view = relation(saved, whole) if saved and whole else None
    if saved is None and whole and saved_shape and whole.shape != saved_shape:
        view = "transpose" if whole.shape[::-1] == saved_shape else "view"
    if aliases and (names.is_registered(aliases[0]) or (aliases[0].requires_grad and is_leaf(aliases[0]))):
        label = names.best(aliases[0])
    else:
        mentioned = set(re.findall(r"[\w.]+", saved_at.code)) if saved_at else set()
        on_saving_line = [path for path in paths if path in mentioned]
        guesses = [*on_saving_line, None if view else assigned_to, _written_whole(stale_tensor.write, whole), *paths]
        label = next(filter(None, guesses), None) or _array_name(stale_tensor, names)
    saved_version, current_version = stale_tensor.versions or (None, None)
    facts = TensorFacts(
        label=label,
        names=tuple(paths),
        shape=tuple(whole.shape) if whole else saved_shape,
        saved_version=saved_version,
        current_version=current_version,
        saved_shape=saved_shape,
        saved_view=view,
        saved_region=as_index(saved, whole) if saved and whole else None,
        torch_name=message.producer if message else None,
    )
    return facts, whole


def _array_name(stale_tensor: StaleTensor, names: Names) -> str | None:
    memory = (
        stale_tensor.saved
        and stale_tensor.write
        and stale_tensor.write.route == "numpy"
        and stale_tensor.saved.history.memory()
    )
    return next(iter(names.arrays_in(memory)), None) if isinstance(memory, UntypedStorage) else None


def _as_user_sees_it(stale_tensor: StaleTensor, aliases: list[Tensor]) -> Layout | None:
    """A base can have a shape that the user never saw, as the result of a Linear on a 3-D input does."""
    if aliases:
        return layout_of(aliases[0])
    base = None if stale_tensor.root is None else layout_of(stale_tensor.root)
    written = stale_tensor.write.layout if stale_tensor.write else None
    smallest = base or (stale_tensor.saved and stale_tensor.saved.layout)
    return written if written and smallest and written.size >= smallest.size else base


def _written_whole(write: Write | None, whole: Layout | None) -> str | None:
    if write is None or write.route == "numpy" or (write.layout and whole and write.layout.size != whole.size):
        return None
    return written_name(write.moment.stack)


def written_name(stack: CallStack) -> str | None:
    """The expression that the user's line writes to: `y` in `y += x`, `y[0] = x`, `y.relu_()` and `f(x, out=y)`."""
    calls = user_calls(stack)
    if not calls or is_in_layer(stack) or library_call(stack):  # those choose by themselves what to write to
        return None
    target = next(_targets(syntax_at(calls[0]) or statement_at(calls[0])), None)
    while isinstance(target, ast.Attribute) and target.attr == "data":
        target = target.value
    is_variable = target is not None and not any(isinstance(part, ast.Call) for part in ast.walk(target))
    text = ast.unparse(target) if target is not None and is_variable else ""
    return text if 0 < len(text) <= _LONGEST_LABEL else None


def _targets(node: ast.AST | None) -> Iterator[ast.expr]:
    if isinstance(node, ast.AugAssign):
        yield node.target
    elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], (ast.Subscript, ast.Attribute)):
        yield target.value
    elif isinstance(node, ast.Call):
        yield from (keyword.value for keyword in node.keywords if keyword.arg == "out")
        if any(keyword.arg == "inplace" for keyword in node.keywords):
            yield from node.args
        elif isinstance(node.func, ast.Attribute) and node.func.attr.endswith("_"):
            is_function = re.fullmatch(r"torch\b.*|F|(nn\.)?(init|functional)", ast.unparse(node.func.value))
            yield from node.args if is_function else [node.func.value]
