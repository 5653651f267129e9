# about: The forward pass returns the penalty.
# expect: clean
# %% setup
import tempfile

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

torch.manual_seed(0)
if not dist.is_initialized():
    dist.init_process_group("gloo", f"file://{tempfile.mkdtemp()}/store", rank=0, world_size=1)


class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.expert, self.gate = nn.Linear(6, 1), nn.Linear(6, 2, bias=False)

    def forward(self, x):
        penalty = self.gate(x).square().mean()
        return self.expert(x), penalty


router = Router()
model = DistributedDataParallel(router, find_unused_parameters=True)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, targets = torch.randn(5, 6), torch.randn(5, 1)

# %% check
for step in range(3):
    optimizer.zero_grad()
    predictions, penalty = model(inputs)
    loss = F.mse_loss(predictions, targets) + penalty
    loss.backward()
    optimizer.step()
