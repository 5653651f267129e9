"""Says which tensor a stale save is, in the user's terms."""

from __future__ import annotations

from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from ..._facts import Kind, TensorFacts
from ..._util.tensors import Layout, is_leaf, layout_of
from ..graph.regions import Relation, as_index, relation
from ..graph.saved_tensors import StaleTensor
from ..names.labels import Labels, covers
from ..names.names import Names
from ..names.paths import shortest_first


def kind_of(stale: StaleTensor, names: Names) -> Kind:
    """What the saved tensor is to the program: a parameter, a buffer, an activation or an input."""
    saved = stale.saved
    if saved is None:
        is_stepped = stale.write is not None and stale.write.step is not None
        return "stale_parameter" if is_stepped else "activation"
    aliases = names.sharing(saved.history.key)
    if saved.is_parameter:
        return "stale_parameter"
    if stale.root is None and any(map(_is_trainable, aliases)):
        return "stale_parameter"
    if any(map(names.is_buffer, aliases)):
        return "buffer"
    if any(map(_is_frozen_parameter, [stale.root, *aliases])):
        return "stale_parameter"
    if saved.has_graph or stale.producer:
        return "activation"
    possible_roots = aliases if stale.root is None else [stale.root]
    return "input" if all(map(is_leaf, possible_roots)) else "activation"


def known_aliases(stale: StaleTensor, names: Names) -> list[Tensor]:
    """The user's tensors that hold the saved elements: registered ones first, then the base, then the largest."""
    if stale.saved is None:
        return []
    aliases = names.sharing(stale.saved.history.key)
    if stale.layout is not None:
        aliases = [alias for alias in aliases if _covers(alias, stale.layout)]
    return sorted(aliases, key=lambda alias: (not names.is_registered(alias), alias is not stale.root, -alias.numel()))


def describe(stale: StaleTensor, names: Names, labels: Labels, maker: int | None) -> tuple[TensorFacts, Layout | None]:
    """The facts of a saved tensor, and the layout of the tensor that they call by name.

    `maker` is the node that made it.
    """
    aliases = known_aliases(stale, names)
    paths = shortest_first({path for alias in aliases for path in names.paths(alias)})
    whole = _as_user_sees_it(stale, aliases) or stale.layout
    label = labels.choose(stale, aliases, whole, maker)
    if label:
        whole = label.layout
    facts = TensorFacts(
        label=label.name if label else _array_name(stale, names),
        names=tuple(paths),
        shape=tuple(whole.shape) if whole else stale.shape,
        saved_version=stale.versions.saved,
        current_version=stale.versions.current,
        saved_shape=stale.shape,
        saved_view=_view_of(stale, whole),
        saved_region=as_index(stale.layout, whole),
        torch_name=stale.producer,
        maker=maker,
    )
    return facts, whole


def _is_trainable(tensor: Tensor) -> bool:
    return tensor.requires_grad and is_leaf(tensor)


def _is_frozen_parameter(tensor: Tensor | None) -> bool:
    return isinstance(tensor, Parameter) and not tensor.requires_grad


def _covers(tensor: Tensor, part: Layout) -> bool:
    layout = layout_of(tensor)
    return layout is not None and covers(layout, part)


def _as_user_sees_it(stale: StaleTensor, aliases: list[Tensor]) -> Layout | None:
    """The layout of the tensor that the user has in mind.

    A base can have a shape that the user never saw, as the result of a Linear on a 3-D input does. So a write to all
    of it tells more than the base does.
    """
    if aliases:
        return layout_of(aliases[0])
    base = None if stale.root is None else layout_of(stale.root)
    written = stale.write.layout if stale.write else None
    known = base or stale.layout
    if written and known and written.size >= known.size:
        return written
    return base


def _view_of(stale: StaleTensor, whole: Layout | None) -> Relation | None:
    """How what was saved relates to the tensor that the report names; None where they are the same."""
    if whole is None:
        return None
    if stale.layout is not None:
        return relation(stale.layout, whole)
    if not stale.shape or stale.shape == whole.shape:
        return None
    return "transpose" if whole.shape[::-1] == stale.shape else "view"


def _array_name(stale: StaleTensor, names: Names) -> str | None:
    """The name of the NumPy array through which the tensor was written to."""
    if stale.saved is None or stale.write is None or stale.write.route != "numpy":
        return None
    memory = stale.saved.history.memory()
    if not isinstance(memory, UntypedStorage):
        return None
    return next(iter(names.arrays_in(memory)), None)
