"""What a trial gets in place of the objects that cannot be copied."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..protocol import Ending
from ..trial.ending import end_trial


class Sink:
    """Stands for something that only takes output, such as a logger. It accepts every call, and does nothing."""

    def __init__(self, settings: dict[str, object]) -> None:
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Sink:
        if name.startswith("__"):
            raise AttributeError(name)
        return Sink({})

    def __call__(self, *args: object, **kwargs: object) -> Sink:
        return self

    __getitem__ = __enter__ = __call__

    def __setitem__(self, key: object, value: object) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass

    def __iter__(self) -> Iterator[object]:
        return iter(())


class Missing:
    """Stands for something that the training may depend on, such as a generator. Using it ends the trial."""

    def __init__(self, variable: str, type_name: str) -> None:
        self.__reason = f"uses `{variable}`, whose {type_name} cannot be copied"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        self()

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        end_trial(Ending("blocked", self.__reason))

    __iter__ = __next__ = __len__ = __getitem__ = __setitem__ = __enter__ = __exit__ = __call__

    def __bool__(self) -> bool:
        return True


class EarlierGraph(torch.autograd.Function):
    """Stands for a graph that was built before the check. Its result can be read, but a backward ends the trial."""

    @staticmethod
    def forward(context: Any, anchor: Tensor, values: list[Tensor], variable: str) -> Tensor:
        context.variable = variable
        return values[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> NoReturn:
        reason = f"goes back through `{context.variable}`, whose graph was built before the check and cannot be copied"
        end_trial(Ending("earlier_graph", reason))
