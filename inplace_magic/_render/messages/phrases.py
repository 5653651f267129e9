"""Small pieces of English that several stories use."""

from __future__ import annotations

from collections.abc import Sequence

from ..._facts import Site

NOT_OBSERVED = "not observed"


def count(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def listing(items: Sequence[str], most: int | None = None) -> str:
    if most is not None and len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def percent(ratio: float) -> str:
    return f"{ratio:,.0%}" if ratio >= 0.1 else f"{ratio * 100:.2g}%"


def named(name: str | None, otherwise: str) -> str:
    return f"`{name}`" if name else otherwise


def shape(sizes: Sequence[int]) -> str:
    return str(list(sizes))


def line_of(site: Site) -> str:
    return f"{site.where}, line {site.line}" + (f", in {site.function}" if site.function else "")


def near(site: Site, other: Site | None) -> str:
    """Names a line, and its cell or file too unless the reader is already there."""
    return f"line {site.line}" + ("" if other and other.where == site.where else f" of {site.where}")


def module(path: str | None, module_type: str | None) -> str | None:
    return " ".join(filter(None, (module_type, path))) or None


def place(site: Site | None, *details: str | None) -> str:
    if site is None:
        return " · ".join([NOT_OBSERVED, *filter(None, details)])
    visit = f"pass {site.visit:,} of {site.visits:,}" if site.visit and site.visits else None
    opaque = site.opaque and f"somewhere inside {site.opaque}"
    return " · ".join(filter(None, (line_of(site), visit, *details, opaque)))
