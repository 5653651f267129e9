# about: Embeddings are divided in place by their own norm.
# expect: error
# kind: activation
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch as th

torch.manual_seed(0)

class TwoTower(nn.Module):
    def __init__(self):
        super().__init__()
        self.towers = nn.ModuleDict({"img": nn.Linear(5, 3), "txt": nn.Linear(4, 3)})
        self.log_scale = nn.Parameter(th.tensor(1.0))

    def forward(self, batch):
        emb = {k: self.towers[k](v) for k, v in batch.items()}
        for k in emb:
            emb[k] /= emb[k].norm(dim=-1, keepdim=True)  # <- mutation, consumer
        return self.log_scale.exp() * emb["img"] @ emb["txt"].T

clip = TwoTower()
opt = th.optim.AdamW(clip.parameters(), lr=0.01)
labels = th.arange(4)

# %% check
for _ in range(3):
    logits = clip({"img": th.randn(4, 5), "txt": th.randn(4, 4)})
    loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2
    opt.zero_grad()
    loss.backward()
    opt.step()
