"""Says which tensor a spoiled save is, in the user's terms."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torch import Tensor

from .._facts import Kind, Site, TensorFacts
from .._record.memory import Layout, layout_of, overlap, shape_of
from .._record.stacks import Stack
from .names import Names
from .regions import as_index, relation
from .saves import Spoiled
from .source import is_in_layer, statement_at, syntax_at, user_calls

_LONGEST_LABEL = 40


def kind_of(spoiled: Spoiled, names: Names) -> Kind:
    saved = spoiled.saved
    if saved is None:
        return "stale_parameter" if spoiled.write and spoiled.write.step else "activation"
    aliases = names.sharing(saved.history.key)
    root = spoiled.root
    if saved.is_parameter or (root is None and any(alias.requires_grad and alias.is_leaf for alias in aliases)):
        return "stale_parameter"
    if any(map(names.is_buffer, aliases)):
        return "buffer"
    has_graph = saved.has_graph or (root is not None and not root.is_leaf)
    return "activation" if has_graph or (spoiled.message and spoiled.message.producer) else "input"


def known_aliases(spoiled: Spoiled, names: Names) -> list[Tensor]:
    """The user's tensors that hold the saved elements: registered ones first, then the largest."""
    if spoiled.saved is None:
        return []
    aliases, saved = names.sharing(spoiled.saved.history.key), spoiled.saved.layout
    if saved is not None:
        spans = [(alias, layout.span) for alias in aliases if (layout := layout_of(alias))]
        aliases = [alias for alias, span in spans if len(overlap(span, saved.span)) == len(saved.span)]
    return sorted(
        aliases, key=lambda alias: (not names.is_registered(alias), alias is not spoiled.root, -alias.numel())
    )


def describe(spoiled: Spoiled, names: Names, saved_at: Site | None) -> tuple[TensorFacts, Layout | None]:
    """The facts, and the layout of the tensor that they call by name."""
    aliases, message = known_aliases(spoiled, names), spoiled.message
    paths = sorted({path for alias in aliases for path in names.paths(alias)}, key=lambda path: (len(path), path))
    whole = aliases[0] if aliases else spoiled.root
    saved = spoiled.saved and spoiled.saved.layout
    layout = saved if whole is None else layout_of(whole)
    saved_shape = message.shape if message else saved and tuple(saved.shape)
    shape = saved_shape if whole is None else shape_of(whole)
    view = relation(saved, layout) if saved and layout else None
    if saved is None and shape and saved_shape and shape != saved_shape:
        view = "transpose" if shape[::-1] == saved_shape else "view"
    saved_version, current_version = spoiled.versions or (None, None)
    facts = TensorFacts(
        label=_label(spoiled, aliases, names, saved_at, layout),
        names=tuple(paths),
        shape=shape,
        saved_version=saved_version,
        current_version=current_version,
        saved_shape=saved_shape,
        saved_view=view,
        saved_region=as_index(saved, layout) if saved and layout else None,
        torch_name=message.producer if message else None,
    )
    return facts, layout


def _label(
    spoiled: Spoiled, aliases: list[Tensor], names: Names, saved_at: Site | None, whole: Layout | None
) -> str | None:
    if aliases and (names.is_registered(aliases[0]) or (aliases[0].requires_grad and aliases[0].is_leaf)):
        return names.best(aliases[0])
    paths = [path for alias in aliases for path in names.paths(alias)]
    write = spoiled.write
    target = written_name(write.moment.stack) if write and write.route != "numpy" else None
    if write and write.layout and whole and write.layout.size != whole.size:
        target = None  # that variable is only a part of the tensor
    mentioned = set(re.findall(r"[\w.]+", saved_at.code)) if saved_at else set()
    return next((path for path in paths if path in mentioned), None) or target or next(iter(paths), None)


def written_name(stack: Stack) -> str | None:
    """The expression that the user's line writes to: `y` in `y += x`, `y[0] = x`, `y.relu_()` and `f(x, out=y)`."""
    calls = user_calls(stack)
    if not calls or is_in_layer(stack):
        return None
    if any(
        call.code.co_name != "__torch_function__" and "torch" not in call.code.co_filename
        for call in stack.calls[: stack.calls.index(calls[0])]
    ):
        return None  # a library did the writing, to something of its own choice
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
