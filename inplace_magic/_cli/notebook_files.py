"""Reads a notebook, however it was saved."""

from __future__ import annotations

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import nbformat

from .faults import UsageFault


def read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageFault(f"cannot open {path}: {error.strerror}") from None


def parse_notebook(content: bytes, path: Path) -> Any:
    """In the current format, with no outputs."""
    try:
        data = json.loads(content)  # from bytes, it also copes with a BOM and UTF-16
    except UnicodeDecodeError:
        raise UsageFault(f"{path} is not a notebook: it is not text in UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageFault(f"{path} {_why_not_json(content, error)}") from None
    if not isinstance(data, dict) or type(data.get("nbformat")) is not int:
        raise UsageFault(f"{path} is not a notebook: it is JSON with no nbformat number")
    if data["nbformat"] > nbformat.current_nbformat:
        raise UsageFault(f"{path} is in nbformat {data['nbformat']}, which is newer than the installed nbformat reads")
    try:
        notebook = _cleared(data)
    except (nbformat.ValidationError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageFault(f"{path} is a damaged notebook: {str(error).splitlines()[0]}") from None
    language = notebook.metadata.get("kernelspec", {}).get("language") or "python"
    if not str(language).lower().startswith("python"):
        raise UsageFault(f"{path} is a notebook in {language}, not in Python")
    return notebook


def _why_not_json(content: bytes, error: Exception) -> str:
    text = content.removeprefix(b"\xef\xbb\xbf").strip()
    if not text:
        return "is empty"
    if text.startswith(b"{"):
        return f"is truncated or damaged: its JSON breaks off ({error})"
    return "is not a notebook: it is not JSON"


def _cleared(data: dict[str, Any]) -> Any:
    # Colab, Kaggle and VS Code all bend the schema in ways that do no harm, and nbformat would complain of each.
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            read = nbformat.reads(json.dumps({"metadata": {}, **data}), as_version=nbformat.current_nbformat)
    finally:
        logging.disable(logging.NOTSET)
    makers: dict[str, Any] = {"code": nbformat.v4.new_code_cell, "markdown": nbformat.v4.new_markdown_cell}
    notebook = nbformat.v4.new_notebook()
    notebook.metadata = read.metadata
    notebook.metadata.pop("widgets", None)  # the state of outputs that are gone
    for old in read.cells:
        cell = makers.get(old.cell_type, nbformat.v4.new_raw_cell)(old.source.replace("\r\n", "\n"))
        cell.update({key: old[key] for key in ("metadata", "attachments") if key in old})
        notebook.cells.append(cell)
    return notebook
