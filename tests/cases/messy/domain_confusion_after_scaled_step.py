# about: The confusion loss uses domain logits from before the domain head's step.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

features = nn.Sequential(nn.Linear(4, 6), nn.ReLU())
label_head, domain_head = nn.Linear(6, 3), nn.Linear(6, 2)
main_opt = torch.optim.SGD([*features.parameters(), *label_head.parameters()], lr=0.1)
dom_opt = torch.optim.SGD(domain_head.parameters(), lr=0.1)
sched = torch.optim.lr_scheduler.ExponentialLR(main_opt, 0.9)
scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
domains = torch.tensor([0, 0, 0, 1, 1, 1])

# %% check
for it in range(3):
    x, y = torch.randn(6, 4) + domains[:, None], torch.randint(3, (3,))
    f = features(x)
    dom_logits = domain_head(f)  # <- consumer

    dom_opt.zero_grad()
    scaler.scale(F.cross_entropy(dom_logits, domains)).backward(retain_graph=True)
    scaler.unscale_(dom_opt)
    nn.utils.clip_grad_norm_(domain_head.parameters(), 2.0)
    scaler.step(dom_opt)  # <- mutation

    main_opt.zero_grad()
    loss = F.cross_entropy(label_head(f[:3]), y)
    loss += 0.3 * F.cross_entropy(dom_logits, 1 - domains)
    scaler.scale(loss).backward()
    scaler.step(main_opt)
    scaler.update()
    sched.step()
