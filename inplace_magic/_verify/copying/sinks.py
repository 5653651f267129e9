"""Loggers, widgets and displays. A trial gets their settings, and nothing comes of calling them."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..._compat.python_private import CSV_MODULE
from .classes import comes_from
from .reduction import Reduction
from .stand_ins import as_sink

# What these packages make takes output.
_SINK_PACKAGES = (
    *("IPython", "ipykernel", "ipywidgets", "google.colab", "inplace_magic._context_manager", "inplace_magic._report"),
    *("tensorboard", "tensorboardX", "torch.utils.tensorboard", "wandb", "mlflow", "comet_ml", "neptune", "visdom"),
    *("rich", "livelossplot", "fastprogress", CSV_MODULE),
)
SINK_MODULES = ("wandb", "mlflow")  # their functions log to a run that the trial does not have

_SETTING_TYPES = (str, int, float, bool, type(None))
_WIDGET_PLUMBING = ("comm", "log")


def is_sink(kind: type) -> bool:
    return comes_from(kind, _SINK_PACKAGES)


def reduce_sink(sink: Any, variable: str) -> Reduction:
    """It keeps its plain settings, such as `writer.log_dir`. A module keeps its sinks too, such as `wandb.run`."""
    kept = {
        name: value
        for name, value in getattr(sink, "__dict__", {}).items()
        if type(value) in _SETTING_TYPES or (isinstance(sink, ModuleType) and is_sink(type(value)))
    }
    return as_sink(sink, variable, {name: value for name, value in kept.items() if not name.startswith("__")})


def reduce_widget(widget: Any, variable: str) -> Reduction:
    """It keeps what the user has chosen, which may be any object."""
    names = [name for name in widget.trait_names() if widget.trait_has_value(name) and name not in _WIDGET_PLUMBING]
    return as_sink(widget, variable, {name: getattr(widget, name) for name in names})
