"""Turning a class that was defined in a notebook or a script into a module, so that it is a part like any other."""

import ast
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from sgg.errors import InputError

CURE = "Pass it as an option, or move the class into a file and name it as module:Class."


def module_source(kind: type) -> str:
    """The class's source, after that of the imports, constants, functions and classes that it uses."""
    statements: dict[str, str] = {}
    started: set[str] = set()

    def add(name: str, value: Any) -> None:
        if name in started:
            return
        started.add(name)
        if not is_in_main(value):
            statements[name] = _statement(name, value, kind)
            return
        source, known = _definition(value)
        for each in sorted(known.keys() & set(_global_names(symtable.symtable(source, name, "exec"))) - {name}):
            add(each, known[each])
        statements[name] = source if name == value.__name__ else f"{source}\n{name} = {value.__name__}"
        if isinstance(value, type):
            statements[name] += "".join(f"\n{line}" for line in _attributes(name, value))

    add(kind.__name__, kind)
    return "\n\n".join(statements.values()) + "\n"


def is_in_main(value: object) -> bool:
    return isinstance(value, type | FunctionType) and value.__module__ == "__main__"


def _definition(value: type | FunctionType) -> tuple[str, dict[str, Any]]:
    """A class's or function's source, and the globals that it sees. A class is found by its methods."""
    members = vars(value).values() if isinstance(value, type) else [value]
    for function in (inspect.unwrap(each) for each in members if isinstance(each, FunctionType)):
        lines, number = linecache.getlines(function.__code__.co_filename), function.__code__.co_firstlineno
        for node in ast.parse("".join(lines)).body:
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
                first = min(each.lineno for each in (node, *node.decorator_list))
                if first <= number <= (node.end_lineno or first):
                    return "".join(lines[first - 1 : node.end_lineno]).rstrip(), function.__globals__
    raise InputError(
        f"The source of {value.__name__} cannot be found. Define it at the top level of a cell or a script, with at "
        "least one method, or move it into a file and name it as module:Class."
    )


def _attributes(name: str, kind: type) -> Iterator[str]:
    """Lines that give a class's attributes their present values, which a later cell may have changed."""
    for attribute, value in vars(kind).items():
        inner = getattr(value, "fget", None) or getattr(value, "func", value)  # of a property
        is_of_body = getattr(inner, "__qualname__", "") == f"{kind.__qualname__}.{attribute}"
        is_pythons = attribute.startswith(("__", "_abc_")) and not callable(value)
        if not (is_of_body or is_pythons or attribute.startswith("__annotate")):
            yield _constant(f"{name}.{attribute}", value, kind)


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for child in table.get_children():
        yield from _global_names(child)


def _statement(name: str, value: Any, user: type) -> str:
    """A line that gives a name its value: an import, or a plain constant."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    module, own_name = getattr(value, "__module__", None), getattr(value, "__name__", "")
    if module and getattr(sys.modules.get(module), own_name, None) is value:
        return f"from {module} import {own_name} as {name}"
    return _constant(name, value, user)


def _constant(name: str, value: Any, user: type) -> str:
    if type(value) is float:  # which may be infinite
        return f"{name} = float('{value!r}')"
    with suppress(ValueError, SyntaxError):
        if type(constant := ast.literal_eval(repr(value))) is type(value) and constant == value:
            return f"{name} = {value!r}"
    raise InputError(f"{user.__name__} uses the variable '{name}', which cannot be stored with a model. {CURE}")
