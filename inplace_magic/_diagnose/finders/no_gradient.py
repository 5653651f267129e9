"""The finding for a backward that has no way to what it should differentiate: the line at which the graph was cut."""

from __future__ import annotations

import linecache
import re
from dataclasses import replace

from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from ..._compat.torch_private import identity_of
from ..._facts import Consumer, Cut, CutContext, Finding, FixContext, Graph, Mutation, TensorFacts
from ..._record.reader import BackwardCall, CutOrigins, CutPlace, OptimizerStep, Passage, merged, moment_of
from ..._source.rebinding import assigns
from ..._util.tensors import is_leaf, parameters_of, shape_of
from ..backward.facts_for_fixes import describe_optimizers, parameter_paths
from ..backward.finding_builder import FindingBuilder
from ..cuts.cut_facts import among, describe_cuts, describe_parameters, leaves_behind, likeliest_first, origins_entering
from ..cuts.cut_graph import CutGraph
from ..cuts.exported_values import exported_origins
from ..errors.failures import Explanation, FailedBackward
from ..names.assignments import assignment_of
from ..names.names import THOROUGH
from ..names.variables import Variables
from ..names.write_facts import frames_of
from ..sites.user_lines import first_line


def find(failure: FailedBackward) -> Explanation:
    if failure.known.detail == "not_required":
        return Explanation([_input_without_gradient(failure)], failure.graph(), fix_context=FixContext())
    if failure.known.detail == "unused":
        finding, graph, context = _unused_input(failure.builder, failure.graph())
    else:
        finding, graph, context = _loss_without_graph(failure.builder)
    finding = replace(finding, message=failure.known.text)
    if not finding.cuts:  # there is nothing to draw
        return Explanation([finding])
    return Explanation([finding], graph, fix_context=FixContext(cut=context))


def _loss_without_graph(builder: FindingBuilder) -> tuple[Finding, Graph, CutContext]:
    """For "element 0 of tensors does not require grad"."""
    loss = next(each for each in builder.live.outputs if isinstance(each, Tensor) and not each.requires_grad)
    recorded = builder.reader.origins_in([loss])
    origins = _likeliest(builder, recorded)
    graph = Graph(nodes=(), roots=(), backward=builder.sources.at(builder.call.moment))
    backward = builder.backward(graph)
    label = backward.loss if len(builder.live.outputs) == 1 else builder.names.best(loss)
    tensor = TensorFacts(label=label, names=tuple(builder.names.paths(loss)), shape=shape_of(loss))

    drawing = CutGraph(graph, builder.names, builder.sources)
    drawing.add_loss(tensor)
    finding = Finding(
        "no_gradient",
        tensor=tensor,
        backward=backward,
        unexplained=describe_parameters(_unexplained(builder, origins), builder.names),
        only_targets=bool(origins) and max([*recorded.values(), *origins.values()]) <= Passage.LIKE_TARGET,
    )
    return _with_cuts(finding, origins, builder, drawing)


def _unused_input(builder: FindingBuilder, graph: Graph) -> tuple[Finding, Graph, CutContext]:
    """For "appears to not have been used in the graph"."""
    finding = Finding("no_gradient", detail="unused", backward=builder.backward(graph))
    drawing = CutGraph(graph, builder.names, builder.sources)
    wanted = next(iter(builder.live.unreached_inputs()), None)
    if wanted is None:
        return _with_cuts(finding, {}, builder, drawing)

    names = builder.names
    tensor = TensorFacts(label=names.best(wanted), names=tuple(names.paths(wanted)), shape=shape_of(wanted))
    made = None if is_leaf(wanted) or wanted.grad_fn is None else moment_of(wanted.grad_fn)
    finding = replace(finding, tensor=tensor, consumer=Consumer(site=builder.sources.at(made)))
    exported = exported_origins(builder.reader, builder.call.moment.stack)
    origins = merged(origins_entering(builder.reader, builder.live), exported)
    between = {cut: passage for cut, passage in origins.items() if _is_behind(wanted, cut)}
    return _with_cuts(finding, likeliest_first(between), builder, drawing, wanted)


