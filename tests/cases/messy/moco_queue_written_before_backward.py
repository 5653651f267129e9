# about: The queue is overwritten after the logits used it.
# expect: error
# kind: buffer
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class MoCo(nn.Module):
    def __init__(self, dim=4, K=8):
        super().__init__()
        self.enc_q, self.enc_k = nn.Linear(5, dim), nn.Linear(5, dim)
        self.enc_k.requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(dim, K), dim=0))
        self.ptr = 0

    @torch.no_grad()
    def enqueue(self, keys):
        self.queue[:, self.ptr:self.ptr + len(keys)] = keys.T  # <- mutation
        self.ptr = (self.ptr + len(keys)) % self.queue.size(1)

    def forward(self, a, b):
        q, k = F.normalize(self.enc_q(a)), F.normalize(self.enc_k(b))
        l_pos = torch.einsum("nc,nc->n", [q, k]).unsqueeze(-1)
        l_neg = torch.einsum("nc,ck->nk", [q, self.queue.detach()])  # <- consumer
        self.enqueue(k)
        return torch.cat([l_pos, l_neg], 1) / 0.1

moco = MoCo()
opt = torch.optim.SGD(moco.enc_q.parameters(), lr=0.03)

# %% check
for x in torch.randn(3, 4, 5):
    loss = F.cross_entropy(moco(x, x + 0.1), torch.zeros(4).long())
    opt.zero_grad()
    loss.backward()
    opt.step()
