"""What to do about an overwritten save, and which of the usual answers would do harm."""

from __future__ import annotations

from collections.abc import Iterator

from ..._facts import Carrier, Finding, Mutation, Site
from .phrases import listing, named, near

WATCH_IT = (
    "The cell ran without a check, so only the line that failed was observed. "
    "First re-create anything kept between iterations, such as a hidden state. "
    "Then run the cell again with `%%autograd_check` as its first line, to see the other lines and a fix."
)
_MOST_SUSPECTS = 8
LEFT_BY_FAILURE = "That run failed, and even corrected code fails on the graph that it left."


def is_left_over(finding: Finding) -> bool:
    """Whether a variable has brought an overwritten graph into the check."""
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
    return f"{named(name, 'a tensor')} still holds the graph of a run before this check"


def origin(carrier: Carrier, reader_at: Site | None) -> str:
    """The clause after a carrier's name that says where it comes from, if that was observed."""
    if carrier.made is None:
        return ""
    computed = "which holds a result computed" if carrier.is_named_elsewhere else "computed"
    return f", {computed} on {near(carrier.made, reader_at)}"


def create_again(finding: Finding) -> str:
    name = named(finding.carrier.name if finding.carrier else None, "a tensor")
    return f"Run the line that creates {name} again. Its graph comes from a run before this check."


def for_unobserved(finding: Finding, in_notebook: bool) -> Iterator[str]:
    if any(site and site.opaque for site in (finding.consumer.site, finding.mutation.site)):
        yield (
            "The line inside the compiled code was not observed. "
            "To see that line, check once without `torch.compile` or `torch.jit`."
        )
    if finding.mutation.suspects:
        layers = listing([f"`{layer}`" for layer in finding.mutation.suspects], most=_MOST_SUSPECTS)
        yield f"A layer with `inplace=True` could be the cause: {layers}."
    if finding.unwatched:
        yield WATCH_IT
    elif is_left_over(finding) and finding.consumer.site:
        yield f"{create_again(finding)} {LEFT_BY_FAILURE}"
    elif is_left_over(finding):
        earlier = (
            "If the error comes back, run `%autograd_check on`, then the cell with that line, then this cell"
            if in_notebook
            else "If the error comes back, move that line inside the checked block"
        )
        yield f"{create_again(finding)} {earlier}."
    elif finding.consumer.site is None:
        how = (
            "To see that line, run `%autograd_check on`, then the cell with the forward pass, then this cell"
            if in_notebook
            else "To see that line, move the forward pass inside the checked block"
        )
        yield f"The forward pass ran before the check began, so its line is unknown. {how}."
    elif finding.mutation.op is None and finding.mutation.route is None:
        yield (
            "The line that changed the tensor was not observed. "
            "It may have run before the check began, in a thread that was already running, or in compiled code. "
            "A `backward()` that adds to a `.grad` is not seen either."
        )


def for_overwrite(finding: Finding) -> Iterator[str]:
    if any(fix.edits for fix in finding.fixes):
        return  # the edits say it better
    if is_left_over(finding):
        return  # the code may well be right
    mutation, tensor = finding.mutation, named(finding.tensor.label, "the tensor")
    if finding.consumer.is_checkpoint:
        yield (
            f"A checkpoint runs its layers again during `backward()`, and reads {tensor} again. "
            f"Change {tensor} only after that `backward()`, or run the forward pass after the change."
        )
    elif _is_librarys_own_mistake(finding):
        yield (
            "The library changes its own tensor too early, so report this bug to its authors. Until it is fixed, run "
            "the forward pass inside `with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):`. "
            "Torch then keeps a copy of each tensor that it saves, which takes more memory."
        )
    elif is_update(finding) and mutation.is_reset:
        yield _for_reset(finding)
    elif is_update(finding):
        yield _for_stale_parameter(finding)
    elif mutation.is_max_norm:
        yield f"In the line that saves {tensor}, use a `.clone()` of {tensor}. Or do all lookups before that line."
    elif mutation.site and mutation.site.library:
        yield f"Pass the library a `.clone()` of {tensor}. The change happens inside a library, so no edit is offered."
    elif mutation.is_buffer_broadcast:
        yield (
            "DistributedDataParallel overwrites the model's buffers at the start of each forward pass. "
            "Pass it `broadcast_buffers=False`. "
            "Or join the inputs with `torch.cat`, and call the model once for each `backward()`."
        )
    elif mutation.route == "numpy":
        yield (
            f"If the NumPy code is meant to change {tensor}, run that code after `backward()`. "
            "If not, copy the values, so that NumPy and torch share no memory: "
            "use `torch.tensor(array)` or `tensor.numpy().copy()`."
        )
    elif mutation.route == "batch_norm":
        yield "Call `backward()` on the result from `eval()` mode before you run the model in `train()` mode again."
    elif mutation.site and mutation.site.in_layer and finding.overwrites_data:
        layer = named(mutation.module, "the layer")
        yield (
            f"If {layer} was built with `inplace=True`, remove that argument. "
            f"Otherwise pass {layer} a `.clone()` of its input."
        )
    elif finding.overwrites_model_state:
        yield f"Change {tensor} only after `backward()`. Or use a `.clone()` of {tensor} in the line that saves it."
    elif finding.declined:
        yield (
            f"Add `.clone()` to the line that saves {tensor}. If that line reads {tensor}, clone it there. "
            f"If that line computes {tensor}, clone the result."
        )
    elif mutation.op == "__setitem__":
        yield (
            f"Copy {tensor} before the assignment, as in `x = x.clone()`. "
            "Or collect the parts in a list, and join them with `torch.stack`."
        )
    else:
        yield (
            f"Make a new tensor instead of changing {tensor}. "
            "For example, replace `x += y` with `x = x + y`, or `x.relu_()` with `x = x.relu()`."
        )


