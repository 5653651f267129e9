# about: The optimizer steps between the forward and the backward.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.autograd import grad as G

torch.manual_seed(0)

u_net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
opt = torch.optim.Adam(u_net.parameters(), lr=0.01)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, patience=1)
t = torch.linspace(0, 1, 6).view(-1, 1).requires_grad_()

def physics_loss():
    u = u_net(t)  # <- consumer
    du = G(u, t, torch.ones_like(u), create_graph=True)[0]  # <- consumer
    return ((du + 2 * u) ** 2).mean()

def boundary_loss():
    return (u_net(torch.zeros(1, 1)) - 1).pow(2).sum()

# %% check
for epoch in range(3):
    opt.zero_grad()
    bc = boundary_loss()
    pde = physics_loss()
    bc.backward()
    opt.step()  # <- mutation
    if pde is not None:
        pde.backward()
    plateau.step(bc.item() + pde.item())
    print(epoch, bc.item(), pde.item())
