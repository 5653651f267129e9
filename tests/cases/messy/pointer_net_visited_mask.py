# about: The visited mask is updated after masked_fill saved it.
# expect: error
# kind: input
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class Pointer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.query = nn.Linear(2, 4), nn.Linear(4, 4)

    def forward(self, cities):
        e = self.embed(cities)
        rows = torch.arange(len(e))
        visited = torch.zeros(e.shape[:2], dtype=torch.bool)
        cur, logps, tour = e.mean(1), [], []
        for _ in range(e.size(1)):
            u = torch.bmm(e, self.query(cur).unsqueeze(2)).squeeze(2)
            logp = u.masked_fill(visited, -1e9).log_softmax(1)  # <- consumer
            pick = logp.exp().multinomial(1).squeeze(1)
            visited[rows, pick] = True  # <- mutation
            cur = e[rows, pick]
            logps.append(logp[rows, pick])
            tour.append(cities[rows, pick])
        return torch.stack(tour, 1), sum(logps)

net = Pointer()
opt = torch.optim.Adam(net.parameters(), lr=0.01)

# %% check
for cities in torch.rand(2, 3, 4, 2):
    tour, logp = net(cities)
    length = (tour - tour.roll(1, 1)).norm(dim=2).sum(1)
    opt.zero_grad()
    ((length - length.mean()) * logp).mean().backward()
    opt.step()