def _input_without_gradient(failure: FailedBackward) -> Finding:
    """For "One of the differentiated Tensors does not require grad"."""
    builder, known = failure.builder, failure.known
    finding = Finding(
        "no_gradient", detail=known.detail, message=known.text, backward=builder.backward(failure.graph())
    )
    wanted = builder.live.inputs_without_gradient()
    if not wanted:
        return finding
    tensor, names, sources = wanted[0], builder.names, builder.sources
    facts = TensorFacts(label=names.best(tensor), names=tuple(names.paths(tensor)), shape=shape_of(tensor))
    if isinstance(tensor, Parameter):
        frozen_at = builder.reader.frozen_at(tensor)
        mutation = Mutation(op="requires_grad_", site=sources.of(frozen_at)) if frozen_at else Mutation()
        frozen = describe_parameters([each for each in wanted if isinstance(each, Parameter)], names)
        return replace(finding, detail="frozen", tensor=facts, mutation=mutation, unexplained=frozen)
    if assignment := assignment_of(tensor, names, builder.call.moment.stack):
        facts, mutation = replace(facts, label=assignment.name), Mutation(site=sources.of_syntax(assignment.syntax))
    else:
        mutation = _cut_that_made(tensor, builder)
    detail = known.detail if tensor.is_floating_point() or tensor.is_complex() else "integers"
    return replace(finding, detail=detail, tensor=facts, mutation=mutation)


def _cut_that_made(tensor: Tensor, builder: FindingBuilder) -> Mutation:
    """The line that has cut a tensor's values off a graph, if that line also assigns the tensor's variable."""
    for cut in builder.reader.origins_in([tensor]):
        line = first_line(cut.stack, cut.tick)
        if line and line.statement and any(assigns(line.statement, path) for path in builder.names.paths(tensor)):
            return Mutation(op=cut.op, site=builder.sources.of(cut.stack))
    return Mutation()


def _is_behind(tensor: Tensor, cut: CutPlace) -> bool:
    if is_leaf(tensor):
        return bool(among(leaves_behind(cut), [tensor]))
    made = moment_of(tensor.grad_fn) if tensor.grad_fn else None
    return made is not None and any(each.moment and each.moment.stack is made.stack for each in cut.behind())


def _likeliest(builder: FindingBuilder, recorded: CutOrigins) -> CutOrigins:
    """The cuts that may have kept a loss from its gradient, the likeliest first."""
    exported = exported_origins(builder.reader, builder.call.moment.stack)
    if recorded:  # a count or an index that goes into the loss is then no suspect
        exported = {cut: passage for cut, passage in exported.items() if cut.kind != "no_derivative"}
    origins = merged(recorded, exported)
    if any(cut.kind == "checkpoint" for cut in origins):  # what is frozen around its trainable layers is meant to be
        origins = {cut: passage for cut, passage in origins.items() if cut.kind != "frozen"}

    optimizers = _optimizers_in_use(builder)
    due = _not_just_stepped(optimizers, builder)
    origins = _cutting_off(due, origins) or _cutting_off(optimizers, origins) or origins
    predictions = {cut: passage for cut, passage in origins.items() if passage > Passage.AS_TARGET}
    return likeliest_first(predictions or origins)


def _optimizers_in_use(builder: FindingBuilder) -> list[Optimizer]:
    """Without those that merely lie among the variables, as one from an earlier experiment does."""
    stepped = [event.optimizer() for event in builder.reader.activity() if isinstance(event, OptimizerStep)]
    cut_leaves = [leaf for cut in builder.reader.cut_places() for leaf in leaves_behind(cut)]
    names_to_come = _names_after_backward(builder)

    def is_named(optimizer: Optimizer) -> bool:
        return any(
            path.rpartition(".")[2].partition("[")[0] in names_to_come for path in builder.names.paths(optimizer)
        )

    optimizers = builder.names.optimizers
    due = list(filter(is_named, optimizers)) or [each for each in optimizers if among(cut_leaves, parameters_of(each))]
    return [optimizer for optimizer in optimizers if optimizer in due or optimizer in stepped]


def _names_after_backward(builder: FindingBuilder) -> set[str]:
    """The names in the code that the failure kept from running. Nothing of that code was recorded."""
    names: set[str] = set()
    for call in builder.call.moment.stack.calls:
        code = call.code
        if code.co_name.startswith("<"):  # the top level of a cell or a file
            names.update(re.findall(r"\w+", "".join(linecache.getlines(code.co_filename)[call.line :])))
        else:
            names.update(code.co_names, code.co_varnames, code.co_freevars)
    return names


def _not_just_stepped(optimizers: list[Optimizer], builder: FindingBuilder) -> list[Optimizer]:
    """Where optimizers take turns, the failing loss is for one of these."""
    steps = [event for event in builder.reader.activity() if isinstance(event, OptimizerStep)]
    return [optimizer for optimizer in optimizers if not steps or optimizer is not steps[-1].optimizer()]


