"""The user's program with some fixes applied, and the way from its lines back to the user's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..._facts import Finding, Switch
from ..._fix.editing.splices import line_origins
from ..._fix.proposals import Proposal
from ..._fix.workspace import Workspace
from ..._render.messages import unverified
from ..protocol import Ending

CauseKey = tuple[str, str | None, int | None, str | None]  # kind, document, line, layer


@dataclass(frozen=True, eq=False)
class EditedProgram:
    workspace: Workspace
    switches: tuple[Switch, ...] = ()
    origins: Mapping[str, list[int]] = field(default_factory=dict)  # of each line of each edited document

    def plus(self, proposal: Proposal) -> EditedProgram:
        documents, origins = [], dict(self.origins)
        for where, text in proposal.texts.items():
            document = self.workspace[where]
            documents.append(replace(document, text=text, typed=None))
            origins[where] = [self.original_line(where, line) for line in line_origins(document, proposal.splices)]
        switch = proposal.candidate.switch
        switches = (*self.switches, switch) if switch else self.switches
        return EditedProgram(self.workspace.with_documents(documents), switches, origins)

    def original_line(self, where: str, line: int) -> int:
        """The user's line that this one was, or was made from."""
        return self.origins[where][line - 1] if where in self.origins else line

    def edited_line(self, where: str, original: int) -> int:
        """The last line that comes from this one of the user's, since an edit puts its new lines in front."""
        lines = [line for line, origin in enumerate(self.origins.get(where, ()), 1) if origin == original]
        return lines[-1] if lines else original

    def new_lines(self, where: str) -> list[int]:
        """The numbers of the lines that fixes have written."""
        original = self.workspace.load(where)
        old = set(original.lines if original else ())
        edited = self.workspace.edited.get(where)
        return [number for number, line in enumerate(edited.lines if edited else (), 1) if line not in old]

    def words_of_new_lines(self) -> set[str]:
        words = set()
        for where, document in self.workspace.edited.items():
            for line in self.new_lines(where):
                words.update(re.findall(r"\w+", document.lines[line - 1]))
        return words

    def place_of(self, ending: Ending) -> tuple[str | None, int]:
        """The user's document and line at which a trial of this version ended."""
        return ending.where, self.original_line(ending.where, ending.line) if ending.where else 0

    def in_words(self, ending: Ending) -> str:
        """As in "line 7 of Cell In[2] reads input"."""
        return unverified.at_line(*self.place_of(ending), ending.reason)

    def cause(self, finding: Finding) -> CauseKey:
        """Equal for the same bug in any version. The layers that one line calls are separate causes."""
        site = finding.mutation.site
        if site is None:
            return finding.kind, None, None, None
        layer = finding.mutation.module if site.in_layer else None
        return finding.kind, site.where, self.original_line(site.where, site.line), layer
