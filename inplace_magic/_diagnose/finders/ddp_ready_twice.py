"""Explains why DistributedDataParallel has heard twice in one step that a parameter's gradient is ready."""

from __future__ import annotations

import gc
from dataclasses import replace

from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from ..._compat.torch_checkpoints import is_checkpoint_code
from ..._compat.torch_parallel import is_built, is_mid_step, reduced_parameters
from ..._compat.torch_private import identity_of
from ..._facts import Arrival, Backward, Finding, Mutation, TensorFacts
from ..._record.reader import BackwardCall, Moment, Reader
from ..._util.tensors import shape_of
from ..backward.finding_builder import FindingBuilder
from ..errors.failures import Explanation, FailedBackward
from ..errors.parameter_uses import ParameterRun, backward_calls, runs_of, start_of_step
from ..errors.sketches import sketch
from ..names.names import Names
from ..names.source_names import loss_name


def find(failure: FailedBackward) -> Explanation:
    builder = failure.builder
    # The error may come out of the backward that a checkpoint runs within the program's own.
    call = next(reversed(backward_calls(builder.reader)), builder.call)
    backward = Backward(site=builder.sources.at(call.moment), loss=loss_name(call.moment.stack))
    finding = Finding("ddp_ready_twice", message=failure.known.text, backward=backward)
    found = _waiting_for(failure.known.match["index"], builder)
    if len({id(parameter) for _, parameter in found}) != 1:
        return Explanation([finding])

    wrapper, parameter = found[0]
    names = builder.names
    tensor = TensorFacts(label=names.best(parameter), names=tuple(names.paths(parameter)), shape=shape_of(parameter))
    detail, arrivals = _arrivals(parameter, wrapper, builder)
    if _has_old_wrapper(parameter, names, is_explained=detail is not None):
        detail, arrivals = "old_wrapper", []
    finding = replace(finding, tensor=tensor, detail=detail, wrapper=names.best(wrapper))
    if not arrivals:
        return Explanation([finding])
    arrivals = [replace(arrival, node=node) for node, arrival in enumerate(arrivals, 1)]
    graph = sketch(backward.loss, backward.site, [(each.site, [tensor.label or "a parameter"]) for each in arrivals])
    blamed = next((each for each in reversed(arrivals) if each.kind == "checkpoint"), arrivals[0])
    mutation = Mutation(op=blamed.kind, site=blamed.site)
    return Explanation([replace(finding, arrivals=tuple(arrivals), mutation=mutation, path=(0,))], graph)


def _wrappers() -> list[DistributedDataParallel]:
    """All that exist. One that no variable leads to still hears of its parameters' gradients."""
    return [each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel) and is_built(each)]


def _waiting_for(index: str | None, builder: FindingBuilder) -> list[tuple[DistributedDataParallel, Tensor]]:
    """The wrappers that may have raised the error, each with its parameter at that index. Backward just reached it."""
    if index is None:
        return []
    leaves = set(map(id, builder.live.leaves.values()))
    found = []
    for wrapper in filter(is_mid_step, _wrappers()):
        at_index = reduced_parameters(wrapper)[int(index) : int(index) + 1]
        found += [(wrapper, parameter) for parameter in at_index if id(parameter) in leaves]
    return found


def _has_old_wrapper(parameter: Tensor, names: Names, is_explained: bool) -> bool:
    """Whether the model was wrapped again while an earlier wrapper was in the middle of a step."""
    holders = [each for each in _wrappers() if any(own is parameter for own in Module.parameters(each))]
    waiting = list(filter(is_mid_step, holders))
    if len(holders) == 1:
        return False
    is_in_use = len(waiting) == 1 and bool(names.paths(waiting[0]))
    return not (is_in_use and is_explained)


def _functions_with_own_backward(parameter: Tensor, reader: Reader) -> list[Moment]:
    """The calls of home-made checkpoints that ran a parameter, and that this backward has been through."""
    started = start_of_step(reader.now(), reader)
    inner = [each for each in reader.activity() if isinstance(each, BackwardCall) and each.moment.tick > started]
    calls = dict.fromkeys(each.recomputes for each in reversed(inner) if each.recomputes)
    using = [call for call in calls if identity_of(parameter) in (call.parameters or ())]
    return [call for call in using if not any(is_checkpoint_code(each.code) for each in call.stack.calls)]


def _arrivals(
    parameter: Tensor, wrapper: DistributedDataParallel, builder: FindingBuilder
) -> tuple[str | None, list[Arrival]]:
    """The variety of the mistake, and the lines through which the wrapper heard of the gradient."""
    reader, sources = builder.reader, builder.sources
    if functions := _functions_with_own_backward(parameter, reader):
        return "own_backward", [Arrival("function", sources.of(call.stack)) for call in functions[-2:]]
    runs = runs_of(parameter, reader)
    if not runs:
        return None, []
    start = start_of_step(runs[-1].tick, reader)
    checkpoints = [run for run in runs if run.tick > start and run.is_checkpoint]
    uses = [run for run in runs if run.tick > start and not run.is_checkpoint]
    calls = [call for call in backward_calls(reader) if call.moment.tick > runs[-1].tick]

    def described(*chosen: ParameterRun) -> list[Arrival]:
        return [Arrival("checkpoint" if run.is_checkpoint else "use", sources.of(run.stack)) for run in sorted(chosen)]

    searches = wrapper.find_unused_parameters and not wrapper.static_graph
    if len(calls) > 1 and not searches:
        return "two_backwards", [Arrival("backward", sources.at(call.moment)) for call in calls[-2:]]
    if len(checkpoints) > 1:
        return "two_checkpoints", described(*checkpoints[-2:])
    if checkpoints and uses:
        return "checkpoint_and_use", described(checkpoints[-1], uses[-1])
    if not searches or len(calls) > 1:
        return None, []
    if checkpoints:
        return "hidden_by_checkpoint", described(checkpoints[-1])
    if outside := [run for run in uses if not run.is_in_wrapper]:
        return "outside_forward", described(outside[0])
    return "not_returned", described(uses[0])
