# about: Reptile's outer update adds into the parameters with grad mode on.
# expect: related
# kind: leaf_inplace
# unnamed: consumer
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from copy import deepcopy

torch.manual_seed(0)

meta = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))

def sample_task():
    amp, phase = torch.rand(2)
    x = torch.rand(6, 1) * 4 - 2
    return x, (1 + amp) * torch.sin(x + phase)

def adapt(net, x, y):
    inner = torch.optim.SGD(net.parameters(), lr=0.05)
    for _ in range(2):
        inner.zero_grad()
        F.mse_loss(net(x), y).backward()
        inner.step()
    return net

# %% check
for it in range(3):
    learner = adapt(deepcopy(meta), *sample_task())
    eps = 0.5 * (1 - it / 3)
    for p, q in zip(meta.parameters(), learner.parameters()):
        p += eps * (q - p)  # <- mutation
