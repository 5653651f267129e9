"""What to do about an overwritten save, and which of the usual answers would do harm."""

from __future__ import annotations

from collections.abc import Iterator

from ..._facts import Carrier, Finding, Site
from .phrases import listing, named, near

WATCH_IT = (
    "The cell ran unchecked, so only the line that failed was observed. For the other lines and a fix, run it again "
    "with `%%autograd_check` as its first line. Create any state that it carries along again first."
)
_MOST_SUSPECTS = 8
LEFT_BY_FAILURE = "A run that failed left it behind, so even corrected code fails on it."


def is_left_over(finding: Finding) -> bool:
    """Whether a variable has brought a spoiled graph into the check."""
    carrier = finding.carrier
    return bool(carrier and carrier.left_over) and not finding.unwatched


def is_update(finding: Finding) -> bool:
    """Whether a parameter was written to outside any layer's forward, by an optimizer of torch's or by other code."""
    mutation = finding.mutation
    if finding.kind != "stale_parameter" or mutation.is_buffer_broadcast or mutation.route == "numpy":
        return False
    if mutation.is_max_norm:
        return False
    return mutation.optimizer is not None or mutation.module_type is None


def holds_old_graph(finding: Finding) -> str:
    name = finding.carrier.name if finding.carrier else None
    return f"{named(name, 'a tensor')} still holds a graph from before this check"


def origin(carrier: Carrier, reader_at: Site | None) -> str:
    """The clause after a carrier's name that says where it comes from, if that was observed."""
    if carrier.made is None:
        return ""
    computed = "which holds a result computed" if carrier.is_named_elsewhere else "computed"
    return f", {computed} on {near(carrier.made, reader_at)}"


def create_again(finding: Finding) -> str:
    sentence = f"{holds_old_graph(finding)}; create it again."
    return sentence[0].upper() + sentence[1:]


def for_unobserved(finding: Finding, in_notebook: bool) -> Iterator[str]:
    if any(site and site.opaque for site in (finding.consumer.site, finding.mutation.site)):
        yield "For the exact line inside compiled code, run once without `torch.compile` or `torch.jit`."
    if finding.mutation.suspects:
        layers = listing([f"`{layer}`" for layer in finding.mutation.suspects], most=_MOST_SUSPECTS)
        yield f"A layer with `inplace=True` could be the cause: {layers}."
    if finding.unwatched:
        yield WATCH_IT
    elif is_left_over(finding) and finding.consumer.site:
        yield f"{create_again(finding)} {LEFT_BY_FAILURE}"
    elif is_left_over(finding):
        earlier = (
            "If an earlier cell is meant to compute it, run `%autograd_check on`, then that cell and this one again"
            if in_notebook
            else "If the error comes back, compute it inside the checked block"
        )
        yield f"{create_again(finding)} {earlier}."
    elif finding.consumer.site is None:
        how = (
            "Run `%autograd_check on`, then run the earlier cell and this one again"
            if in_notebook
            else "Move the forward pass inside the checked block"
        )
        yield f"The forward pass ran before the check began, so its line is unknown. {how}."
    elif finding.mutation.op is None and finding.mutation.route is None:
        yield (
            "The write was not observed. A check cannot see writes from before it began, from a thread that was "
            "already running, from inside compiled code, or from a backward that adds to a `.grad`."
        )


def for_overwrite(finding: Finding) -> Iterator[str]:
    if any(fix.edits for fix in finding.fixes):
        return  # the edits say it better
    if is_left_over(finding):
        return  # the code may well be right
    mutation, tensor = finding.mutation, named(finding.tensor.label, "the tensor")
    if is_update(finding) and mutation.is_reset:
        yield _for_reset(finding)
    elif is_update(finding):
        yield _for_stale_parameter(finding)
    elif mutation.is_max_norm:
        yield f"Give the op that saves {tensor} a `.clone()` of it, or do the lookups before that op."
    elif mutation.site and mutation.site.library:
        yield f"The write is inside a library, so no edit to it is offered. Hand the library a `.clone()` of {tensor}."
    elif mutation.is_buffer_broadcast:
        yield (
            "DistributedDataParallel overwrites its buffers at the start of each forward. Run one forward for each "
            "backward (`torch.cat` the inputs), or build it with `broadcast_buffers=False`."
        )
    elif mutation.route == "numpy":
        yield "Copy between NumPy and torch: `torch.tensor(array)` one way, `tensor.numpy().copy()` the other."
    elif mutation.route == "batch_norm":
        yield "Call `backward()` for the eval-mode pass before the next training-mode pass moves the statistics."
    elif mutation.site and mutation.site.in_layer and finding.overwrites_data:
        layer = named(mutation.module, "the layer")
        yield f"If {layer} was built with `inplace=True`, remove that. Otherwise give it a `.clone()` of its input."
    elif finding.overwrites_model_state:
        yield f"Update {tensor} after `backward()`, or give the op that saves it a `.clone()`."
    elif finding.declined:
        yield f"Give the op that saves {tensor} a `.clone()` to keep, or go on with a `.clone()` of what it returns."
    elif mutation.op == "__setitem__":
        yield f"Assign into a copy of {tensor} (`x = x.clone()` first), or collect the parts and `torch.stack` them."
    else:
        yield f"Make a new tensor instead of changing {tensor}: `x = x + y` for `x += y`, `x = x.op()` for `x.op_()`."


def _for_stale_parameter(finding: Finding) -> str:
    carrier = finding.carrier
    if carrier and carrier.name and (carrier.used or not carrier.made):
        return (
            f"`{carrier.name}` still carries the graph from before the update. If no gradient should flow back "
            "through it, `.detach()` it; if one should, compute it again after the update."
        )
    loss = named(finding.backward.loss, "the loss")
    return f"Compute {loss} after the update, or run its backward before the update, with `inputs=` its own parameters."


def _for_reset(finding: Finding) -> str:
    """Computing the loss again would be another loss: after a reset, it would not see the adapted weights."""
    carrier = finding.carrier
    gradients = (
        "Take the gradients before the weights are replaced, with `torch.autograd.grad(loss, parameters)`. "
        "To combine several losses, add up their gradients, and put the sums in `.grad` before the step."
    )
    if carrier and carrier.name and carrier.used:
        return f"{gradients} If no gradient should flow back through `{carrier.name}`, `.detach()` it instead."
    return gradients


def _meets_own_step(finding: Finding) -> bool:
    """One loss in a loop, as opposed to two losses that take turns."""
    site = finding.backward.site
    return bool(site and site.visit) and finding.backward.retains_graph


def harmful(finding: Finding) -> Iterator[str]:
    if finding.status == "silent" or is_left_over(finding):
        return
    if finding.tensor.optimizers:
        yield "`retain_graph=True` and `inplace=False` do not help, and `fused=True` only hides the error."
    elif finding.mutation.optimizer and _meets_own_step(finding):
        yield (
            "`retain_graph=True` only turns the freed-graph error into this one, `inplace=False` does not help, and "
            "`fused=True` hides the error but leaves the gradients wrong."
        )
    elif finding.mutation.optimizer:
        yield (
            "Running every backward first and every step last stops the error, but leaks one loss into the other's "
            "gradients unless `inputs=` limits it. `retain_graph=True` and `inplace=False` do not help, and "
            "`fused=True` only hides the error."
        )
    elif finding.kind == "activation":
        yield "Writing through `.data`, or adding `.detach()`, stops the error but makes the gradients wrong."
    else:
        yield "Writing through `.data` stops the error but makes the gradients wrong."
