# about: Keys go into the memory bank with their graph.
# expect: related
# kind: freed_graph
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from collections import deque

torch.manual_seed(0)

backbone = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 4))
opt = torch.optim.SGD(backbone.parameters(), lr=0.05)
bank = deque([F.normalize(torch.randn(3, 4), dim=1)], maxlen=3)

def augment(x):
    return x + 0.1 * torch.randn_like(x)

def info_nce(q, k, tau=0.2):
    pos = (q * k).sum(1, keepdim=True)
    neg = q @ torch.cat(list(bank)).t()
    logits = torch.cat([pos, neg], 1) / tau
    return F.cross_entropy(logits, torch.zeros(len(q), dtype=torch.long))

# %% check
for x in torch.randn(4, 3, 6):
    q = F.normalize(backbone(augment(x)), dim=1)
    k = F.normalize(backbone(augment(x)), dim=1)  # <- consumer
    loss = info_nce(q, k)
    opt.zero_grad()
    loss.backward()  # <- mutation
    opt.step()
    bank.append(k)
