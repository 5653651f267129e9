"""The one record of which losses reach which parameters, and of what becomes of each gradient.

A gradient's identity and version, read before and after a backward, tell whether that backward added to it. So only
the first graph of each loss is walked. All counts are by place, so a long loop takes no more room than a short one.
"""

from __future__ import annotations

import os

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ..._compat.torch_private import GRADIENT_SCALE
from ..._record.reader import CallStack, OptimizerStep, Reader, Write
from ..._util.tensors import parameters_of, version_or_none
from .histories import Gradients, Loss, OptimizerHistory, ParameterHistory
from .idle_steps import discount_skipped_steps, note_overflow, without_learning_rate
from .norms import is_due, is_sampled, read_norms, sample_norms
from .parameters import Tracked, TrackedParameters, gradient_mark, is_readable

_MOST_OPTIMIZERS = 4  # that one parameter lists; a loop may make a new one in each pass
_OPTIMIZERS = os.path.dirname(torch.optim.__file__)


class TrainingRecord:
    """Follows every gradient of one check, from its backward to the step that uses it or the call that clears it."""

    def __init__(self, reader: Reader) -> None:
        self.parameters = TrackedParameters(reader.now)
        self.losses: list[Loss] = []  # in the order of their first calls
        self.models_built = 0  # how often an optimizer has come with parameters that are new to the check
        self.has_learned = False  # whether any step has used a gradient of this check's
        self._reader = reader
        self._backwards = 0
        self._used = 0  # how many parameters ops had taken by the last backward
        self._unheld = 0  # how many parameters have had a gradient while no optimizer held them
        self._running: Gradients | None = None
        self._latest: Gradients | None = None
        self._last_accessed: ParameterHistory | None = None
        self._closures = 0  # how many steps are under way that may call backward by themselves

    @property
    def progress(self) -> tuple[int, int]:
        """Changes whenever there may be a new reason for a note."""
        return len(self.losses), self._unheld

    def backward_starts(self, loss: Loss, tick: int) -> None:
        """For a backward that is not part of another."""
        self._backwards += 1
        used = self._reader.used_parameters()
        if len(used) > self._used:  # a layer may join in, or be unfrozen, after the first graph
            self._used = len(used)
            self.parameters.reach(filter(None, map(self.parameters.find, list(used))))
        for history in loss.out_of_reach:
            self._settle(history, None)
        for history, parameter in self.parameters.within_reach() if self.parameters.have_gradients() else ():
            if history.unused_since:
                self._settle(history, parameter)
            history.gradient_mark = gradient_mark(parameter)
            if history.gradient_mark is None and history.gradients:
                history.clear(None, leaves_zeros=False)
        if self._backwards == 2 or (self._backwards > 2 and is_sampled(self._backwards)):
            self._look_for_changes()  # a model may be gone by the end of the check
        self._running = Gradients(loss, tick)

    def backward_ended(self) -> None:
        gradients, self._running = self._running, None
        if gradients is None:
            return
        self._add_where_changed(gradients, self.parameters.within_reach())
        for history in gradients.loss.out_of_reach:
            _add(gradients, history)
        if gradients.holders:
            self._latest = gradients
        if self._closures:  # as LBFGS does, the optimizer may read the gradients of each call
            gradients.use()

    def clearing(self, owner: Optimizer | Module | Tensor, stack: CallStack, leaves_zeros: bool) -> None:
        if isinstance(owner, Optimizer):
            self._history_of(owner).has_cleared = True
            cleared = parameters_of(owner)
        else:
            cleared = list(Module.parameters(owner)) if isinstance(owner, Module) else [owner]
        for history, parameter in self.parameters.with_histories(cleared):
            if history.unused_since:
                self._settle(history, parameter)
            history.clear(stack, leaves_zeros)

    def gradient_accessed(self, tensor: Tensor) -> None:
        """The program may do anything with a gradient that it has read, so that counts as a use."""
        history = self._last_accessed = self.parameters.of(tensor) if is_readable(tensor) else None
        if history is None or not history.gradients:  # such as an input that is new in each pass
            for gradients in filter(None, (self._running, self._latest)):
                gradients.use()
        if history is None:
            return
        for gradients in history.gradients.values():
            gradients.use()
        is_first_access = history.unused_since and not history.was_accessed
        if is_first_access and history.optimizer is None and is_sampled(self._backwards):
            sample_norms([(history, tensor)])
        history.was_accessed = history.was_ever_accessed = True
        history.is_zeroed = False
        if self._running is None:
            history.gradient_mark = gradient_mark(tensor)  # no backward has made what the program assigns

    def zeroing_last_read(self, stack: CallStack) -> None:
        if history := self._last_accessed:
            self._settle(history, None)
            history.clear(stack, leaves_zeros=True)

    def step_starts(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        if step.has_closure:
            self._closures += 1
            self._history_of(optimizer)
        else:
            self._use_gradients(step, optimizer, scale=vars(optimizer).get(GRADIENT_SCALE))

    def step_ended(self, step: OptimizerStep, optimizer: Optimizer) -> None:
        """A closure gives the gradients only during the step."""
        if step.has_closure:
            self._closures = 0  # a step that raised has never ended
            self._use_gradients(step, optimizer, scale=None)

    def look_for_change(self, history: ParameterHistory) -> None:
        """Count it if other code than a step has written to a parameter since the last look, during training."""
        if self.losses and not history.last_step:
            history.changes += self._last_write(history, max(history.looked_at, self.losses[0].tick)) is not None
            history.looked_at = self._reader.now()

    def close(self) -> None:
        """Count in what has happened since the last backward, and read the norms."""
        histories = self.parameters.all()
        if any(history.unused_since for history in histories):
            for history, parameter in self.parameters.within_reach():
                self._settle(history, parameter)
        for loss in self.losses:
            for history in loss.out_of_reach:
                self._settle(history, None)
        self._look_for_changes()
        read_norms(histories)
        discount_skipped_steps(histories)

    def _history_of(self, optimizer: Optimizer) -> OptimizerHistory:
        if self.losses and not self.parameters.knows(optimizer):
            self.models_built += not self.parameters.knows_all(parameters_of(optimizer))
        return self.parameters.of_optimizer(optimizer)

    def _add_where_changed(self, gradients: Gradients, parameters: Tracked) -> None:
        for history, parameter in parameters:
            mark = gradient_mark(parameter)
            if mark != history.gradient_mark and mark is not None:
                history.gradient_mark = mark
                history.version = version_or_none(parameter)
                self._unheld += not (history.has_had_gradient or history.optimizer)
                _add(gradients, history)

    def _use_gradients(self, step: OptimizerStep, optimizer: Optimizer, scale: Tensor | None) -> None:
        before_meeting = self._reader.now()
        stepping = self._history_of(optimizer)
        parameters = self.parameters.with_histories(parameters_of(optimizer))
        if self._running:  # a hook steps as soon as a gradient is there
            self._add_where_changed(self._running, parameters)
        stepping.first_step = stepping.first_step or step
        stepping.steps += 1
        note_overflow(stepping, optimizer)
        at_rest = without_learning_rate(optimizer)

        began = _outermost(step).moment.tick  # an optimizer that wraps another steps the same parameters
        has_unwalked_graphs = self._backwards > len(self.losses)
        to_sample: Tracked = []
        for history, parameter in parameters:
            history.requires_grad = parameter.requires_grad
            if not history.last_step:
                history.optimizer = stepping
            if history.last_step != began and parameter.grad is not None:
                if not history.last_step:
                    history.updates = 0  # what was taken for an update by hand was a part of this step
                history.last_step = began
                if not history.is_zeroed:
                    is_untraced = has_unwalked_graphs and history.looked_at > before_meeting  # new to the check
                    _step(history, parameter, stepping, is_untraced)
                    history.has_had_learning_rate |= history.leaf.identity not in at_rest
                    if is_due(history):
                        to_sample.append((history, parameter))
            stepping.has_learned |= history.has_learned
        self.has_learned |= stepping.has_learned
        sample_norms(to_sample, scale)

    def _settle(self, history: ParameterHistory, parameter: Tensor | None) -> None:
        """Count an update that no step has shown: one written by hand, or one inside compiled code."""
        if history.last_step or not history.unused_since:
            return
        write = self._last_write(history, history.unused_since)
        if write is None:
            is_update = parameter is not None and version_or_none(parameter) != history.version
        else:  # clipping a weight, or keeping a moving average, needs no gradient
            is_update = history.was_accessed or _is_in_optimizer(write.moment.stack)
        if is_update:
            history.changes += 1
            history.update(optimizer=None)

    def _look_for_changes(self) -> None:
        for history in self.parameters.all():
            self.look_for_change(history)

    def _last_write(self, history: ParameterHistory, after: int) -> Write | None:
        memory = history.memory()
        return None if memory is None else self._reader.last_write(memory, history.leaf.identity, after)


def _add(gradients: Gradients, history: ParameterHistory) -> None:
    gradients.holders += 1
    history.gradients[gradients.loss] = gradients
    history.unused_since = gradients.tick
    history.has_had_gradient = True
    history.was_accessed = False
    history.is_zeroed = False


def _step(history: ParameterHistory, parameter: Tensor, optimizer: OptimizerHistory, is_untraced: bool) -> None:
    """Count a step. A gradient that nothing has touched since before the check is no sign of learning."""
    history.update(optimizer)
    if optimizer not in history.stepped_by and len(history.stepped_by) < _MOST_OPTIMIZERS:
        history.stepped_by.append(optimizer)
    if not history.has_learned:
        is_touched = history.was_accessed or gradient_mark(parameter) != history.gradient_mark
        history.has_learned = bool(history.gradients) or is_touched or is_untraced


def _outermost(step: OptimizerStep) -> OptimizerStep:
    while step.outer is not None:
        step = step.outer
    return step


def _is_in_optimizer(stack: CallStack) -> bool:
    return any(call.code.co_filename.startswith(_OPTIMIZERS) for call in stack.calls)
