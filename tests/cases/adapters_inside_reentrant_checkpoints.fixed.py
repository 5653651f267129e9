# about: The checkpoints are not re-entrant.
# expect: clean
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(6, 6).requires_grad_(False)
        self.down, self.up = nn.Linear(6, 2), nn.Linear(2, 6)

    def forward(self, x):
        return x + (self.base(x) + self.up(self.down(x))).tanh()


embedding = nn.Embedding(6, 6).requires_grad_(False)
blocks = nn.ModuleList([Adapted(), Adapted()])
optimizer = torch.optim.SGD(blocks.parameters(), lr=0.1)
tokens = torch.randint(6, (5,))

# %% check
for step in range(3):
    optimizer.zero_grad()
    hidden = embedding(tokens)
    for block in blocks:
        hidden = checkpoint(block, hidden, use_reentrant=False)
    loss = F.cross_entropy(hidden, tokens)
    loss.backward()
    optimizer.step()
