"""The one place that decides whose code a file is."""

from __future__ import annotations

import functools
import os
import re
import sysconfig
from types import CodeType
from typing import Literal

import torch

from .._compat.torch_private import GENERATED_FILE

Owner = Literal[
    "us",  # this package
    "machinery",  # torch, Python itself, and whatever hosts the program: a report never shows their lines
    "library",  # any other installed package
    "user",
]

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
# Where its modules were loaded from. On Homebrew and Windows, `sysconfig` spells that folder in another way.
_STANDARD_LIBRARY = os.path.dirname(functools.__file__)
_LAUNCHERS = sysconfig.get_path("scripts")  # `pytest`, `accelerate` and their like
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\](.*)")
_HOSTS = re.compile(r"(IPython|ipykernel|_pytest|pluggy|google[/\\]colab)\b")


@functools.cache
def owner_of(filename: str) -> Owner:
    """Whose code a file is. The order of the tests matters, since these folders lie within one another."""
    if filename.startswith(_PACKAGE):
        return "us"
    if filename.startswith((_TORCH, "<frozen ")) or GENERATED_FILE.search(filename):
        return "machinery"
    if installed := installed_path(filename):
        return "machinery" if _HOSTS.match(installed) else "library"
    if _is_within(filename, _LAUNCHERS):
        return "library"
    if _is_within(filename, _STANDARD_LIBRARY):
        return "machinery"
    return "user"


def _is_within(filename: str, folder: str) -> bool:
    """Whether a file is in a folder, however links and capitals spell the two."""
    if not os.path.isabs(filename):  # such as a cell's name
        return False
    parent, folder = (os.path.normcase(os.path.realpath(path)) for path in (os.path.dirname(filename), folder))
    return (parent + os.sep).startswith(folder + os.sep)


def installed_path(filename: str) -> str | None:
    """A file's path within `site-packages`; None for a file elsewhere."""
    found = _INSTALLED.search(filename)
    return found[1] if found else None


def is_our_file(filename: str) -> bool:
    return owner_of(filename) == "us"


def is_users_file(filename: str) -> bool:
    return owner_of(filename) == "user"


def is_users(code: CodeType) -> bool:
    """Whether a report may point at this code. The handler of a mode or tensor subclass only passes an op on."""
    return is_users_file(code.co_filename) and code.co_name not in ("__torch_function__", "__torch_dispatch__")
