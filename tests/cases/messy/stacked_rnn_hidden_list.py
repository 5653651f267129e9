# about: A list of hidden states on the model outlives each step.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList([nn.GRUCell(1, 4), nn.GRUCell(4, 4)])
        self.fc = nn.Linear(4, 1)
        self.hidden = [None, None]

    def forward(self, window):
        for x in window:
            for n, cell in enumerate(self.cells):
                x = self.hidden[n] = cell(x, self.hidden[n])  # <- consumer
        return self.fc(x)

model = Forecaster()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
series = torch.sin(torch.arange(13.0) / 2).view(-1, 1, 1)

def train_step(x, y):
    opt.zero_grad()
    loss = F.mse_loss(model(x), y)
    loss.backward(retain_graph=True)
    opt.step()  # <- mutation
    return loss.item()

# %% check
history = [train_step(series[i:i + 3], series[i + 3]) for i in range(0, 12, 3)]
