# about: A running scale is updated after the division saved it.
# expect: error
# kind: buffer
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class RunningScale(nn.Module):
    def __init__(self, n, momentum=0.1):
        super().__init__()
        self.momentum = momentum
        self.register_buffer("scale", torch.ones(n))

    def forward(self, x):
        y = x / self.scale  # <- consumer
        if self.training:
            with torch.no_grad():
                self.scale.lerp_(  # <- mutation
                    x.std(0) + 1e-3, self.momentum
                )
        return y

autoenc = nn.Sequential(nn.Linear(5, 3), RunningScale(3), nn.Tanh(), nn.Linear(3, 5))
opt = torch.optim.SGD(autoenc.parameters(), lr=0.1)
loader = torch.randn(12, 5).split(4)

# %% check
autoenc.train()
for x in loader:
    loss = F.mse_loss(autoenc(x), x)
    opt.zero_grad(set_to_none=True)
    loss.backward()
    opt.step()
