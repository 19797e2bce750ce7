"""The reference of the Python API, from the source's signatures and docstrings."""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import headrace
import headrace.scaling
import headrace.testing

INTRODUCTION = """\
# Python API

Keywords that a signature leaves open are [options](options.md).
"""
_FOR_PROGRAMS = (
    "run consume Service Ingest Status Health Batch Record Transaction Retry dead_letters DeadLetter replay "
    "Replayed"
)
_FOR_POLICIES = "Policy Rules Situation Load Proposal"
_LINE = 100


def page() -> str:
    programs = _FOR_PROGRAMS.split()
    errors = [name for name in headrace.__all__ if _is_error(getattr(headrace, name))]
    groups = {
        "Running ingests": (headrace, programs),
        "Errors": (headrace, errors),
        "Scaling policies": (headrace.scaling, _FOR_POLICIES.split()),
        "Connectors and sinks": (headrace, sorted({*headrace.__all__} - {*programs, *errors})),
        "The testing kit": (headrace.testing, headrace.testing.__all__),
    }
    blocks = [INTRODUCTION.strip()]
    for title, (module, names) in groups.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += [f"### {module.__name__}.{name}", *_describe(getattr(module, name))]
    return "\n\n".join(blocks) + "\n"


def _is_error(thing: Any) -> bool:
    return inspect.isclass(thing) and issubclass(thing, Exception)


@cache
def _definitions(path: str) -> dict[str, Any]:
    """From the source and not from the objects, whose spelling depends on the version of Python."""
    return {node.name: node for node in ast.parse(Path(path).read_text()).body if hasattr(node, "name")}


def _describe(thing: Any) -> Iterator[str]:
    if not (isinstance(thing, type) or inspect.isfunction(thing)):
        yield f"`{thing!r}`"
        return
    node = _definitions(inspect.getfile(thing))[thing.__name__]
    if not isinstance(node, ast.ClassDef):
        yield _code(_signature(node))
        yield from _docstring(node)
        return
    bases = ", ".join(map(ast.unparse, node.bases))
    lines = [f"class {node.name}({bases})" if bases else f"class {node.name}"]
    lines += [f"    {ast.unparse(each)}" for each in node.body if _is_field(each)]
    yield _code("\n".join(lines))
    yield from _docstring(node)
    for method in filter(_is_method, node.body):
        yield _code(_signature(method, owner=node.name))
        yield from _docstring(method)


def _is_field(node: Any) -> bool:
    return isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_")


def _is_method(node: Any) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    return node.name == "__init__" or not node.name.startswith(("_", "test_"))


def _signature(node: Any, owner: str | None = None) -> str:
    marks = {ast.unparse(each) for each in node.decorator_list}
    name = owner if node.name == "__init__" else ".".join(filter(None, (owner, node.name)))
    start = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}{name}"
    end = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    end += "  # required" * ("abstractmethod" in marks)
    if "property" in marks:
        return start + end.replace(" ->", ":")
    parameters = [each for each in _split(ast.unparse(node.args)) if each not in ("self", "cls")]
    parameters = [re.sub(r"^(\w+: [^=]+)=", r"\1 = ", each) for each in parameters]
    line = f"{start}({', '.join(parameters)}){end}"
    if len(line) <= _LINE:
        return line
    return "\n".join([f"{start}(", *(f"    {each}," for each in parameters), f"){end}"])


def _split(parameters: str) -> list[str]:
    """At the commas that are outside all brackets."""
    found: list[str] = []
    for part in filter(None, parameters.split(", ")):
        if found and sum(map(found[-1].count, "[({")) > sum(map(found[-1].count, "])}")):
            found[-1] += f", {part}"
        else:
            found.append(part)
    return found


def _docstring(node: Any) -> list[str]:
    return [text] if (text := ast.get_docstring(node)) else []


def _code(text: str) -> str:
    return f"```text\n{text}\n```"
