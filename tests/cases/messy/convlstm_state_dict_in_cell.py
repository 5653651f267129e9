# about: The ConvLSTM cell keeps its state in a dict between clips.
# expect: related
# kind: freed_graph
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class ConvLSTMCell(nn.Module):
    def __init__(self, cin, ch):
        super().__init__()
        self.ch = ch
        self.gates = nn.Conv2d(cin + ch, 4 * ch, 3, padding=1)
        self.state = {}

    def forward(self, x):
        if not self.state:
            z = x.new_zeros(x.size(0), self.ch, *x.shape[2:])
            self.state = {"h": z, "c": z}
        i, f, o, g = self.gates(torch.cat([x, self.state["h"]], 1)).chunk(4, 1)
        self.state["c"] = f.sigmoid() * self.state["c"] + i.sigmoid() * g.tanh()  # <- consumer
        self.state["h"] = o.sigmoid() * self.state["c"].tanh()  # <- consumer
        return self.state["h"]

net = nn.Sequential(ConvLSTMCell(1, 2), nn.Conv2d(2, 1, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
video = torch.rand(10, 1, 1, 4, 4)

# %% check
for start in range(0, 9, 3):
    loss = sum(F.mse_loss(net(video[t]), video[t + 1]) for t in range(start, start + 3))
    opt.zero_grad()
    loss.backward()  # <- mutation
    opt.step()
