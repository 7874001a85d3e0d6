"""What a function does, read from its bytecode. Its source file may have changed since."""

import builtins
import dis
import importlib
import inspect
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from trusted_imagination.identity import origins

IDLE = ("NOP", "EXTENDED_ARG", "RESUME", "NOT_TAKEN", "MAKE_CELL")  # layout and names move these
ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


def parameters(code: types.CodeType) -> tuple[str, ...]:
    stars = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]


def instructions(
    code: types.CodeType,
    scope: Mapping[str, Any],
    free: Mapping[str, Any],
    numbers: dict[str, int] | None = None,
) -> Iterator[tuple[str, Any]]:
    """Operations with their arguments: variables by number, and globals and closures by value."""
    numbers = {} if numbers is None else numbers

    def numbered(*names: str) -> tuple[int, ...]:
        return tuple(numbers.setdefault(name, len(numbers)) for name in names)

    shape = code.co_argcount, code.co_kwonlyargcount, code.co_exceptiontable
    yield (
        "function",
        (*shape, code.co_flags & ~inspect.CO_NESTED & 0xFFF, numbered(*parameters(code))),
    )
    every = [each for each in dis.get_instructions(code) if each.opname not in IDLE]
    left, imported = deque(every), None
    constants: deque[Any] = deque(maxlen=2)  # an import's level and members come just before it
    while left:
        operation, value, opcode = (this := left.popleft()).opname, this.argval, this.opcode
        is_global = operation in ("LOAD_GLOBAL", "LOAD_NAME")
        if is_global and value == "__file__":
            yield value, scope.get(value, "")
        elif is_global or (operation == "LOAD_DEREF" and value in free):
            value = scope.get(value, getattr(builtins, value, value)) if is_global else free[value]
            # Of a module, only the member that is used.
            while isinstance(value, types.ModuleType) and left[0].opname in ATTRIBUTE:
                if not hasattr(value, left[0].argval):
                    break
                value = getattr(value, left.popleft().argval)
            yield "value", value
        elif operation == "IMPORT_NAME":
            level, members = constants
            imported = _imported("." * level + value, scope.get("__package__"))
            yield operation, None if members else imported
        elif operation == "IMPORT_FROM" and isinstance(imported, types.ModuleType):
            member = getattr(imported, value, imported)
            yield (
                operation,
                _imported(f".{value}", imported.__name__) if member is imported else member,
            )
        elif operation == "IMPORT_FROM":
            yield operation, (imported, value)
        elif isinstance(value, types.CodeType):
            outer = {name: each for name, each in free.items() if name in value.co_freevars}
            yield from instructions(value, scope, outer, numbers)
            yield "end", None
        elif opcode in dis.haslocal or opcode in dis.hasfree:
            yield operation, numbered(*value) if isinstance(value, tuple) else numbered(value)
        elif opcode in dis.hasjrel:
            yield operation, sum(each.offset < value for each in every)
        else:
            constants.append(value)
            # dis leaves the argument of KW_NAMES unresolved in Python 3.11.
            yield operation, code.co_consts[this.arg or 0] if opcode in dis.hasconst else value


def _imported(name: str, package: str | None) -> types.ModuleType | str:
    """A user's module. Any other counts by its name, and is not imported for this."""
    if not origins.is_users(package or "" if name.startswith(".") else name):
        return name
    try:
        return importlib.import_module(name, package)
    except ImportError:
        return name
