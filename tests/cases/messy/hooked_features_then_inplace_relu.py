# about: A hook's penalty saves a conv output that the next layer overwrites.
# expect: error
# kind: activation
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

net = nn.Sequential(
    nn.Conv2d(1, 3, 3),
    nn.ReLU(inplace=True),
    nn.Flatten(),
    nn.Linear(27, 2),
)
penalties = {}

def watch(name):
    def hook(module, inputs, output):
        penalties[name] = output.pow(2).mean()  # <- consumer
    return hook

for name, m in net.named_modules():
    if isinstance(m, nn.Conv2d):
        m.register_forward_hook(watch(name))
opt = torch.optim.SGD(net.parameters(), lr=0.1)

# %% check
for _ in range(3):
    x, y = torch.randn(4, 1, 5, 5), torch.randint(2, (4,))
    loss = F.cross_entropy(net(x), y)  # <- mutation
    loss += 0.1 * sum(penalties.values())
    opt.zero_grad()
    loss.backward()
    opt.step()
