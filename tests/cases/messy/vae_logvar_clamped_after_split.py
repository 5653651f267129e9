# about: The log-variance from split is clamped in place.
# expect: related
# kind: view_inplace
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class VAE(nn.Module):
    def __init__(self, z=2):
        super().__init__()
        self.z = z
        self.enc = nn.Sequential(nn.Linear(6, 8), nn.ReLU(True), nn.Linear(8, 2 * z))
        self.dec = nn.Linear(z, 6)

    def encode(self, x):
        mu, logvar = torch.split(self.enc(x), self.z, dim=1)  # <- consumer
        logvar.clamp_(min=-4.0, max=0.1)  # <- mutation
        return mu, logvar

    def forward(self, x):
        mu, logvar = self.encode(x)
        z = torch.randn_like(mu).mul(logvar.mul(0.5).exp_()).add_(mu)
        return self.dec(z), 0.5 * (mu ** 2 + logvar.exp() - logvar - 1).mean()

vae = VAE()
opt = torch.optim.Adam(vae.parameters(), lr=0.01)

# %% check
for x in torch.randn(3, 4, 6):
    recon, kl = vae(x)
    opt.zero_grad()
    (F.mse_loss(recon, x) + kl).backward()
    opt.step()
