# about: The transform net runs once, outside the loop that trains it.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

vgg = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)).eval()
vgg.requires_grad_(False)
painter = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Tanh(), nn.Conv2d(4, 3, 1))
optimizer = torch.optim.Adam(painter.parameters(), lr=0.02)
content, style = torch.rand(1, 3, 7, 7), torch.rand(1, 3, 7, 7)

def gram(f):
    f = f.flatten(2)
    return f @ f.transpose(1, 2) / f.size(2)

content_target = vgg(content)
style_target = gram(vgg(style))

# %% check
stylised = painter(content)  # <- consumer
for step in range(3):
    feats = vgg(stylised)
    c_loss = F.mse_loss(feats, content_target)
    s_loss = F.mse_loss(gram(feats), style_target)
    total = c_loss + 100 * s_loss
    optimizer.zero_grad()
    total.backward(retain_graph=True)
    optimizer.step()  # <- mutation
    if step % 2 == 0:
        print(f"[{step}] content {c_loss:.4f} style {s_loss:.4f}")
