# about: Each student's KL term reaches into its peer, which has already stepped.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

students = nn.ModuleList(
    nn.Sequential(nn.Linear(5, 6), nn.ReLU(), nn.Linear(6, 3)) for _ in range(2)
)
opts = [torch.optim.SGD(s.parameters(), lr=0.1, weight_decay=1e-4) for s in students]
scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
kl = nn.KLDivLoss(reduction="batchmean")
batches = [(torch.randn(4, 5), torch.randint(3, (4,))) for _ in range(3)]

def train_epoch():
    meters = [0.0, 0.0]
    for x, y in batches:
        outs = [net(x) for net in students]  # <- consumer
        for i, opt in enumerate(opts):
            loss = F.cross_entropy(outs[i], y) + kl(
                F.log_softmax(outs[i], dim=1),
                F.softmax(outs[1 - i], dim=1),
            )
            opt.zero_grad()
            scaler.scale(loss).backward(retain_graph=True)
            scaler.step(opt)  # <- mutation
            meters[i] += loss.item()
        scaler.update()
    return meters

# %% check
print(train_epoch())
