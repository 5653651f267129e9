"""Makes the pictures in docs/images. It needs Playwright and Chromium."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from playwright.sync_api import Page, sync_playwright
from traitlets.config import Config

import inplace_magic

ROOT = Path(__file__).resolve().parent.parent
CASE = "seed0_gan_dataparallel_steps_critic_before_generator_backward"
IMAGES = ROOT / "docs/images"
WIDTH = 1120
VANISHING = """
import torch
from torch import nn
torch.manual_seed(0)
model = nn.ModuleDict({
    "backbone": nn.Linear(8, 8).requires_grad_(False),
    "layers": nn.ModuleList(nn.Linear(8, 8) for _ in range(8)),
    "head": nn.Linear(8, 1),
})
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    h = model.backbone(torch.randn(16, 8))
    for layer in model.layers:
        h = layer(h).sigmoid()
    loss = model.head(h).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()"""


def checked_case() -> inplace_magic.Report:
    sys.path.insert(0, str(ROOT / "tests"))
    import case_files

    case = case_files.load(CASE)
    return checked("--verify" + case.check, setup=case.setup)


def checked(cell: str, setup: str = "") -> inplace_magic.Report:
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "inplace_magic")
    with capture_output():
        shell.run_cell(setup, store_history=True)
        shell.run_cell("%%autograd_check --text " + cell, store_history=True)
    report = inplace_magic.last_report()
    assert report is not None
    return report


def photograph(report: inplace_magic.Report, name: str, prepare: Callable[[Page], None]) -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        saved = Path(folder, "report.html")
        report.save(saved)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=2)
        page.goto(saved.as_uri())
        prepare(page)
        page.locator(".report").screenshot(path=IMAGES / name)


def keep_first_fix(page: Page) -> None:
    """The first fix shows what fixes look like; the rest would push the README's text off its first screen."""
    page.locator(".guidance").evaluate("guidance => guidance.remove()")


def select_a_layer(page: Page) -> None:
    page.locator(".layer.stuck").first.click()


if __name__ == "__main__":
    photograph(checked_case(), "report.png", keep_first_fix)
    photograph(checked(VANISHING), "layers.png", select_a_layer)
    print(IMAGES)
