"""The record of what learned from what, where a library runs the loop or moves the gradients."""

import contextlib

import lightning
import pytest
import torch
from support import mlp
from torch import nn
from transformers import Trainer, TrainingArguments

from inplace_magic import check


def stories(run):
    report = run.report.to_dict()
    assert (report["outcome"], report["notes"], report["incomplete"]) == ("clean", [], False)
    return {
        name: (row["status"], len(row["losses"]), row["updates"], bool(row["gradient_norm"]))
        for row in report["training"]
        for name in row["parameters"]
    }


def half_frozen():
    model = mlp()
    model[0].requires_grad_(False)
    return model


def expected(prefix, updates):
    frozen, learned = ("frozen", 0, 0, False), ("learned", 1, updates, True)
    return {
        f"{prefix}.0.weight": frozen,
        f"{prefix}.0.bias": frozen,
        f"{prefix}.2.weight": learned,
        f"{prefix}.2.bias": learned,
    }


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("as_views", [False, True])
def test_distributed_data_parallel_with_accumulation(as_views):
    model = nn.parallel.DistributedDataParallel(half_frozen(), gradient_as_bucket_view=as_views)
    optimizer = torch.optim.Adam(model.parameters())
    with check() as run:
        for step in range(6):
            with contextlib.nullcontext() if step % 2 else model.no_sync():
                model(torch.randn(2, 3)).sum().backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad(set_to_none=not as_views)
    assert stories(run) == expected("model.module", updates=3)


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = half_frozen()

    def training_step(self, batch):
        return self.net(batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def test_lightning_with_accumulation_and_clipping():
    model = Regressor()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, accumulate_grad_batches=2, gradient_clip_val=1, **quiet
    )
    with check() as run:
        trainer.fit(model, torch.utils.data.DataLoader(torch.randn(12, 3), batch_size=2))
    assert stories(run) == expected("model.net", updates=3)


class WithLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = half_frozen()

    def forward(self, x):
        return {"loss": self.net(x).square().mean()}


def test_the_trainer_of_transformers(tmp_path):
    model = WithLoss()
    arguments = TrainingArguments(
        tmp_path, max_steps=3, gradient_accumulation_steps=2, save_strategy="no", report_to=[], use_cpu=True
    )
    trainer = Trainer(model, arguments, train_dataset=[{"x": x} for x in torch.randn(64, 3)])
    with check() as run:
        trainer.train()
    assert stories(run) == expected("model.net", updates=3)
