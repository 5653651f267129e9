# about: SAC builds all losses first, then updates the critics before the actor.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.distributions import Normal

torch.manual_seed(0)

actor = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2))
q1 = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
q2 = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
pi_opt = torch.optim.Adam(actor.parameters(), lr=1e-2)
q_opt = torch.optim.Adam(list(q1.parameters()) + list(q2.parameters()), lr=1e-2)

def update(opt, loss):
    opt.zero_grad()
    loss.backward()
    opt.step()  # <- mutation

def learn(s, a, r):
    mu, log_std = actor(s).chunk(2, dim=-1)
    dist = Normal(mu, log_std.clamp(-2, 1).exp())
    u = dist.rsample()
    new_sa = torch.cat([s, torch.tanh(u)], 1)
    sa = torch.cat([s, a], 1)
    q_loss = F.mse_loss(q1(sa), r) + F.mse_loss(q2(sa), r)
    pi_loss = (0.2 * dist.log_prob(u)
               - torch.min(q1(new_sa), q2(new_sa))).mean()  # <- consumer
    update(q_opt, q_loss)
    update(pi_opt, pi_loss)
    return q_loss.item(), pi_loss.item()

# %% check
for it in range(3):
    print(it, learn(torch.randn(6, 3), torch.rand(6, 1), torch.randn(6, 1)))
