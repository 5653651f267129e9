"""Real training code gets a verdict, and its folder stays as the real run left it."""

import sys

import pytest

from inplace_magic._verify.search import runner

pytestmark = pytest.mark.usefixtures("few_trials")

PRELOADED = runner._PRELOADED
MODEL = """
    from torch.utils.data import DataLoader

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)
        def forward(self, rows):
            y = self.layer(rows).sigmoid()
            y *= 2
            return {"loss": y.sum()}

    net, rows = Net(), torch.randn(8, 3)
"""
PROGRAMS = {
    "tensorboard": (
        """
    from torch.utils.tensorboard import SummaryWriter
    from tqdm.auto import tqdm
    loader, earlier = DataLoader(rows, 2, shuffle=True, num_workers=2), SummaryWriter("earlier")
    optimizer = torch.optim.Adam(net.parameters())
        """,
        """
    for step, batch in enumerate(tqdm(loader)):
        loss = net(batch)["loss"]
        loss.backward()
        optimizer.step()
        earlier.add_scalar("loss", loss, step)
        with SummaryWriter(earlier.log_dir + "/again") as writer:
            writer.add_scalar("loss", loss, step)
        """,
    ),
    "accelerate": (
        """
    from accelerate import Accelerator
    accelerator = Accelerator(cpu=True)
    net, optimizer, loader = accelerator.prepare(net, torch.optim.Adam(net.parameters()), DataLoader(rows, 2))
        """,
        """
    for batch in loader:
        accelerator.backward(net(batch)["loss"])
        optimizer.step()
    accelerator.save_state("state")
        """,
    ),
    "lightning": (
        """
    import lightning
    class Task(lightning.LightningModule):
        def training_step(self, batch):
            return self.net(batch)
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())
    task = Task()
    task.net = net
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2)
        """,
        "trainer.fit(task, DataLoader(rows, 2))",
    ),
    "transformers": (
        """
    import os
    from transformers import Trainer, TrainingArguments
    os.makedirs("out/checkpoint-9000")
    torch.save(net.state_dict(), "out/checkpoint-9000/weights.pt")
    arguments = TrainingArguments("out", save_steps=1, save_total_limit=1, report_to=[], use_cpu=True)
    trainer = Trainer(net, arguments, train_dataset=[{"rows": row} for row in rows])
        """,
        "trainer.train()",
    ),
}


def files_in(folder):
    """Lightning writes its settings and starts a log before the first step, in the real run too."""
    return {path.name for path in folder.rglob("*") if path.is_file() and "lightning_logs" not in path.parts}


@pytest.mark.parametrize("package", PROGRAMS)
def test_a_verdict(verified_findings_of, folder, monkeypatch, package):
    pytest.importorskip(package)
    monkeypatch.setattr(runner, "_PRELOADED", set(PRELOADED) & {package})
    setup, cell = PROGRAMS[package]
    fix = verified_findings_of(cell, MODEL + setup)[0]["fixes"][0]
    assert (fix["gradients"], fix["unverified"]) == ("same", None)
    assert fix["trial"]["backwards"] is None, "the trial stopped before the end"
    assert not list(folder.rglob("*.ckpt"))
    kept = {name for name in files_in(folder) if not name.startswith("events.")}
    assert kept == ({"weights.pt"} if package == "transformers" else set())
    assert len(files_in(folder) - kept) == (package == "tensorboard")


COLAB = "import IPython\n\ndef {}(name):\n    IPython.get_ipython().events\n    return name\n"
EVERYDAY = """
    import os, xml.dom.minidom
    from google.colab import userdata
    net = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.Adam(net.parameters())
    def endless(loader):
        while True:
            yield from loader
    batches = endless(DataLoader(rows, 2, shuffle=True))
    next(batches)
"""


@pytest.fixture
def colab(tmp_path, monkeypatch):
    """Like Colab's own package, this one needs the shell, which a trial does not have."""
    package = tmp_path / "site-packages" / "google" / "colab"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    for module, function in {"drive": "mount", "userdata": "get", "files": "download"}.items():
        (package / f"{module}.py").write_text(COLAB.format(function))
    monkeypatch.syspath_prepend(package.parent.parent)
    yield
    for name in [name for name in sys.modules if name.startswith("google.colab")]:
        del sys.modules[name]
    vars(sys.modules["google"]).pop("colab")


@pytest.mark.usefixtures("colab", "process_group", "folder")
def test_an_everyday_loop_in_colab_gets_a_verdict(verified_findings_of, monkeypatch):
    """With a started generator, a submodule from an earlier cell, and DistributedDataParallel in one process."""
    monkeypatch.setenv("TOKEN", "")
    cell = """
    from google.colab import drive, files
    drive.mount("/content/drive")
    os.environ["TOKEN"] = userdata.get("TOKEN")
    xml.dom.minidom.parseString("<run/>")
    for step in range(6):
        loss = net(next(batches))["loss"]
        loss.backward()
        torch.distributed.all_reduce(loss.detach())
        optimizer.step()
        gathered = [torch.zeros(())]
        torch.distributed.all_gather(gathered, loss.detach())
        assert gathered == [loss]
    files.download("weights.pt")
    """
    fix = verified_findings_of(cell, MODEL + EVERYDAY)[0]["fixes"][0]
    assert (fix["gradients"], fix["unverified"]) == ("same", None)
    assert fix["trial"]["backwards"] is None, "the trial stopped before the end"
