"""From recorded stacks to the source lines that a report shows."""

from __future__ import annotations

from dataclasses import replace

from ..._compat.ipython_private import CELL_MAGIC_CALL, TIMED_FILES, body_of_magic
from ..._compat.torch_private import name_before_compiling
from ..._facts import Site
from ..._record.reader import CallStack, Moment, Reader
from ..._source.compiled_code import Call, Origin, origin_of
from ..._source.documents import Extent, where_is
from ..._source.running_code import syntax_in
from ..._source.texts import Version, current_version
from ..._source.tree import SyntaxNode, document_of, scope_of
from .calls import MOST_CALLERS, compiled_call, is_in_layer, library_call, user_calls, visits_are_passes
from .training_loops import TrainingLoops


class Sources:
    """Makes the `Site` of a moment, a stack or a call, and remembers which file each site is in."""

    def __init__(self, reader: Reader) -> None:
        self._loops = TrainingLoops(reader)
        self._sites: dict[CallStack, Site | None] = {}
        self._lines: dict[tuple[int, int], tuple[Call, Site]] = {}  # the call keeps the id in its key valid
        self._quoted: dict[str, Version] = {}  # by `Site.where`
        self._outdated: set[str] = set()
        self.present_lines: dict[tuple[str, int], int] = {}  # by file name and the line that running code gives
        self.filenames: dict[str, str] = {}  # by `Site.where`
        self.labels: dict[str, str] = {}  # each `Site.where` by file name, for a trial, which has no shell to ask

    def at(self, moment: Moment | None) -> Site | None:
        """The site of a moment, which also tells which run of the line and which pass of the loop it was."""
        if moment is None:
            return None
        stack = moment.stack
        site = self.of(stack)
        if site is None:
            return None
        if moment.is_script:
            site = replace(site, opaque="TorchScript")
        if moment.visit and stack.visits > 1 and visits_are_passes(stack):
            site = replace(site, visit=moment.visit, visits=stack.visits)
        if found := self._loops.pass_of(moment):
            loop = Site(where=self.of_call(found.call).where, line=found.loop.lineno, code="")
            site = replace(site, loop=loop, loop_pass=found.number, is_inner_loop=found.is_inner, indices=found.indices)
        return site

    def of(self, stack: CallStack) -> Site | None:
        """The user's innermost line in a stack, with its callers."""
        if stack not in self._sites:
            self._sites[stack] = self._resolve(stack)
        return self._sites[stack]

    def of_call(self, call: Call) -> Site:
        """The line of one call, with its running expression underlined."""
        key = (id(call.code), call.instruction)
        if key not in self._lines:
            self._lines[key] = call, self._read(call)
        return self._lines[key][1]

    def of_syntax(self, node: SyntaxNode) -> Site:
        """The line of a node that was found by reading the source."""
        document = document_of(node)
        where = self.labels.get(document.filename) or where_is(document.filename)
        self.filenames[where] = document.filename
        extent = document.extent(node)
        text = document.lines[extent[0] - 1].rstrip()
        site = Site(where=where, line=extent[0], code=text.strip(), function=getattr(scope_of(node), "name", None))
        return _underlined(site, extent, indent=len(text) - len(site.code))

    def changed_files(self) -> frozenset[str]:
        """Each `Site.where` whose present text is not what ran."""
        edited = {where for where, version in self._quoted.items() if _is_replaced(version)}
        return frozenset(self._outdated | edited)

    def _read(self, call: Call) -> Site:
        filename = call.code.co_filename
        where = self.labels.get(filename) or where_is(filename)
        self.filenames[where] = filename
        name = name_before_compiling(call.code)
        is_top_level = name.startswith(("<module>", "<cell line"))
        origin = origin_of(call)
        self._note(where, call, origin)
        text = origin.version.line(origin.call.line).rstrip() if origin.version else ""
        site = Site(
            where=where,
            line=origin.call.line,
            code=text.strip(),
            function=None if is_top_level else name,
            outdated=origin.is_outdated,
        )
        node = syntax_in(origin) if text else None
        if origin.version is None or node is None:
            return site
        return _underlined(site, origin.version.document.extent(node), indent=len(text) - len(site.code))

    def _note(self, where: str, call: Call, origin: Origin) -> None:
        """Remember what the fixes must know of a file that may have been edited."""
        line = self.present_lines.setdefault((call.code.co_filename, call.line), origin.call.line)
        is_ambiguous = line != origin.call.line  # each function that `%autoreload` has patched counts from line 1
        if origin.version is None or origin.is_outdated or is_ambiguous:
            self._outdated.add(where)
        elif origin.version.written:
            self._quoted.setdefault(where, origin.version)

    def _resolve(self, stack: CallStack) -> Site | None:
        calls = user_calls(stack)
        library = library_call(stack)
        library_site = self.of_call(library) if library else None
        if not calls:  # the whole program is an installed package
            return library_site

        site = self._users_line(calls[0], calls)
        is_anonymous = site.function is not None and site.function.startswith("<")
        if is_anonymous and len(calls) > 1 and calls[1].line == calls[0].line:  # a comprehension, or a lambda
            site = replace(site, function=self.of_call(calls[1]).function)
        if compiled := compiled_call(stack, within=calls[0]):
            site = replace(site, opaque=f"the compiled {name_before_compiling(compiled.code)}()")
        return replace(site, callers=self._callers(calls), in_layer=is_in_layer(stack), library=library_site)

    def _callers(self, calls: list[Call]) -> tuple[Site, ...]:
        """The lines that led to the first of the user's calls. A comprehension is a second frame on its line."""
        innermost_on_line = {(call.code.co_filename, call.line): call for call in reversed(calls)}
        callers = [call for call in calls[1:] if innermost_on_line[call.code.co_filename, call.line] is call]
        sites = [self._users_line(call, calls) for call in callers[:MOST_CALLERS]]
        return tuple(site for site in sites if site.code and not site.code.startswith(CELL_MAGIC_CALL))

    def _users_line(self, call: Call, calls: list[Call]) -> Site:
        return self._in_timed_cell(call, calls) or self.of_call(call)

    def _in_timed_cell(self, call: Call, calls: list[Call]) -> Site | None:
        """The line of a call in the body of `%%time`. That keeps no source, but the call of the magic holds it."""
        if call.code.co_filename not in TIMED_FILES or call.code.co_name != "<module>":
            return None
        outer = calls[calls.index(call) + 1 :]
        magic = self.of_call(outer[0] if outer else call)
        lines = (body_of_magic(magic.code) or "").split("\n")
        leading_blanks = next((position for position, text in enumerate(lines) if text.strip()), len(lines))
        line = call.line + leading_blanks
        if line > len(lines):
            return None
        return Site(where=magic.where, line=magic.line + line, code=lines[line - 1].strip())


def _is_replaced(version: Version) -> bool:
    return current_version(version.filename) is not version


def _underlined(site: Site, extent: Extent, indent: int) -> Site:
    """The site with the extent of the running expression, which may begin on an earlier line or end on a later one."""
    line, column, end_line, end_column = extent
    if not line <= site.line <= end_line:
        return site
    left = column - indent if line == site.line else 0
    right = end_column - indent if end_line == site.line else len(site.code)
    return replace(site, underline=(left, right), extent=extent)
