# about: The saved log-probabilities are not cleared after an episode.
# expect: related
# kind: freed_graph
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 2))
        self.saved_log_probs, self.rewards = [], []

    def forward(self, s):
        m = torch.distributions.Categorical(logits=self.body(s))  # <- consumer
        a = m.sample()
        self.saved_log_probs.append(m.log_prob(a))  # <- consumer
        return a.item()

policy = Policy()
opt = torch.optim.Adam(policy.parameters(), lr=0.01)

def finish_episode():
    R, returns = 0, []
    for r in reversed(policy.rewards):
        R = r + 0.9 * R
        returns.insert(0, R)
    loss = sum(-lp * R for lp, R in zip(policy.saved_log_probs, returns))
    opt.zero_grad()
    loss.backward()  # <- mutation
    opt.step()
    del policy.rewards[:]

# %% check
for episode in range(3):
    for s in torch.randn(4, 3):
        policy.rewards.append(float(s[policy(s)]))
    finish_episode()