def _unexplained(builder: FindingBuilder, origins: CutOrigins) -> list[Tensor]:
    """The parameters that the loss may be meant to train, and that none of these cuts has behind it."""
    optimizers = _optimizers_in_use(builder)
    due = _not_just_stepped(optimizers, builder) or optimizers
    learning = [parameter for optimizer in due for parameter in parameters_of(optimizer) if parameter.requires_grad]
    explained = {identity_of(each) for cut in origins for each in among(leaves_behind(cut), learning)}
    return [parameter for parameter in learning if identity_of(parameter) not in explained]


def _cutting_off(optimizers: list[Optimizer], origins: CutOrigins) -> CutOrigins:
    """The cuts that have parameters of these optimizers behind them."""
    parameters = [parameter for optimizer in optimizers for parameter in parameters_of(optimizer)]
    return {cut: passage for cut, passage in origins.items() if among(leaves_behind(cut), parameters)}


def _with_cuts(
    finding: Finding, origins: CutOrigins, builder: FindingBuilder, drawing: CutGraph, wanted: Tensor | None = None
) -> tuple[Finding, Graph, CutContext]:
    """The finding with its cuts, and the graph that shows them."""
    cuts: list[Cut] = []
    for place, described in describe_cuts(origins, builder.names, builder.sources).items():
        cut = replace(described, is_update=_is_update(builder, place))
        cuts.append(replace(cut, node=drawing.add_cut(place, cut, enters=_entry(builder, place))))
    if not cuts:
        return finding, drawing.graph(), CutContext()

    first = next(iter(origins))
    mutation = Mutation(op=first.op, site=cuts[0].site)
    finding = replace(finding, cuts=tuple(cuts), mutation=mutation, path=drawing.path_through(cuts[0], wanted))
    return finding, drawing.graph(), _context(builder, first, origins, wanted)


def _entry(builder: FindingBuilder, cut: CutPlace) -> int:
    """The node of the failing graph that takes a cut's values; the loss where none is known."""
    for number, moment in enumerate(builder.live.moments):
        if moment and builder.live.inputs[number] and cut in builder.reader.origins_entering().get(moment.stack, ()):
            return number
    return 0


def _is_update(builder: FindingBuilder, cut: CutPlace) -> bool:
    """Whether it is a step that was written by hand, as `w = w - lr * w.grad` under `no_grad` is."""
    leaves = leaves_behind(cut)
    if cut.kind not in ("detach", "grad_off") or not leaves or any(leaf.is_parameter for leaf in leaves):
        return False
    return any(isinstance(event, BackwardCall) and event.moment.tick < cut.tick for event in builder.reader.activity())


def _context(builder: FindingBuilder, cut: CutPlace, origins: CutOrigins, wanted: Tensor | None) -> CutContext:
    earlier = [event for event in builder.reader.activity() if event is not builder.call]
    since = [event for event in earlier if event.moment.tick > cut.tick]
    if cut.kind == "gradient":  # other gradients may have been taken alongside it
        since = [event for event in since if not isinstance(event, BackwardCall)]
    optimizers = _optimizers_in_use(builder)
    leaves = [leaf for each in origins for leaf in leaves_behind(each)]
    variables = Variables(frames_of(builder.call.moment.stack), THOROUGH)
    # With gradients off, each later op under the same switch blocks the way too.
    is_blocked_by_itself = cut.kind in ("grad_off", "inference") and origins[cut] is Passage.BLOCKED
    return CutContext(
        parameter_paths=parameter_paths(builder.names),
        optimizers=describe_optimizers(optimizers, builder.live, variables),
        is_only_cut=all(_has_same_cause(other, cut) for other in origins),
        leads_to_loss=origins[cut] in (Passage.DIRECT, Passage.ADDED) or is_blocked_by_itself,
        is_trained=wanted is not None or not optimizers or bool(_cutting_off(optimizers, {cut: origins[cut]})),
        is_in_first_pass=not since,
        has_other_uses=cut.went_to_numpy or (cut.entered_graph and not builder.live.nodes),
        has_other_callers=cut.kind == "detach" and _has_other_callers(builder, cut),
        can_stack=cut.can_stack,
        behind=tuple(filter(None, map(builder.names.best, among(leaves, builder.names.tensors())))),
    )


def _has_same_cause(other: CutPlace, cut: CutPlace) -> bool:
    """Whether they are one line, or one switch has turned the gradients of both off."""
    return other.stack is cut.stack or (cut.switch is not None and other.switch is cut.switch)


def _has_other_callers(builder: FindingBuilder, cut: CutPlace) -> bool:
    """Whether the same expression has cut a graph for another caller too."""
    stacks = {place.stack for place in builder.reader.cut_places()} - {cut.stack}
    return any(stack.calls[:1] == cut.stack.calls[:1] for stack in stacks)
