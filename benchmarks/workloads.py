"""Training steps to time: two made of many small ops, where recording shows most, and two of a few large ones."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

Step = Callable[[], None]


class Unrolled(nn.GRUCell):
    def forward(self, series: Tensor) -> Tensor:
        hidden = None
        for row in series:
            hidden = super().forward(row, hidden)
        return hidden


def training(model: nn.Module, batch: Tensor, fused: bool | None = None) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)

    def step() -> None:
        optimizer.zero_grad()
        loss = model(batch).pow(2).mean()
        loss.backward()
        optimizer.step()

    return step


def mlp() -> Step:
    blocks = [nn.Sequential(nn.Linear(64, 64), nn.ReLU(inplace=True)) for _ in range(20)]
    return training(nn.Sequential(*blocks), torch.randn(32, 64))


def rnn() -> Step:
    return training(Unrolled(32, 64), torch.randn(200, 16, 32))


class OverColumns(nn.RNNCell):
    def forward(self, series: Tensor) -> Tensor:
        hidden = None
        for t in range(series.shape[1]):
            hidden = super().forward(series[:, t], hidden)
        return hidden


def rnn_over_numpy(megabytes: int) -> Step:
    """Each `X[:, t]` spans nearly all of an array that NumPy could write to."""
    steps, features = 100, 32
    rows = megabytes * 1_000_000 // (4 * steps * features)
    series = np.random.default_rng(0).standard_normal((rows, steps, features), np.float32)
    return training(OverColumns(features, 32), torch.from_numpy(series))


def memory_bank(rows: int) -> Step:
    """Each step writes a few rows of a table through `.data`."""
    bank, model, batch = torch.randn(rows, 64), nn.Linear(64, 64), torch.randn(256, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> None:
        chosen, features = torch.randint(rows, (len(batch),)), model(batch)
        loss = (features - bank[chosen]).pow(2).mean()
        bank.data[chosen] = features.data
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _classifier() -> nn.Module:
    return nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))


def manual_sgd() -> Step:
    model, batch = _classifier(), torch.randn(32, 8)

    def step() -> None:
        model.zero_grad()
        loss = model(batch).pow(2).mean()
        loss.backward()
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad.data

    return step


def confusion_matrix() -> Step:
    model, batch, labels, counts = _classifier(), torch.randn(32, 8), torch.randint(4, (32,)), torch.zeros(4, 4)
    train = training(model, batch)

    def step() -> None:
        train()
        with torch.no_grad():
            for label, predicted in zip(labels, model(batch).argmax(1), strict=True):
                counts[label, predicted] += 1

    return step


def conv() -> Step:
    blocks = [nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(True)) for _ in range(8)]
    return training(nn.Sequential(*blocks), torch.randn(8, 32, 32, 32))


def transformer(fused: bool | None = None) -> Step:
    layer = nn.TransformerEncoderLayer(d_model=128, nhead=4, dim_feedforward=512, batch_first=True)
    return training(nn.TransformerEncoder(layer, num_layers=4), torch.randn(8, 64, 128), fused)


WORKLOADS: dict[str, Callable[[], Step]] = {
    "MLP, 20 layers": mlp,
    "GRU cell, 200 steps": rnn,
    "Convolutions, 8 blocks": conv,
    "Transformer, 4 layers": transformer,
    "The same with fused Adam": lambda: transformer(fused=True),
}
