# about: The discriminator's backward frees the generator's graph.
# expect: related
# kind: freed_graph
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

G = nn.Sequential(nn.ConvTranspose2d(3, 4, 2), nn.BatchNorm2d(4), nn.ReLU(True), nn.ConvTranspose2d(4, 1, 3), nn.Tanh())
D = nn.Sequential(nn.Conv2d(1, 4, 3), nn.LeakyReLU(0.2, True), nn.Conv2d(4, 1, 2), nn.Sigmoid())
optD = torch.optim.Adam(D.parameters(), lr=2e-3, betas=(0.5, 0.999))
optG = torch.optim.Adam(G.parameters(), lr=2e-3, betas=(0.5, 0.999))

def adv_loss(images, is_real):
    out = D(images).view(-1)
    return F.binary_cross_entropy(out, torch.full_like(out, float(is_real)))

# %% check
for i, real in enumerate(torch.rand(3, 4, 1, 4, 4)):
    D.zero_grad()
    errD_real = adv_loss(real, True)
    errD_real.backward()
    fake = G(torch.randn(4, 3, 1, 1))  # <- consumer
    errD_fake = adv_loss(fake, False)
    errD_fake.backward()  # <- mutation
    optD.step()

    G.zero_grad()
    errG = adv_loss(fake, True)
    errG.backward()
    optG.step()
    print("[%d] D %.3f G %.3f" % (i, (errD_real + errD_fake).item(), errG.item()))
