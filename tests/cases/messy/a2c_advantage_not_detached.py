# about: The actor's loss goes back through the critic after the critic's step.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

actor = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 2), nn.Softmax(-1))
critic = nn.Sequential(nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 1))

class Agent:
    def __init__(self):
        self.a_opt = torch.optim.Adam(actor.parameters(), lr=0.01)
        self.c_opt = torch.optim.Adam(critic.parameters(), lr=0.02)

    @staticmethod
    def optimise(opt, net, loss, keep=False):
        opt.zero_grad()
        loss.backward(retain_graph=keep)
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        opt.step()  # <- mutation

    def learn(self, s, a, r, s2):
        td = r + 0.9 * critic(s2).detach() - critic(s)  # <- consumer
        self.optimise(self.c_opt, critic, td.pow(2).mean(), keep=True)
        logp = actor(s).gather(1, a).log()
        self.optimise(self.a_opt, actor, -(logp * td).mean())

# %% check
agent = Agent()
for _ in range(3):
    agent.learn(torch.randn(5, 3), torch.randint(2, (5, 1)), torch.randn(5, 1), torch.randn(5, 3))
