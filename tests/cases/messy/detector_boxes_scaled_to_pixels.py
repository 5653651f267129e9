# about: Box columns of a sigmoid's output are scaled in place.
# expect: error
# kind: activation
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

detector = nn.Sequential(nn.Conv2d(1, 5, 3, stride=2))
opt = torch.optim.SGD(detector.parameters(), lr=0.01, momentum=0.9)
cfg = dict(width=5, height=5, box_weight=0.5)

def decode(raw):
    pred = raw.permute(0, 2, 3, 1).flatten(1, 2)
    pred = torch.sigmoid(pred)  # <- consumer
    pred[..., [0, 2]] *= cfg["width"]  # <- mutation
    pred[..., [1, 3]] *= cfg["height"]  # <- mutation
    return pred[..., :4], pred[..., 4]

def criterion(raw, boxes, present):
    xywh, conf = decode(raw)
    box_loss = F.smooth_l1_loss(xywh, boxes)
    return cfg["box_weight"] * box_loss + F.binary_cross_entropy(conf, present)

# %% check
for it in range(2):
    images = torch.rand(2, 1, 5, 5)
    boxes, present = 5 * torch.rand(2, 4, 4), torch.rand(2, 4).round()
    loss = criterion(detector(images), boxes, present)
    opt.zero_grad()
    loss.backward()
    opt.step()
