"""The options of a check, as keywords and as flags."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field, fields


def _flag(description: str) -> bool:
    return field(default=False, metadata={"help": description})


@dataclass(frozen=True)
class Options:
    nan: bool = _flag("stop when a gradient is NaN, and name the op or the input that began it")
    strict: bool = _flag("raise an error when backward uses overwritten values that torch does not notice")
    keep_going: bool = _flag("go on past an overwritten tensor, using its old values, to list more problems in one run")
    verify: bool = _flag("run the code again with each fix, on a copy, and compare its gradients with the true ones")
    allow_unsealed: bool = _flag("let --verify run where the system cannot stop its test runs from changing your files")
    text: bool = _flag("show the report as text, without the HTML")

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser, *left_out: str) -> None:
        for option in fields(cls):
            if option.name not in left_out:
                flag = "--" + option.name.replace("_", "-")
                parser.add_argument(flag, action="store_true", help=option.metadata["help"])

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> Options:
        return cls(**{option.name: getattr(flags, option.name, False) for option in fields(cls)})
