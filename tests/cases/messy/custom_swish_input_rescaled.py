# about: The input that a custom Function saved is scaled afterwards.
# expect: error
# kind: activation
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        s = torch.sigmoid(x)
        return g * s * (1 + x * (1 - s))

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(3, 4), nn.Linear(4, 4)

    def forward(self, x):
        h = self.a(x)
        branch = self.b(Swish.apply(h))  # <- consumer
        h.mul_(0.5).add_(branch)  # <- mutation
        return h

model = nn.Sequential(Block(), nn.Linear(4, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.1)

# %% check
for x in torch.randn(2, 5, 3):
    opt.zero_grad()
    F.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
    opt.step()
