"""Under `--nan`, the note on a loss that is NaN or infinite. Its gradients can be finite, and then torch goes on."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ..._facts import Note
from ..._record.reader import NonFiniteOrigin, Reader, moment_of
from ..backward.monitor import BackwardMonitor
from ..sites.sites import Sources


class NanLoss:
    """Remembers the first loss that is not finite."""

    def __init__(self, reader: Reader, sources: Sources) -> None:
        self.origin: NonFiniteOrigin | None = None
        self.note: Note | None = None
        self._reader = reader
        self._sources = sources

    def look_at(self, monitor: BackwardMonitor) -> None:
        """After a backward that has not failed."""
        # A larger output may hold a mask, and get gradients only for its other values.
        nodes = [each.grad_fn for each in monitor.outputs if isinstance(each, Tensor) and each.numel() == 1]
        origin = next(filter(None, (self._reader.non_finite_at(moment_of(node)) for node in nodes if node)), None)
        if origin is None or self.origin:
            return
        self.origin = cause = origin.cause
        self.note = Note(
            "nan_loss",
            site=self._sources.at(cause.moment),
            backward=self._sources.at(monitor.call.moment),
            op=None if cause.brought_by else cause.op,
            non_finite=replace(cause.values, is_masked=cause.is_mask or cause.infinity is not None),
        )
