"""A place in source code."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """The innermost frame of the user's own code at some moment."""

    where: str  # "Cell In[3]", or a file's path
    line: int
    code: str  # the whole line, stripped
    function: str | None = None  # None at the top level of a cell or file
    underline: tuple[int, int] | None = None  # the running expression, as a slice of `code`
    extent: tuple[int, int, int, int] | None = None  # the same in the source: line, column, end line, end column
    callers: tuple[Site, ...] = ()  # the user's frames that led here, innermost first
    library: Site | None = None  # the line inside a library other than torch that did the work
    in_layer: bool = False  # the op ran inside a layer that this line calls, not on the line itself
    opaque: str | None = None  # compiled code that this line calls, whose own lines cannot be observed
    visit: int | None = None  # of the line's `visits` runs that wrote or made a node, where there were several
    visits: int | None = None
    loop: Site | None = None  # where the user's training loop starts, if it is certain which pass of it this was
    loop_pass: int | None = None
    is_inner_loop: bool = False  # another loop is around it, and `loop_pass` counts on through all of that one
    indices: tuple[str, ...] = ()  # the variables of those loops, where they were seen: "epoch=1", "i=2"
    outdated: bool = False  # the file has changed since; `code` is the old line, or empty where that is not known

    @property
    def expression(self) -> str:
        return self.code[slice(*self.underline)] if self.underline else self.code

    def same_line(self, other: Site | None) -> bool:
        return other is not None and (self.where, self.line) == (other.where, other.line)
