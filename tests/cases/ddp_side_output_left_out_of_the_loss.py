# about: The model also predicts depth, but the loss uses only the classes, so DDP waits for the depth head.
# expect: related
# kind: ddp_unused
# label: scene.depth
# edit: none
# unnamed: consumer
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


class Scene(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.classes, self.depth = nn.Linear(6, 8), nn.Linear(8, 3), nn.Linear(8, 1)

    def forward(self, x):
        features = self.trunk(x).relu()
        depth = self.depth(features)  # <- mutation
        return self.classes(features), depth


scene = Scene()
model = DistributedDataParallel(scene)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
images, labels, distances = torch.randn(5, 6), torch.randint(3, (5,)), torch.rand(5, 1)

# %% check
for step in range(3):
    optimizer.zero_grad()
    scores, depth = model(images)
    loss = F.cross_entropy(scores, labels)
    loss.backward()
    optimizer.step()
