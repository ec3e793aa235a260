"""This module finds the id of every finding that the source can report."""

import ast
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from gpu_lifecycle.catalog import BUILT_IN

_PACKAGES = ("gpu_lifecycle", "gpu_components", "gpu_policies")
_RECORDS = ("Finding", "Incident")  # Each takes a finding's id first.
# The expressions that pass on an id which is found elsewhere.
_PASSED_ON = re.compile(r"incident\.id|.*\.duplicate_id")


def all_ids() -> set[str]:
    files = (file for name in _PACKAGES for file in Path(import_module(name).__file__).parent.rglob("*.py"))
    texts = {file: file.read_text(encoding="utf-8") for file in files}
    found = {each for file, text in texts.items() for each in ids_in(text, str(file))}
    return found | {entry.neighbours.duplicate_id for entry in BUILT_IN.values()}


def ids_in(source: str, origin: str) -> Iterator[str]:
    """Yield the ids in one module. An id that cannot be traced to its text is an error, so that none is overlooked."""
    if not any(f"{name}(" in source for name in _RECORDS):
        return
    module = ast.parse(source)
    for call in (node for node in ast.walk(module) if isinstance(node, ast.Call)):
        if ast.unparse(call.func).rpartition(".")[2] in _RECORDS:
            given = call.args[0] if call.args else next(each.value for each in call.keywords if each.arg == "id")
            ids = list(_texts(given, module))
            if not ids and not _PASSED_ON.fullmatch(ast.unparse(given)):
                raise ValueError(f"{origin}:{call.lineno}: cannot tell this finding's id. Write it out in the call.")
            yield from ids


def _texts(node: ast.AST | None, module: ast.Module) -> Iterator[str]:
    """Yield the id-like texts that an expression can take, following its names through the module."""
    match node:
        case ast.Constant(value=str(text)) if re.fullmatch(r"[a-z][a-z0-9-]*", text):
            yield text
        case ast.JoinedStr(values=[ast.Constant(value=prefix), ast.FormattedValue(value=ast.Attribute(attr=part))]):
            yield prefix + part.upper()
        case ast.IfExp():
            yield from (*_texts(node.body, module), *_texts(node.orelse, module))
        case ast.Tuple(elts=parts) | ast.Dict(values=parts):
            yield from (text for part in parts for text in _texts(part, module))
        case ast.Subscript(value=inner) | ast.Call(func=inner):
            yield from _texts(inner, module)
        case ast.Name(id=name):
            yield from (text for value in _values_of(name, module) for text in _texts(value, module))


def _values_of(name: str, module: ast.Module) -> Iterator[ast.AST | None]:
    for node in ast.walk(module):
        match node:
            case ast.Assign(targets=[target], value=value) | ast.For(target=target, iter=value):
                if any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(target)):
                    yield value
            case ast.FunctionDef() if node.name == name:
                yield from (each.value for each in ast.walk(node) if isinstance(each, ast.Return))
            case ast.ImportFrom() if name in (each.name for each in node.names):
                yield ast.Constant(getattr(import_module(node.module), name))
