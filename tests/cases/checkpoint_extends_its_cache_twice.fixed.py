# about: The cache is passed in, and extended outside the checkpoint.
# expect: clean
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)

to_query, to_key = nn.Linear(4, 4), nn.Linear(4, 4)
optimizer = torch.optim.SGD([*to_query.parameters(), *to_key.parameters()], lr=0.1)
chunks = torch.randn(3, 5, 4)
cache = {"keys": torch.zeros(1, 4)}


def attend(chunk, past):
    keys = torch.cat([past, to_key(chunk)])
    return (to_query(chunk) @ keys.T).softmax(-1) @ keys, keys.detach()


# %% check
for chunk in chunks:
    optimizer.zero_grad()
    mixed, cache["keys"] = checkpoint(attend, chunk, cache["keys"], use_reentrant=False)
    F.mse_loss(mixed, chunk).backward()
    optimizer.step()
