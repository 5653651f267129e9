# about: The decoder steps before the encoder's loss has gone back through it.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

encoder = nn.Sequential(nn.Linear(6, 8), nn.ELU(), nn.Linear(8, 4))
decoder = nn.Sequential(nn.Linear(2, 8), nn.ELU(), nn.Linear(8, 6))
enc_opt = torch.optim.Adam(encoder.parameters(), lr=0.01)
dec_opt = torch.optim.Adam(decoder.parameters(), lr=0.01)
loader = torch.rand(12, 6).split(4)

def losses(x):
    mu, logvar = encoder(x).chunk(2, 1)
    z = mu + torch.randn_like(mu) * (0.5 * logvar).exp()
    rec = F.binary_cross_entropy_with_logits(decoder(z), x)  # <- consumer
    kld = -0.5 * torch.mean(1 + logvar - mu ** 2 - logvar.exp())
    return {"dec": rec, "enc": rec + 0.5 * kld}

# %% check
running = 0.0
for x in loader:
    out = losses(x)
    dec_opt.zero_grad()
    out["dec"].backward(retain_graph=True)
    dec_opt.step()  # <- mutation

    enc_opt.zero_grad()
    out["enc"].backward()
    enc_opt.step()
    running += out["enc"].item()
print("epoch loss %.3f" % (running / len(loader)))
