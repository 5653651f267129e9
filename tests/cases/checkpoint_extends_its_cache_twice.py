# about: A checkpointed attention appends to its cache of keys, so the cache is longer when backward runs it again.
# expect: related
# kind: checkpoint_mismatch
# label: keys
# edit: none
# unnamed: consumer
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


def attend(chunk):
    keys = torch.cat([cache["keys"], to_key(chunk)])  # <- mutation
    cache["keys"] = keys.detach()
    return (to_query(chunk) @ keys.T).softmax(-1) @ keys


# %% check
for chunk in chunks:
    optimizer.zero_grad()
    mixed = checkpoint(attend, chunk, use_reentrant=False)
    F.mse_loss(mixed, chunk).backward()
    optimizer.step()
