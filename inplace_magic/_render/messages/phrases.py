"""Small pieces of English that several messages use."""

from __future__ import annotations

from collections.abc import Sequence

from ..._facts import Site

NOT_OBSERVED = "not observed"
BEFORE_THE_CHECK = "before this check"
_MOST_LAYERS = 3


def count(number: int, singular: str, plural: str | None = None) -> str:
    """A number with its noun: "1 op", "1,200 ops"."""
    if number == 1:
        return f"1 {singular}"
    noun = plural or f"{singular}s"
    return f"{number:,} {noun}"


def listing(items: Sequence[str], most: int | None = None) -> str:
    """One or more items as in a sentence: "a, b and c", or with `most=2`, "a, b and 5 more"."""
    if most is not None and len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    *others, last = items
    if not others:
        return last
    return f"{', '.join(others)} and {last}"


def layer_list(layers: Sequence[str]) -> str:
    """The first few of some layers, marked as code."""
    return listing([f"`{layer}`" for layer in layers], most=_MOST_LAYERS)


def joined(*parts: str | None, by: str = " · ") -> str:
    """The parts that are not empty, on one line."""
    return by.join(part for part in parts if part)


def percent(ratio: float) -> str:
    """A ratio in whole percent, or to two digits where it is small."""
    return f"{ratio:,.0%}" if ratio >= 0.1 else f"{ratio * 100:.2g}%"


def named(name: str | None, otherwise: str) -> str:
    """The name marked as code, or the other words where there is no name."""
    return f"`{name}`" if name else otherwise


def check_again_with(flag: str, in_notebook: bool) -> str:
    """How to repeat the check with a flag, as the end of a sentence."""
    if in_notebook:
        return f"rerun the cell with `%%autograd_check {flag}` on top"
    return f"check again with `{flag}`"


def shape(sizes: Sequence[int]) -> str:
    return str(list(sizes))


def line_of(site: Site) -> str:
    """A line in full: "Cell In[3], line 7, in forward"."""
    where = f"{site.where} (before it was edited)" if site.outdated else site.where
    line = f"{where}, line {site.line}"
    return f"{line}, in {site.function}" if site.function else line


def near(site: Site, other: Site | None) -> str:
    """A line's number, with its cell or file unless the reader is already there, at `other`."""
    if other and other.where == site.where:
        return f"line {site.line}"
    return f"line {site.line} of {site.where}"


def module(path: str | None, module_type: str | None) -> str | None:
    """A module by its class and its name: "Conv2d model.layers.2"."""
    return joined(module_type, path, by=" ") or None


def _ordinal(number: int) -> str:
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number:,}{endings.get(number % 10, 'th')}"


def _when(site: Site) -> str | None:
    """A run of a line that neither writes nor makes a node is not recorded, so those are not called iterations."""
    if site.loop and site.loop_pass:
        number = f"{site.loop_pass:,} overall" if site.is_inner_loop else f"{site.loop_pass:,}"
        loop_pass = f"iteration {number} of the loop on {near(site.loop, site)}"
        return joined(", ".join(site.indices), loop_pass)
    if site.visit and site.visits:
        return f"{_ordinal(site.visit)} of {site.visits:,} recorded runs of this line"
    return None


def place(site: Site | None, *details: str | None) -> str:
    """The heading of an excerpt: its line, which iteration this was, and any further details."""
    if site is None:
        return joined(NOT_OBSERVED, *details)
    opaque = f"somewhere inside {site.opaque}" if site.opaque else None
    return joined(line_of(site), _when(site), *details, opaque)
