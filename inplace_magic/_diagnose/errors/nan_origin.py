"""Fills in a finding for a NaN that the forward pass held, or that came of an infinity there."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torch import Tensor
from torch.nn import Parameter

from ..._facts import Consumer, Finding, Mutation, Site, TensorFacts
from ..._record.reader import NonFiniteOrigin, Reader
from ..._util.tensors import parameters_of, shape_of, tensors_in
from ..._util.tracebacks import entries_of
from ..graph.torch_messages import text_of
from ..names.names import Names
from ..names.source_names import assigned_name
from ..sites.scopes import locals_of
from ..sites.sites import Sources
from .failures import EarlierInfinities

# What binary cross entropy, `multinomial` and the distributions say when they are given NaN.
_REFUSALS = ("should be between 0 and 1", "probability tensor contains", "but found invalid values")


@dataclass(frozen=True)
class NanOrigins:
    """It holds the user's objects, so it must not outlive the diagnosis."""

    reader: Reader
    sources: Sources
    names: Names
    earlier: EarlierInfinities

    def explain(self, finding: Finding, origin: NonFiniteOrigin) -> Finding:
        """The finding, with the blame on the op or the tensor at which the value began."""
        cause = origin.cause
        values = replace(cause.values, steps=self.reader.step_count)
        if cause is not origin:
            finding = replace(finding, noticed=self.sources.at(origin.moment))
        elif origin.infinity:
            values = replace(values, is_masked=True, mask=self.line_of_mask(origin.infinity))
        stack = cause.moment.stack
        site, module = self.sources.at(cause.moment), self.names.of_module(stack)
        mutation = Mutation(op=cause.op, module=module, module_type=stack.module_type, site=site)
        finding = replace(finding, mutation=mutation, non_finite=values)
        if cause.brought_by is None:
            return replace(finding, detail="forward", tensor=TensorFacts(label=assigned_name(stack)))
        memory = cause.brought_by()
        holders = self.names.sharing(id(memory)) if memory is not None else []
        return self._from_input(finding, max(holders, key=Tensor.numel, default=None))

    def line_of_mask(self, mask: NonFiniteOrigin) -> Site | None:
        return None if mask.brought_by else self.sources.at(mask.moment)

    def _from_input(self, finding: Finding, tensor: Tensor | None) -> Finding:
        """For a tensor that held the value before any op was seen to make it."""
        if tensor is None:
            return replace(finding, detail="input")
        names = self.names
        facts = TensorFacts(label=names.best(tensor), names=tuple(names.paths(tensor)), shape=shape_of(tensor))
        is_stepped = any(tensor is each for optimizer in names.optimizers for each in parameters_of(optimizer))
        if not (isinstance(tensor, Parameter) or is_stepped):
            return replace(finding, detail="input", tensor=facts)
        infinite_at = self.sources.at(self.earlier.gradient)
        finding = replace(finding, detail="parameter", tensor=facts, infinite_at=infinite_at)
        if infinite_at is None:
            return finding
        return replace(finding, noticed=finding.mutation.site, mutation=Mutation(site=infinite_at))


def refused_nan(error: BaseException, reader: Reader, sources: Sources, earlier: EarlierInfinities) -> Finding | None:
    """The finding for an op that has raised because it was given NaN, before any backward could."""
    text = text_of(error)
    if not any(refusal in text for refusal in _REFUSALS) or error.__traceback__ is None:
        return None
    frames = [entry.tb_frame for entry in reversed(entries_of(error))]
    op = reader.failed_op(error)
    given = op.tensors() if op else tensors_in(locals_of(frames[0]).values())
    origin = next(filter(None, map(reader.nan_in, given)), None)
    if origin is None:
        return None
    finding = Finding("nan_backward", message=text, consumer=Consumer(site=sources.of(reader.stack_of(error))))
    return NanOrigins(reader, sources, Names.in_frames(frames), earlier).explain(finding, earlier.behind(origin))
