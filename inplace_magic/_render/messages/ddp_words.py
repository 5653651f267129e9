"""What the messages for both errors of DistributedDataParallel say."""

STILL_WAITING = "A DDP wrapper that has failed stays in the middle of its step, even if you wrap the model again."
USE_A_COPY = (
    "In a notebook, go on with a copy, which has the same weights: `model = copy.deepcopy(model.module)`. "
    "Wrap the copy in DDP, and create the optimizer again."
)
WRAP_AGAIN = f"Do not just run the training loop again. {STILL_WAITING} {USE_A_COPY}"
