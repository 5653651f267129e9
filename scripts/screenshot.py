"""Makes docs/images/report.png, the picture at the top of the README. It needs Playwright and Chromium."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from playwright.sync_api import sync_playwright
from traitlets.config import Config

import inplace_magic

ROOT = Path(__file__).resolve().parent.parent
CASE = "seed0_gan_dataparallel_steps_critic_before_generator_backward"
TARGET = ROOT / "docs/images/report.png"
WIDTH = 1120


def checked_case() -> inplace_magic.Report:
    sys.path.insert(0, str(ROOT / "tests"))
    import case_files

    case = case_files.load(CASE)
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "inplace_magic")
    with capture_output():
        shell.run_cell(case.setup, store_history=True)
        shell.run_cell("%%autograd_check --verify --text" + case.check, store_history=True)
    report = inplace_magic.last_report()
    assert report is not None
    return report


def photograph(report: inplace_magic.Report) -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        saved = Path(folder, "report.html")
        report.save(saved)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 800}, device_scale_factor=2)
        page.goto(saved.as_uri())
        # The first fix shows what fixes look like; the rest would push the README's text off its first screen.
        page.locator(".guidance").evaluate("guidance => guidance.remove()")
        page.locator(".report").screenshot(path=TARGET)


if __name__ == "__main__":
    photograph(checked_case())
    print(TARGET)
