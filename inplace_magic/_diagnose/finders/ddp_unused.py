"""Explains why DistributedDataParallel is still waiting for some gradients when its next forward pass starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from torch.jit import ScriptModule
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from ..._compat.torch_parallel import DDP_FORWARD, parameters_when_built, reduced_parameters
from ..._compat.torch_private import FUNCTION_APPLY, identity_of, is_compiled_module
from ..._facts import Backward, Cut, Finding, Mutation, Parameters, TensorFacts, TrainingRow, layers_of
from ..._record.reader import BackwardCall, CutPlace, Passage
from ..._util.tracebacks import frames_around
from ..cuts.cut_facts import among, describe_cuts, describe_parameters, leaves_behind
from ..errors.failures import Explanation, FailedForward
from ..errors.parameter_uses import ParameterRun, backward_calls, runs_of, start_of_step
from ..errors.sketches import sketch
from ..names.names import Names
from ..names.source_names import loss_name
from ..sites.scopes import locals_of

_MOST_REASONS = 3


def find(failure: FailedForward) -> Explanation:
    noticed = failure.sources.of(failure.reader.stack_of(failure.error))
    finding = Finding("ddp_unused", message=failure.known.text, noticed=noticed)
    frames = frames_around(failure.error)
    wrapper = next((locals_of(frame).get("self") for frame in frames if frame.f_code is DDP_FORWARD), None)
    if not isinstance(wrapper, DistributedDataParallel):
        return Explanation([finding])
    names = Names.in_frames(frames)
    return _LastStep(failure, wrapper, names).explain(replace(finding, wrapper=names.best(wrapper)))


class _LastStep:
    """The forward pass and the backward that left a wrapper waiting."""

    def __init__(self, failure: FailedForward, wrapper: DistributedDataParallel, names: Names) -> None:
        self._reader, self._sources, self._wrapper, self._names = failure.reader, failure.sources, wrapper, names
        indices = set(map(int, (failure.known.match["indices"] or "").split()))
        self._reduced = reduced_parameters(wrapper)
        self._unused = [each for index, each in enumerate(self._reduced) if index in indices]
        used = [each for index, each in enumerate(self._reduced) if index not in indices]
        self._runs_of_used = [runs for each in used if (runs := runs_of(each, self._reader))]
        # None where no op was seen to take a parameter, as in compiled code.
        self._first_op = min((runs[-1].tick for each in used if (runs := self._runs_in_forward(each))), default=None)
        self._start = None if self._first_op is None else start_of_step(self._first_op, self._reader)
        self._compiled = _compiled_parameters(wrapper)
        self._cuts = [(cut, leaves_behind(cut)) for cut in self._reader.cut_places() if _is_lasting(cut)]
        self._cuts.sort(key=lambda pair: (not pair[0].entered_graph, len(pair[1])))

    def explain(self, finding: Finding) -> Explanation:
        present = list(Module.parameters(self._wrapper))
        if _without(self._unused, present):  # the model no longer has them, so only their successors have names
            successors = _without(present, parameters_when_built(self._wrapper))
            return Explanation([replace(self._naming(successors, finding), detail="replaced")])
        finding = self._naming(self._unused, finding)
        calls = [call for call in backward_calls(self._reader) if call.moment.tick > (self._start or 0)]
        if not calls:
            return Explanation([replace(finding, detail="before_check")])
        last = calls[-1]
        backward = Backward(site=self._sources.at(last.moment), loss=loss_name(last.moment.stack))
        cuts, unexplained = self._reasons(last)
        if last.has_inputs and any(cut.kind == "not_in_loss" for cut in cuts):  # the loss may well use those layers
            return Explanation([replace(finding, backward=backward, detail="has_inputs")])
        finding = replace(finding, backward=backward, unexplained=self._describe(unexplained), detail=self._detail())
        if not cuts:
            return Explanation([finding])
        graph = sketch(backward.loss, backward.site, [(cut.site, cut.behind.names) for cut in cuts])
        mutation = Mutation(op=cuts[0].op, site=None if cuts[0].kind == "never_ran" else cuts[0].site)
        return Explanation([replace(finding, cuts=cuts, mutation=mutation, path=(0, 1))], graph)

    def _naming(self, parameters: Sequence[Tensor], finding: Finding) -> Finding:
        described = self._describe(parameters)
        label = next(iter(described.layers), None)
        return replace(finding, tensor=TensorFacts(label=label, names=described.names), unexplained=described)

    def _runs_in_forward(self, parameter: Tensor) -> list[ParameterRun]:
        """A run outside the wrapper, as for validation, is no part of a step."""
        return [run for run in runs_of(parameter, self._reader) if run.is_in_wrapper]

    def _detail(self) -> str | None:
        """Why `find_unused_parameters=True` would not help, if it would not."""
        if self._wrapper.static_graph:
            return "static_graph"
        if self._wrapper.find_unused_parameters:
            return "searches_already"
        if any(all(run.is_checkpoint for run in runs) for runs in self._runs_of_used):
            return "has_checkpoints"
        if any(not any(run.is_in_wrapper for run in runs) for runs in self._runs_of_used):
            return "has_outside_use"
        return None

    def _reasons(self, backward: BackwardCall) -> tuple[tuple[Cut, ...], list[Tensor]]:
        """The first few reasons, each with its parameters; and the parameters that none of them covers."""
        groups: dict[object, tuple[Cut, list[Tensor]]] = {}
        unexplained = []
        for parameter in self._unused:
            cut = self._reason(parameter, backward)
            key = cut and (cut.kind, cut.site and (cut.site.where, cut.site.line))
            if cut is None or (key not in groups and len(groups) == _MOST_REASONS):
                unexplained.append(parameter)
            else:
                groups.setdefault(key, (cut, []))[1].append(parameter)
        described = [(cut, self._describe(members)) for cut, members in groups.values()]
        cuts = (replace(cut, behind=behind, node=node) for node, (cut, behind) in enumerate(described, 1))
        return tuple(cuts), unexplained

    def _reason(self, parameter: Tensor, backward: BackwardCall) -> Cut | None:
        runs = self._runs_in_forward(parameter)
        was_frozen = self._reader.was_frozen_between(parameter, self._first_op or 0, backward.moment.tick)
        if was_frozen or not parameter.requires_grad:
            frozen_at = self._reader.frozen_at(parameter)
            return Cut("frozen", "requires_grad", site=self._sources.of(frozen_at) if frozen_at else None)
        has_run_in_step = bool(runs) and runs[-1].tick > (self._start or 0)
        if (has_run_in_step or not runs) and (place := self._cut_before(parameter, has_run_in_step)):
            return describe_cuts({place: Passage.DIRECT}, self._names, self._sources)[place]
        if self._start is None or identity_of(parameter) in self._compiled:
            return None
        if not runs:
            return Cut("never_ran", "forward")
        return Cut("not_in_loss" if has_run_in_step else "skipped", "forward", site=self._sources.of(runs[-1].stack))

    def _cut_before(self, parameter: Tensor, has_made_node: bool) -> CutPlace | None:
        """The cut between a parameter and the loss. One whose values go nowhere may be only for logging."""
        for cut, leaves in self._cuts:
            is_only_use = not has_made_node and cut.stack.runs(DDP_FORWARD)
            if (cut.entered_graph or is_only_use) and among(leaves, [parameter]):
                return cut
        return None

    def _describe(self, parameters: Sequence[Tensor]) -> Parameters:
        names = [name for each in parameters if (name := self._names.best(each))]
        every_name = tuple(name for each in Module.parameters(self._wrapper) if (name := self._names.best(each)))
        layers = layers_of(names, [TrainingRow(every_name)])
        return replace(describe_parameters(parameters, self._names), layers=tuple(layers))


def _is_lasting(cut: CutPlace) -> bool:
    """False for a frozen layer, which lets gradients pass, and inside a custom Function, which has its own backward."""
    return cut.kind == "checkpoint" or not (cut.kind == "frozen" or cut.stack.runs(FUNCTION_APPLY))


def _without(parameters: Sequence[Tensor], others: Sequence[Tensor]) -> list[Tensor]:
    left_out = set(map(identity_of, others))
    return [parameter for parameter in parameters if identity_of(parameter) not in left_out]


def _compiled_parameters(wrapper: Module) -> set[int]:
    """The identities of the parameters whose runs are not known, since compiled code shows no ops."""
    return {
        identity_of(parameter)
        for module in Module.modules(wrapper)
        if isinstance(module, ScriptModule) or is_compiled_module(module)
        for parameter in Module.parameters(module)
    }
