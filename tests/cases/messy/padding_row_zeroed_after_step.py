# about: The padding row of an embedding is zeroed with grad mode on.
# expect: related
# kind: leaf_inplace
# unnamed: consumer
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

PAD = 0

class BagOfWords(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb, self.fc = nn.Embedding(8, 4), nn.Linear(4, 2)

    def reset_padding(self):
        self.emb.weight[PAD] = 0  # <- mutation

    def forward(self, ids):
        return self.fc(self.emb(ids).mean(1))

model = BagOfWords()
opt = torch.optim.Adagrad(model.parameters(), lr=0.1)

# %% check
for _ in range(3):
    ids, y = torch.randint(8, (4, 5)), torch.randint(2, (4,))
    loss = F.cross_entropy(model(ids), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    model.reset_padding()
