# about: A logging helper takes a gradient and frees the graph.
# expect: related
# kind: freed_graph
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F
import logging

torch.manual_seed(0)

log = logging.getLogger("multitask")
trunk = nn.Sequential(nn.Linear(4, 6), nn.Tanh())
heads = nn.ModuleDict({"age": nn.Linear(6, 1), "sex": nn.Linear(6, 2)})
opt = torch.optim.AdamW([*trunk.parameters(), *heads.parameters()], lr=0.01)

def grad_norm(loss):
    grads = torch.autograd.grad(loss, list(trunk.parameters()))  # <- mutation
    return sum(g.pow(2).sum() for g in grads).sqrt().item()

# %% check
for step in range(1, 5):
    x, age, sex = torch.randn(5, 4), torch.rand(5, 1), torch.randint(2, (5,))
    h = trunk(x)
    parts = {
        "age": F.l1_loss(heads["age"](h), age),  # <- consumer
        "sex": F.cross_entropy(heads["sex"](h), sex),
    }
    if step % 2 == 0:
        log.info("age grad norm %.3f", grad_norm(parts["age"]))
    opt.zero_grad()
    sum(parts.values()).backward()
    opt.step()
