# about: The loss is computed from the scores themselves.
# expect: clean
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
    scores = model(features)
    loss = F.cross_entropy(scores, classes)
    loss.backward()
    optimizer.step()