def _is_librarys_own_mistake(finding: Finding) -> bool:
    """Whether a library's layer overwrites its own weight or buffer, of which the user cannot pass it a copy."""
    mutation = finding.mutation
    if not (finding.overwrites_model_state and mutation.site and mutation.site.library):
        return False
    is_checkpointed = mutation.route == "hooks"  # the checkpoint's hooks would override the advised ones
    return mutation.module_type is not None and not (mutation.optimizer or mutation.is_max_norm or is_checkpointed)


def _for_stale_parameter(finding: Finding) -> str:
    carrier = finding.carrier
    if carrier and carrier.name and (carrier.used or not carrier.made):
        return (
            f"`{carrier.name}` was computed with the weights from before the update. "
            f"To use `{carrier.name}` as a constant, write `{carrier.name}.detach()`. "
            f"To train through `{carrier.name}`, compute it again after the update."
        )
    loss = named(finding.backward.loss, "the loss")
    return (
        f"Compute {loss} after the update, starting from the forward pass. "
        f"Or move its `backward()` before the update, and pass `inputs=` the parameters that {loss} should train."
    )


def _for_reset(finding: Finding) -> str:
    """Computing the loss again would be another loss: after a reset, it would not see the adapted weights."""
    carrier = finding.carrier
    gradients = (
        "Take the gradients before the weights are replaced, with `torch.autograd.grad(loss, parameters)`. "
        "For several losses, add up those gradients. Put each sum in its parameter's `.grad` before `step()`."
    )
    if carrier and carrier.name and carrier.used:
        return f"{gradients} If `{carrier.name}` is meant as a constant, just write `{carrier.name}.detach()`."
    return gradients


def _meets_own_step(finding: Finding) -> bool:
    """One loss in a loop, as opposed to two losses that take turns."""
    site = finding.backward.site
    return bool(site and site.visit) and finding.backward.retains_graph


def harmful(finding: Finding) -> Iterator[str]:
    """The usual answers that a reader of this program might try."""
    if finding.status == "silent" or is_left_over(finding):
        return
    mutation = finding.mutation
    if finding.tensor.optimizers:
        yield (
            "Do not rely on `retain_graph=True` or `inplace=False`: neither stops an optimizer from changing a weight."
        )
    elif mutation.optimizer and _meets_own_step(finding):
        yield "Do not rely on `retain_graph=True`: it only swaps one of torch's errors for another."
    elif mutation.optimizer:
        if not any(fix.edits for fix in finding.fixes):  # an edit may move a step too, with `inputs=`
            yield "Do not just move both `step()` calls to the end: each model would also learn from the other's loss."
    elif _is_written_out(mutation):
        tricks = "`.data` or `.detach()`" if finding.kind == "activation" else "`.data`"
        yield f"Forums may suggest {tricks}. That hides the error, and gives wrong gradients."


def _is_written_out(mutation: Mutation) -> bool:
    """Whether the in-place op stands on the user's line, so that the user could put `.data` before it."""
    site = mutation.site
    return site is not None and not (site.in_layer or site.opaque or mutation.is_a_librarys or mutation.is_max_norm)
