# about: The scores are detached before the loss is computed from them, so the loss has no graph.
# expect: related
# kind: no_gradient
# label: loss
# unnamed: consumer
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

model = nn.Linear(5, 3)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
features = torch.randn(6, 5)
classes = torch.tensor([0, 0, 1, 1, 2, 2])

# %% check
for step in range(2):
    optimizer.zero_grad()
    scores = model(features).detach()  # <- mutation
    loss = F.cross_entropy(scores, classes)
    loss.backward()
    optimizer.step()
