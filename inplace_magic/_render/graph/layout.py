"""Asks Graphviz for positions. It runs in a process of its own, so that it can be stopped and cannot crash a kernel."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..messages import hints

TIMEOUT = 5.0  # seconds

Point = tuple[float, float]


class LayoutError(Exception):
    """There is no layout. Its text says why, in words for the user."""


@dataclass(frozen=True)
class Curve:
    """The course of an edge."""

    points: list[Point]  # of a chain of cubic Béziers
    tip: Point  # of the arrow that starts at the last point
    label: Point | None


@dataclass(frozen=True)
class Positions:
    """Where everything goes, in pixels from the top left."""

    size: Point
    centres: dict[str, Point]
    curves: dict[int, Curve]  # by the number of the edge
    frames: dict[str, tuple[Point, Point]]  # top left and bottom right, by the id of the box


def lay_out(source: str) -> Positions:
    """The layout of a DOT source, from the first Graphviz that works."""
    for command in _commands():
        try:
            done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=TIMEOUT, check=True)
            return _read(json.loads(done.stdout, strict=False))
        except subprocess.TimeoutExpired:
            raise LayoutError(hints.layout_timed_out(TIMEOUT)) from None
        except subprocess.CalledProcessError as error:
            reason = _complaint(error)
        except (OSError, ValueError, KeyError) as error:
            reason = f"{type(error).__name__}: {error}"
    raise LayoutError(hints.layout_failed(reason))


def _commands() -> list[list[str]]:
    """The ways to run Graphviz, the installed one first."""
    bundled = [sys.executable, str(Path(__file__).with_name("bundled_dot.py"))]
    if dot := shutil.which("dot"):
        return [[dot, "-Tjson0"], bundled]
    return [bundled]


def _complaint(error: subprocess.CalledProcessError) -> str:
    output: str = error.stderr.decode(errors="replace").strip()
    last_line = output.rpartition("\n")[2]
    return last_line[:200] or f"exit status {error.returncode}"


def _read(graph: dict[str, Any]) -> Positions:
    """The layout in Graphviz's JSON, whose y axis points up."""
    *_, width, height = map(float, graph["bb"].split(","))

    def points(text: str) -> list[Point]:
        numbers = [float(number) for number in text.replace(",", " ").split()]
        return [(x, height - y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]

    centres = {}
    frames = {}
    for part in graph.get("objects", ()):
        if "pos" in part:  # a node
            centres[part["name"]] = points(part["pos"])[0]
        elif "bb" in part:  # a cluster
            (left, bottom), (right, top) = points(part["bb"])
            frames[part["name"]] = ((left, top), (right, bottom))

    curves = {}
    for edge in graph.get("edges", ()):
        number = int(edge["id"].removeprefix("e"))
        tip, *spline = points(edge["pos"].removeprefix("e,"))
        label = points(edge["lp"])[0] if "lp" in edge else None
        curves[number] = Curve(points=spline, tip=tip, label=label)

    return Positions(size=(width, height), centres=centres, curves=curves, frames=frames)
