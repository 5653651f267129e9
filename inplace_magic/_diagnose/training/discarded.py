"""The note for a backward whose gradients are cleared unused in most of its calls."""

from __future__ import annotations

from ..._compat import torch_nodes
from ..._facts import Note
from ..._record.reader import Reader
from ..sites.sites import Sources
from .histories import Loss, OptimizerHistory, ParameterHistory
from .layers import describe_layers
from .losses import name_of_loss
from .record import TrainingRecord

_FEWEST = 2  # discarded calls; one is a dry run


def discarded_notes(record: TrainingRecord, reader: Reader, sources: Sources) -> list[Note]:
    notes = []
    for loss in record.losses:
        if not _is_mostly_discarded(loss) or _may_be_inspection(loss, reader):
            continue
        meant_to_learn = [history for history in loss.graph.leaves.values() if history.has_had_gradient]
        optimizers = [history.optimizer for history in meant_to_learn if history.optimizer]
        if not optimizers:
            continue
        optimizer = _likeliest(optimizers, loss, meant_to_learn)
        if _is_warm_up(loss, optimizer):
            continue
        backward = sources.of(loss.stack)
        note = Note(
            kind="discarded_gradient",
            site=backward,
            parameters=describe_layers([each for each in meant_to_learn if each.optimizer is optimizer], record),
            optimizer=optimizer.label,
            step=sources.of(optimizer.first_step.moment.stack) if optimizer.first_step else None,
            backward=backward,
            loss=name_of_loss(loss),
            cleared=sources.of(loss.discarded_at) if loss.discarded_at else None,
            calls=loss.discarded + loss.used,
            discarded=loss.discarded,
        )
        notes.append(note)
    return notes


def _is_mostly_discarded(loss: Loss) -> bool:
    return loss.discarded >= _FEWEST and loss.discarded > loss.used


def _may_be_inspection(loss: Loss, reader: Reader) -> bool:
    """Whether the model is only being looked into, as for a saliency map, or hooks may collect the gradients."""
    has_layer_hooks = any(name == torch_nodes.MODULE_HOOK for name, _ in loss.graph.outlines)
    return loss.is_in_eval_mode or has_layer_hooks or loss.graph.has_leaf_hooks or reader.has_tensor_hooks


def _is_warm_up(loss: Loss, optimizer: OptimizerHistory) -> bool:
    """Whether all the calls that were in vain came before the training, as when a program times itself."""
    first = optimizer.first_step
    return first is not None and optimizer.steps >= _FEWEST and loss.last_discarded < first.moment.tick


def _likeliest(optimizers: list[OptimizerHistory], loss: Loss, histories: list[ParameterHistory]) -> OptimizerHistory:
    """The optimizer that has used this loss in its other calls; failing that, the one with the fewest steps."""
    using = [history.optimizer for history in histories if history.optimizer and loss in history.losses]
    return min(using or optimizers, key=lambda optimizer: optimizer.steps)
