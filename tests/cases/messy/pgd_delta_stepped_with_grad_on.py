# about: The perturbation is stepped with grad mode on.
# expect: related
# kind: leaf_inplace
# unnamed: consumer
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

clf = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3))
opt = torch.optim.SGD(clf.parameters(), lr=0.1)

class PGD:
    def __init__(self, model, eps=0.2, alpha=0.08, steps=3):
        self.model, self.eps, self.alpha, self.steps = model, eps, alpha, steps

    def __call__(self, x, y):
        delta = torch.zeros_like(x, requires_grad=True)
        for _ in range(self.steps):
            F.cross_entropy(self.model(x + delta), y).backward()
            delta.add_(self.alpha * delta.grad.sign()).clamp_(-self.eps, self.eps)  # <- mutation
            delta.grad.zero_()
        return (x + delta).detach()

# %% check
attack = PGD(clf)
for _ in range(2):
    x, y = torch.rand(4, 6), torch.randint(3, (4,))
    adv = attack(x, y)
    opt.zero_grad()
    F.cross_entropy(clf(adv), y).backward()
    opt.step()
