# about: The discriminator trains on fakes still tied to the stepped generators.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
import itertools

torch.manual_seed(0)

def mlp(out):
    return nn.Sequential(nn.Linear(3, 5), nn.LeakyReLU(0.2), nn.Linear(5, out))

G_AB, G_BA, D_B = mlp(3), mlp(3), mlp(1)
opt_G = torch.optim.Adam(itertools.chain(G_AB.parameters(), G_BA.parameters()), lr=0.01)
opt_D = torch.optim.Adam(D_B.parameters(), lr=0.01)
pool = []

def query(images):
    pool.append(images)
    del pool[:-2]
    return torch.cat(pool)

# %% check
for real_A, real_B in torch.randn(3, 2, 4, 3):
    fake_B = G_AB(real_A)  # <- consumer
    loss_G = ((D_B(fake_B) - 1) ** 2).mean() \
        + 10 * F.l1_loss(G_BA(fake_B), real_A)
    opt_G.zero_grad()
    loss_G.backward(retain_graph=True)
    opt_G.step()  # <- mutation

    loss_D = ((D_B(real_B) - 1) ** 2).mean() + (D_B(query(fake_B)) ** 2).mean()
    opt_D.zero_grad()
    loss_D.backward()
    opt_D.step()
