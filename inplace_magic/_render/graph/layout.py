"""Asks Graphviz for positions. It runs in a process of its own, so that it can be stopped and cannot crash a kernel."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TIMEOUT = 5.0  # seconds

Point = tuple[float, float]


class LayoutError(Exception):
    """Says, in words for the user, why there is no layout."""


@dataclass(frozen=True)
class Curve:
    points: list[Point]  # of a chain of cubic Béziers
    tip: Point  # of the arrow that starts at the last point
    label: Point | None


@dataclass(frozen=True)
class Layout:
    """In pixels from the top left."""

    size: Point
    centres: dict[str, Point]
    curves: dict[int, Curve]  # by the number of the edge
    frames: dict[str, tuple[Point, Point]]  # top left and bottom right, by the id of the box


def lay_out(source: str) -> Layout:
    dot = shutil.which("dot")
    commands = [[dot, "-Tjson0"]] if dot else []
    commands.append([sys.executable, str(Path(__file__).with_name("bundled_dot.py"))])
    for command in commands:
        try:
            done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=TIMEOUT, check=True)
            return _read(json.loads(done.stdout, strict=False))
        except subprocess.TimeoutExpired:
            raise LayoutError(f"Graphviz took more than {TIMEOUT:g} seconds to lay it out") from None
        except subprocess.CalledProcessError as error:
            complaint = error.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
            reason = complaint or f"exit status {error.returncode}"
        except (OSError, ValueError, KeyError) as error:
            reason = f"{type(error).__name__}: {error}"
    raise LayoutError(f"Graphviz could not lay it out ({reason})")


def _read(graph: dict[str, Any]) -> Layout:
    *_, width, height = map(float, graph["bb"].split(","))

    def points(text: str) -> list[Point]:
        numbers = [float(number) for number in text.replace(",", " ").split()]
        return [(x, height - y) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]

    centres, frames, curves = {}, {}, {}
    for part in graph.get("objects", ()):
        if "pos" in part:
            centres[part["name"]] = points(part["pos"])[0]
        elif "bb" in part:
            (left, bottom), (right, top) = points(part["bb"])
            frames[part["name"]] = ((left, top), (right, bottom))
    for edge in graph.get("edges", ()):
        tip, *spline = points(edge["pos"].removeprefix("e,"))
        curves[int(edge["id"][1:])] = Curve(spline, tip, points(edge["lp"])[0] if "lp" in edge else None)
    return Layout((width, height), centres, curves, frames)
