# about: The rollout's log-probabilities keep their graph across PPO epochs.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
from collections import namedtuple
from torch.distributions import Categorical

torch.manual_seed(0)

Step = namedtuple("Step", "obs act logp ret")
policy = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))
optimizer = torch.optim.Adam(policy.parameters(), lr=1e-2)
memory = []

def act(obs):
    dist = Categorical(logits=policy(obs))  # <- consumer
    a = dist.sample()
    return a, dist.log_prob(a)

# %% check
for t in range(6):
    obs = torch.randn(4)
    a, logp = act(obs)
    memory.append(Step(obs, a, logp, float(obs[a])))

states = torch.stack([m.obs for m in memory])
actions = torch.stack([m.act for m in memory])
old_logp = torch.stack([m.logp for m in memory])
adv = torch.tensor([m.ret for m in memory])
for k in range(3):
    dist = Categorical(logits=policy(states))
    ratio = torch.exp(dist.log_prob(actions) - old_logp)
    loss = -torch.min(ratio * adv, ratio.clamp(0.8, 1.2) * adv).mean()
    optimizer.zero_grad()
    loss.backward(retain_graph=True)
    nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
    optimizer.step()  # <- mutation
