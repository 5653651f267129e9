# about: The style targets keep the graph of the feature net.
# expect: related
# kind: freed_graph
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

cnn = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)).eval()
acts = {}
for idx in (0, 2):
    cnn[idx].register_forward_hook(lambda m, i, o, idx=idx: acts.__setitem__(idx, o))

class Canvas(nn.Module):
    def __init__(self):
        super().__init__()
        self.pixels = nn.Parameter(torch.rand(1, 3, 7, 7))

def grams(img):
    cnn(img)
    flat = {k: v[0].flatten(1) for k, v in acts.items()}
    return {k: f @ f.t() / f.size(1) for k, f in flat.items()}  # <- consumer

canvas = Canvas()
opt = torch.optim.Adam(canvas.parameters(), lr=0.05)
style_img = torch.rand(1, 3, 7, 7)

# %% check
targets = grams(style_img)
for step in range(3):
    current = grams(canvas.pixels)
    loss = sum(F.mse_loss(current[k], targets[k]) for k in targets)
    opt.zero_grad()
    loss.backward()  # <- mutation
    opt.step()
