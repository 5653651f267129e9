"""Everything that a fix will change. Making a plan changes nothing, so a fix that cannot be applied costs nothing."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType

from torch.nn import Module

from ..._compat.ipython_private import Shell, cell_files, file_for_fixed_cell, labelled_files, register_fixed_cell
from ..._compat.torch_private import hook_tables_of
from ..._diagnose.names.names import Names
from ..._facts import Cell, Fix, Outdated
from ..._fix.applying.files import CannotApply, FileChange, file_change, file_with, write_all
from ..._fix.applying.live_objects import (
    classes_with,
    codes_in,
    fits,
    functions_made_from,
    layers_of_switch,
    live_modules,
)
from ..._fix.applying.outdated import Redefinition
from ..._fix.applying.reach import edited_text
from ..._fix.workspace import Workspace
from ..._source.compiled_code import actions_of
from ..._source.documents import Document
from ..._source.fragments import compiled, definitions_in
from ..._source.texts import current_version


@dataclass
class Plan:
    files: list[FileChange] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)  # with their fixed text, in the order in which they ran
    codes: dict[FunctionType, CodeType] = field(default_factory=dict)  # those that only move to other lines too
    functions: list[str] = field(default_factory=list)  # the names of those whose code changes
    methods: list[tuple[type, str, object]] = field(default_factory=list)  # for old classes to gain, by name
    layers: list[Module] = field(default_factory=list)
    old_hooks: list[tuple[dict[int, object], int]] = field(default_factory=list)  # each by its table and its key

    def carry_out(self, shell: Shell) -> None:
        """Only writing the files can fail, so that comes first."""
        write_all(self.files)
        for cell in self.cells:
            register_fixed_cell(shell, cell.where, cell.source)
        for function, code in self.codes.items():
            function.__code__ = code
        for kind, name, method in self.methods:
            setattr(kind, name, method)
        for layer in self.layers:
            vars(layer)["inplace"] = False
        for table, key in self.old_hooks:
            del table[key]


def plan_for_fix(fix: Fix, workspace: Workspace, shell: Shell) -> Plan:
    """Raises `CannotApply` where the code is no longer what the fix was made for."""
    plan = Plan()
    edited = {edit.where for edit in fix.edits}
    in_order = [*sorted(edited.difference(workspace.cells)), *reversed(workspace.cells)]
    variables = dict(shell.user_ns)
    for document in (workspace[where] for where in in_order if where in edited):
        edits = [edit for edit in fix.edits if edit.where == document.where]
        text = edited_text(document, edits)
        if document.typed is None:
            plan.files.append(file_change(file_with(document.where, document.filename, document.text), edits))
            _plan_functions(plan, document, compiled(text, document.filename), [document.filename])
            variables = {**_globals_of(document.filename), **variables}
        else:
            _require_no_newer_definition(document, text, workspace)
            cell = Cell(document.where, Cell(document.where, document.typed).edited(tuple(edits)))
            plan.cells.append(cell)
            code = compiled(text, file_for_fixed_cell(cell.where, cell.source), shell.compile.flags)
            _plan_functions(plan, document, code, _files_with_text_of(document))
    for switch in fix.switches:
        plan.layers += [layer for layer in layers_of_switch(switch, variables) if vars(layer).get("inplace")]
    return plan


def plan_for_redefinition(found: Redefinition, outdated: Outdated, shell: Shell) -> Plan:
    """Gives the functions of an old definition the code of the new one. A hook is not left on a layer twice."""
    plan = Plan()
    new_codes = codes_in(compiled(found.new_cell.text, found.new_cell.filename, shell.compile.flags))
    new_functions = functions_made_from(found.new_cell.text, [found.new_cell.filename])
    for function, path in functions_made_from(found.old_cell.text, _files_with_text_of(found.old_cell)).items():
        if path[0][0] == found.old.name and path in new_codes:
            _plan_code(plan, function, new_codes[path])
    _plan_added_methods(plan, found, shell)
    successors = {function for function, path in new_functions.items() if path[0][0] == found.new.name}
    for table in (table for module in live_modules() for table in hook_tables_of(module)):
        hooks = {key: hook for key, hook in table.items() if isinstance(hook, FunctionType)}
        if not successors.isdisjoint(hooks.values()):
            plan.old_hooks += [(table, key) for key, hook in hooks.items() if hook in plan.codes]
    if outdated.layer:
        names = Names([dict(shell.user_ns)])
        plan.layers = [layer for layer in names.modules() if outdated.layer in names.paths(layer)]
    return plan


def _plan_added_methods(plan: Plan, found: Redefinition, shell: Shell) -> None:
    name = found.new.name
    members = getattr(shell.user_ns.get(name), "__dict__", {})
    for method in found.added_methods:
        old_classes = classes_with(plan.codes, name)
        if method.name not in members or not old_classes:
            raise CannotApply(f"the old class `{name}` cannot be given the new method `{method.name}`")
        plan.methods += [(kind, method.name, members[method.name]) for kind in old_classes]
        plan.functions.append(f"{name}.{method.name}")


def _plan_functions(plan: Plan, document: Document, module: CodeType, filenames: list[str]) -> None:
    new_codes = codes_in(module)
    for function, path in functions_made_from(document.text, filenames).items():
        if path in new_codes:
            _plan_code(plan, function, new_codes[path])


def _plan_code(plan: Plan, function: FunctionType, code: CodeType) -> None:
    if not fits(function, code):
        raise CannotApply(f"the new code of `{function.__qualname__}` needs other variables of the function around it")
    if _arguments(code) != _arguments(function.__code__):
        raise CannotApply(f"the new `{function.__qualname__}` takes other arguments")
    plan.codes[function] = code
    if actions_of(code) != actions_of(function.__code__) and function.__qualname__ not in plan.functions:
        plan.functions.append(function.__qualname__)


def _arguments(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _require_no_newer_definition(document: Document, fixed_text: str, workspace: Workspace) -> None:
    """Refuse if a cell that has run since the report defines an edited class or function in yet another way."""
    old, fixed = definitions_in(document), definitions_in(Document(document.where, document.filename, fixed_text))
    edited = [name for name in fixed if fixed[name] != old.get(name)]
    for where, filename in cell_files().items():
        newer = {} if where in workspace.cells else definitions_in(current_version(filename).document)
        for name in edited:
            if name in newer and newer[name] not in (old.get(name), fixed[name]):
                raise CannotApply(f"{where} has defined `{name}` again since the report")


def _files_with_text_of(cell: Document) -> list[str]:
    """Each run of a cell may have a file name of its own."""
    twins = [filename for _, filename in labelled_files() if current_version(filename).text == cell.text]
    return [cell.filename, *twins]


def _globals_of(filename: str) -> dict[str, object]:
    scopes = (vars(module) for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    return next((scope for scope in scopes if scope.get("__file__") == filename), {})
