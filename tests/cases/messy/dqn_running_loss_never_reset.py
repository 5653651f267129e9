# about: The summed TD loss is not reset after an update.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
import copy

torch.manual_seed(0)

online = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
target = copy.deepcopy(online)
optimizer = torch.optim.SGD(online.parameters(), lr=0.05, momentum=0.9)
GAMMA, UPDATE_EVERY = 0.9, 3

def env_step(s, a):
    return torch.roll(s, 1) + 0.1 * (a - 0.5), float(s[a])

# %% check
s = torch.randn(3)
td_loss = 0
for step in range(1, 10):
    q = online(s)  # <- consumer
    a = int(q.argmax())
    s2, r = env_step(s, a)
    with torch.no_grad():
        y = r + GAMMA * target(s2).max()
    td_loss = td_loss + F.smooth_l1_loss(q[a], y)
    if step % UPDATE_EVERY == 0:
        optimizer.zero_grad()
        td_loss.backward(retain_graph=True)
        optimizer.step()  # <- mutation
        print("step", step, "loss", td_loss.item())
    if step % 6 == 0:
        target.load_state_dict(online.state_dict())
    s = s2
