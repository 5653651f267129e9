# about: The critic's weights are clipped between its forward and its backward.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch import optim as O

torch.manual_seed(0)

gen = nn.Sequential(nn.Linear(2, 6), nn.ReLU(), nn.Linear(6, 3))
critic = nn.Sequential(nn.Linear(3, 6), nn.LeakyReLU(0.2), nn.Linear(6, 1))
opt_g, opt_c = O.RMSprop(gen.parameters(), 5e-3), O.RMSprop(critic.parameters(), 5e-3)

@torch.no_grad()
def clip_weights(net, c=0.2):
    for p in net.parameters():
        p.clamp_(-c, c)  # <- mutation

# %% check
for it in range(4):
    real = torch.randn(5, 3) + 1
    fake = gen(torch.randn(5, 2)).detach()
    loss_c = critic(fake).mean() - critic(real).mean()  # <- consumer
    clip_weights(critic)
    opt_c.zero_grad()
    loss_c.backward()
    opt_c.step()

    loss_g = None
    if it % 2 == 1:
        loss_g = -critic(gen(torch.randn(5, 2))).mean()
    if loss_g is not None:
        opt_g.zero_grad()
        loss_g.backward()
        opt_g.step()
