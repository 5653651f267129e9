"""The command's end of the link to a notebook's kernel."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from .._facts import Diagnosis, serial
from .kernel import PREVIEW, STOP_REQUEST


class Client(NotebookClient):
    """Runs cells in this Python's own kernel, and kills the kernel when `--steps` asks for that."""

    def __init__(self, notebook: Any, folder: Path, on_preview: Callable[[Diagnosis], None]) -> None:
        # With no folders to look in, the one kernel is this Python's own, which has the package.
        manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        manager.transport_encryption = "auto"  # ipykernel warns of a link without it
        super().__init__(notebook, km=manager, resources={"metadata": {"path": str(folder)}})
        self.has_stopped = False
        self._on_preview = on_preview

    def process_message(self, msg: dict[str, Any], cell: Any, cell_index: int) -> Any:
        data = msg["content"].get("data", {})
        if PREVIEW in data:
            return self._on_preview(serial.from_data(json.loads(data[PREVIEW])))
        process = data.get(STOP_REQUEST)
        if process is None:
            return super().process_message(msg, cell, cell_index)
        self.has_stopped = True
        logging.disable(logging.ERROR)  # nbclient would log the kernel's death as an error
        psutil.Process(int(process)).kill()
        return None
