# about: The skip connection is added into a ReLU's output.
# expect: error
# kind: activation
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

def block(a, b):
    return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(inplace=True))

class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([block(1, 2), block(2, 4)])
        self.mid = block(4, 4)
        self.up = nn.ModuleList([block(4, 4), block(4, 2)])
        self.head = nn.Conv2d(2, 1, 1)

    def forward(self, x):
        skips = []
        for d in self.down:
            skips.append(d(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.mid(x)
        for u in self.up:
            x = u(F.interpolate(x, scale_factor=2))  # <- consumer
            x += skips.pop()  # <- mutation
        return self.head(x)

unet = UNet()
opt = torch.optim.SGD(unet.parameters(), lr=0.1)

# %% check
for img in torch.randn(2, 2, 1, 8, 8):
    opt.zero_grad()
    F.binary_cross_entropy_with_logits(unet(img), (img > 0).float()).backward()
    opt.step()
