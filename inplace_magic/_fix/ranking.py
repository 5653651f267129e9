"""Which rules to try for which finding, in which order.

Those that keep the training as it is written come first, and among those, what a maintainer would merge.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._facts import Finding
from .rules import (
    Rule,
    backward_inputs,
    carried_state,
    checkpoints,
    collected_results,
    copies,
    cutting_ops,
    derived_parameter,
    detach,
    freed_graph,
    gradients_off,
    layer_tensors,
    layers,
    leaves,
    nan_gradients,
    order,
    out_of_place,
    recompute,
    repeated_backward,
    requires_grad,
    shared_arrays,
    steps,
    unused_parameters,
)

_AT_THE_WRITE = (
    out_of_place.make_new_tensor,
    layers.remove_inplace_flag,
    layers.switch_inplace_off,
    out_of_place.write_to_copy,
)
_AT_THE_SAVE = (copies.clone_result, copies.clone_operand)
_FOR_CARRIED_STATE = (collected_results.empty_lists, collected_results.detach_when_stored, carried_state.detach_state)
_FOR_AN_OLD_FORWARD = (
    detach.detach_constant,
    detach.detach_others,
    steps.step_after_backward,
    steps.delay_step,
    backward_inputs.limit_backward,
    detach.detach_target,
    steps.step_once,
    derived_parameter.compute_when_used,
    recompute.recompute_in_each_pass,
    recompute.recompute_after_update,
)
_FOR_A_STALE_PARAMETER = (
    *_FOR_CARRIED_STATE,
    order.write_after_backward,
    order.take_gradient_first,
    copies.clone_operand,
    *_FOR_AN_OLD_FORWARD,
    layer_tensors.run_on_copies,
)
_FOR_A_FREED_GRAPH = (
    repeated_backward.remove_backward,
    *_FOR_CARRIED_STATE,
    freed_graph.add_losses,
    detach.detach_for_earlier_loss,
    freed_graph.create_graph,
    *_FOR_AN_OLD_FORWARD,
    freed_graph.retain_graph,
)
_FOR_A_CUT_GRAPH = (
    checkpoints.leave_reentrant_mode,
    cutting_ops.remove_detach,
    cutting_ops.stack_tensors,
    cutting_ops.graph_for_gradient,
    gradients_off.bypass_helper,
    gradients_off.leave_block,
    gradients_off.switch_on,
    gradients_off.unfreeze,
)


def rules_for(finding: Finding) -> Sequence[Rule]:
    if finding.detail == "derived_parameter":
        return (derived_parameter.wrap_result,)
    if _began_before_the_check(finding) or _is_a_librarys_own_write(finding):
        return ()
    if finding.consumer.is_checkpoint:  # the graph is the recomputed one, which an edit to the forward does not reach
        return ()
    if finding.mutation.route == "numpy" and finding.kind in ("stale_parameter", "buffer"):
        return _AT_THE_SAVE  # copying the array would drop a change that may be meant, such as pruning
    if finding.mutation.route == "numpy":
        return (shared_arrays.copy_from_numpy, shared_arrays.copy_to_numpy, *_AT_THE_SAVE)
    match finding.kind:
        case "activation" | "input":
            return (*_AT_THE_WRITE, *_AT_THE_SAVE, order.write_after_backward)
        case "buffer":
            return (order.write_after_backward, copies.clone_operand, layer_tensors.run_on_copies)
        case "stale_parameter":
            return _FOR_A_STALE_PARAMETER
        case "freed_graph":
            return _FOR_A_FREED_GRAPH
        case "leaf_inplace":
            return (leaves.drop_requires_grad, leaves.update_without_gradients, *_AT_THE_WRITE)
        case "no_gradient" if finding.detail == "not_required":
            return (requires_grad.require_gradient,)
        case "no_gradient":
            return _FOR_A_CUT_GRAPH
        case "ddp_ready_twice":
            return (checkpoints.leave_reentrant_mode,)
        case "ddp_unused":
            return (unused_parameters.find_unused_parameters,)
        case "nan_backward":
            return (nan_gradients.clamp_input,)
        case "overlap" if finding.detail == "partial":
            return (copies.clone_source,)
        case "inference_tensor" if finding.detail == "saved":
            return (copies.clone_inference_tensor,)
        case "view_inplace" | "overlap" | "inference_tensor":
            return _AT_THE_WRITE
        case _:
            return ()


def _began_before_the_check(finding: Finding) -> bool:
    """Whether the lines that need an edit did not run in this check."""
    return bool(finding.unwatched or (finding.carrier and finding.carrier.left_over))


def _is_a_librarys_own_write(finding: Finding) -> bool:
    """Whether a library made the write, other than as a step or a backward that the user's code can move."""
    mutation = finding.mutation
    return mutation.is_a_librarys and not mutation.optimizer and finding.kind != "freed_graph"
