# about: A gate that came from chunk is added to in place.
# expect: related
# kind: view_inplace
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class MyGRU(nn.Module):
    def __init__(self, d, h):
        super().__init__()
        self.x2h, self.h2h = nn.Linear(d, 3 * h), nn.Linear(h, 3 * h)
        self.fc = nn.Linear(h, 1)

    def forward(self, seq):
        h = seq.new_zeros(seq.size(1), self.fc.in_features)
        for x in seq:
            xr, xz, xn = self.x2h(x).chunk(3, 1)  # <- consumer
            hr, hz, hn = self.h2h(h).chunk(3, 1)
            r, z = torch.sigmoid(xr + hr), torch.sigmoid(xz + hz)
            xn += r * hn  # <- mutation
            h = (1 - z) * torch.tanh(xn) + z * h
        return self.fc(h)

gru = MyGRU(2, 4)
opt = torch.optim.Adam(gru.parameters(), lr=0.01)

# %% check
for seq in torch.randn(2, 4, 3, 2):
    loss = F.mse_loss(gru(seq), seq.sum(0)[:, :1])
    opt.zero_grad()
    loss.backward()
    opt.step()
