# about: The LSTM's state tuple is carried over optimizer steps with its graph.
# expect: error
# kind: stale_parameter
# %% setup
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)

class CharModel(nn.Module):
    def __init__(self, vocab):
        super().__init__()
        self.emb = nn.Embedding(vocab, 4)
        self.cell = nn.LSTMCell(4, 6)
        self.out = nn.Linear(6, vocab)

    def forward(self, ids, state):
        logits = []
        for t in range(ids.size(1)):
            state = self.cell(self.emb(ids[:, t]), state)  # <- consumer
            logits.append(self.out(state[0]))
        return torch.stack(logits, 2), state

model = CharModel(7)
opt = torch.optim.RMSprop(model.parameters(), lr=0.01)
sched = torch.optim.lr_scheduler.StepLR(opt, 1, gamma=0.5)
text = torch.randint(7, (2, 13))

# %% check
for epoch in range(2):
    state = None
    for i in range(0, 12, 4):
        logits, state = model(text[:, i:i + 4], state)
        loss = F.cross_entropy(logits, text[:, i + 1:i + 5])
        model.zero_grad()
        loss.backward(retain_graph=True)
        torch.nn.utils.clip_grad_value_(model.parameters(), 1.0)
        opt.step()  # <- mutation
    sched.step()
