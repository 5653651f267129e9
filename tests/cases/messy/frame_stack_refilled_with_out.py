# about: One observation buffer is refilled through out= at each step.
# expect: error
# kind: input
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

policy = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))
opt = torch.optim.Adam(policy.parameters(), lr=0.01)

class Env:
    def __init__(self):
        self.pos, self.vel = torch.randn(2), torch.zeros(2)
        self.obs = torch.empty(4)

    def observe(self):
        torch.cat([self.pos, self.vel], out=self.obs)  # <- mutation
        return self.obs

    def step(self, a):
        self.vel[a] += 0.1
        self.pos += self.vel
        return -self.pos.norm().item()

# %% check
for episode in range(2):
    env, terms = Env(), []
    for t in range(4):
        dist = torch.distributions.Categorical(logits=policy(env.observe()))  # <- consumer
        a = dist.sample()
        terms.append(-dist.log_prob(a) * env.step(a.item()))
    opt.zero_grad()
    torch.stack(terms).sum().backward()
    opt.step()
