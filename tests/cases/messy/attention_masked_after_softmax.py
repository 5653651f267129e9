# about: Padded queries are zeroed in the softmax's output.
# expect: error
# kind: activation
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
import math

torch.manual_seed(0)

class Attention(nn.Module):
    def __init__(self, d):
        super().__init__()
        self.qkv = nn.Linear(d, 3 * d)
        self.proj = nn.Linear(d, 2)

    def forward(self, x, pad=None):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.transpose(-1, -2)
        scores /= math.sqrt(q.size(-1))
        if pad is not None:
            scores.masked_fill_(pad[:, None, :], -1e9)
        w = scores.softmax(-1)  # <- consumer
        if pad is not None:
            w.masked_fill_(  # <- mutation
                pad[:, :, None], 0.0
            )
        return self.proj((w @ v).sum(1))

att = Attention(4)
opt = torch.optim.Adam(att.parameters(), lr=0.01)
pad = torch.arange(5)[None] >= torch.tensor([5, 3, 2])[:, None]

# %% check
for _ in range(2):
    loss = F.cross_entropy(att(torch.randn(3, 5, 4), pad), torch.tensor([0, 1, 1]))
    opt.zero_grad()
    loss.backward()
    opt.step()
