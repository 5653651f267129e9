# about: The generator loss reuses the patch scores from before the discriminator step.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

netG = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(True), nn.Conv2d(4, 1, 1), nn.Tanh())
netD = nn.Sequential(nn.Conv2d(2, 4, 3), nn.LeakyReLU(0.2, True), nn.Conv2d(4, 1, 3))

class Trainer:
    def __init__(self, G, D):
        self.G, self.D = G, D
        self.opt = {"g": torch.optim.Adam(G.parameters(), 2e-3), "d": torch.optim.Adam(D.parameters(), 2e-3)}
        self.bce = nn.BCEWithLogitsLoss()
        self.history = []

    def fit_batch(self, src, dst):
        fake = self.G(src)
        p_real = self.D(torch.cat((src, dst), 1))
        p_fake = self.D(torch.cat((src, fake), 1))  # <- consumer
        ones, zeros = torch.ones_like(p_real), torch.zeros_like(p_real)
        d_loss = 0.5 * (self.bce(p_real, ones) + self.bce(p_fake, zeros))
        self.opt["d"].zero_grad()
        d_loss.backward(retain_graph=True)
        self.opt["d"].step()  # <- mutation

        self.opt["g"].zero_grad()
        g_loss = self.bce(p_fake, ones) + 10 * F.l1_loss(fake, dst)
        g_loss.backward()
        self.opt["g"].step()
        self.history.append({"d": d_loss.item(), "g": g_loss.item()})

# %% check
trainer = Trainer(netG, netD)
for _ in range(3):
    trainer.fit_batch(torch.randn(2, 1, 6, 6), torch.rand(2, 1, 6, 6))
