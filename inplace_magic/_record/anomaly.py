"""Keeps torch's anomaly mode on for its stacks, while the checked code sees and sets a mode of its own."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from .._compat.torch_private import set_anomaly_mode, without_torch_function
from .._util.patching import replaced

# An entry of `warnings.filters`, for the forward stacks that anomaly mode prints.
_STACK_WARNINGS: Any = (
    "ignore",
    re.compile(r"\s*(Error detected in|Previous calculation was induced)"),
    UserWarning,
    None,
    0,
)
_HINT = " Hint: "


class AnomalyMode:
    """Two settings of anomaly mode: the one that the program sees, and the one that torch really has."""

    def __init__(self) -> None:
        self.wanted = torch.is_anomaly_enabled()  # the program's own setting
        self._wants_nan_check = torch.is_anomaly_check_nan_enabled()
        self._nan_requests = 0  # from checks with the `nan` option
        self._is_nan_check_paused = False
        self._held = False

    @property
    def is_asked_for_nan(self) -> bool:
        return bool(self._nan_requests)

    @contextlib.contextmanager
    def held_on(self) -> Iterator[None]:
        """Keep the real mode on, whatever the program sets."""
        with (
            replaced((torch, "set_anomaly_enabled"), self._set),
            replaced((torch, "is_anomaly_enabled"), lambda: self.wanted),
            replaced((torch, "is_anomaly_check_nan_enabled"), lambda: self._wants_nan_check),
        ):
            try:
                self._held = True
                self._apply()
                yield
            finally:
                self._held = False
                self._apply()

    @contextlib.contextmanager
    def checking_nan(self) -> Iterator[None]:
        """Have torch raise where a backward returns NaN."""
        self._nan_requests += 1
        try:
            self._apply()
            yield
        finally:
            self._nan_requests -= 1
            self._apply()

    def pause_nan_check(self, is_paused: bool) -> None:
        """Torch reads the setting after each node, so this works within a backward. The program's own check stays."""
        self._is_nan_check_paused = is_paused
        self._apply()

    @contextlib.contextmanager
    def as_wanted(self) -> Iterator[None]:
        """Around a backward: keep the mode's warning and its hint away if the program has the mode off."""
        if self.wanted:
            yield
            return
        with leading_filter(_STACK_WARNINGS):
            try:
                yield
            except RuntimeError as error:
                start, hint, _ = str(error).partition(f"{_HINT}the backtrace further above")
                if hint and len(error.args) == 1:
                    error.args = (start + _plain_hint(),)
                    self._apply()  # asking for the hint may have switched the mode off
                raise

    def _set(self, enabled: bool, check_nan: bool = True) -> None:
        """Stands in for `torch.set_anomaly_enabled`."""
        set_anomaly_mode(enabled, check_nan)  # lets torch reject bad arguments
        self.wanted, self._wants_nan_check = enabled, check_nan
        self._apply()

    def _apply(self) -> None:
        """Bring torch's real setting up to date."""
        if not self._held:
            set_anomaly_mode(self.wanted, self._wants_nan_check)
            return
        program_checks_nan = self.wanted and self._wants_nan_check
        set_anomaly_mode(True, (self.is_asked_for_nan and not self._is_nan_check_paused) or program_checks_nan)


@contextlib.contextmanager
def leading_filter(entry: Any) -> Iterator[None]:
    """Put a warning filter first. Unlike `warnings.catch_warnings`, this keeps those that the checked code sets."""
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        _discard(entry, filters)
        if warnings.filters is not filters:  # the checked code has swapped in a copy
            _discard(entry, warnings.filters)


def _discard(entry: Any, filters: Any) -> None:
    with contextlib.suppress(ValueError):
        filters.remove(entry)


@functools.cache
def _plain_hint() -> str:
    """The end of torch's message with anomaly mode off. Its wording differs between releases, so ask torch."""
    set_anomaly_mode(False, False)
    with without_torch_function(), torch.inference_mode(False), torch.enable_grad(), contextlib.suppress(Exception):
        result = torch.ones(1, device="cpu", requires_grad=True).exp()
        node: Any = result.grad_fn
        result.detach().zero_()
        try:
            node(torch.ones_like(result))
        except RuntimeError as error:
            return "".join(str(error).partition(_HINT)[1:])
    return ""
