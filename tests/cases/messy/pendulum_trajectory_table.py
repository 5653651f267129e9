# about: A rollout writes into the table that earlier steps read.
# expect: error
# kind: activation
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
import numpy as np

torch.manual_seed(0)

controller = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Linear(6, 1))
opt = torch.optim.Adam(controller.parameters(), lr=0.02)
DT, T = 0.1, 5

def rollout(theta0):
    traj = torch.zeros(T + 1, 2)
    traj[0][0] = theta0
    for t in range(T):
        s = traj[t]
        torque = controller(s)[0]  # <- consumer
        acc = -9.8 * torch.sin(s[0]) + torque  # <- consumer
        traj[t + 1][1] = s[1] + DT * acc  # <- mutation
        traj[t + 1][0] = s[0] + DT * s[1]  # <- mutation
    return traj

# %% check
costs = []
for theta0 in np.linspace(0.2, 0.8, 3):
    traj = rollout(float(theta0))
    cost = (traj ** 2).sum()
    opt.zero_grad()
    cost.backward()
    opt.step()
    costs.append(cost.item())
print(np.mean(costs))
