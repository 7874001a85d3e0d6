"""Digest any Python value by what it holds in memory.

A function counts by its instructions and by the values of the globals and closures that they
read, so comments, its name, its variables' names, its file and its neighbours do not. Installed
libraries count by name and version. What cannot be read raises `Unidentifiable`.
"""

import copyreg
import functools
import importlib
import io
import logging
import os
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from trusted_imagination._runtime import files
from trusted_imagination.identity import bytecode, origins

PLAIN = (type(None), bool, int, float, complex, type(...), type(NotImplemented), range)
# They change no result. Noise from a global generator is seeded by `defend`, or else refused.
INERT = (logging.Logger, type(threading.Lock()), type(threading.RLock()), io.TextIOBase)
GENERATORS = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]
DYNAMIC = (eval, exec, globals, __import__, importlib.import_module, sys.modules)
STAMP = "_digest_as_loaded"  # an attribute that names the rest


class Unidentifiable(Exception):
    """The message names the value that could not be read."""


class Digest(NamedTuple):
    held: str  # of what is in memory
    outside: str  # of the files and environment variables that its text names
    foreign: bool  # some of its code is neither this package's nor a library's


def digest(value: Any, named: Callable[[Any], str | None] = lambda module: None) -> Digest:
    """`named` may give a torch module a name, which then stands for all that it holds."""
    reader = _Reader(named)
    try:
        held = reader.read(value)
    except RecursionError:
        raise Unidentifiable("a value that is nested too deeply") from None
    # A name matters where text could refer to it, as a keyword argument does.
    names = sorted(f"{owner} {name}" for owner, name in reader.names if name in reader.texts)
    return Digest(files.digest([held, *names]), reader.outside(), reader.foreign)


class _Reader:
    def __init__(self, named: Callable[[Any], str | None]) -> None:
        self.named, self.foreign, self.reads_environment = named, False, False
        self.texts: set[str] = set()
        self.names: set[tuple[str, str]] = set()
        self.folders = {"."}
        self._done: dict[tuple[int, bool], tuple[str, Any]] = {}  # the value keeps its id its own
        self._open: list[tuple[int, bool]] = []

    def read(self, value: Any, built: bool = False) -> str:
        """A class that is only the type of an object is `built`: its `__init__` has had its say."""
        if type(value) is str:
            self.texts.add(value)
        if type(value) in (*PLAIN, str):
            return repr(value)
        if (key := (id(value), built)) in self._open:
            return f"{len(self._open) - self._open.index(key)} up"
        if key not in self._done:
            self._open.append(key)
            parts = self._class(value, built) if isinstance(value, type) else self._parts(value)
            self._done[key] = files.digest(parts), value
            self._open.pop()
            if isinstance(value, type | types.FunctionType):
                self.names.add((self._done[key][0], value.__name__))
        return self._done[key][0]

    def all(self, values: Iterable[Any]) -> list[str]:
        return [self.read(value) for value in values]

    def _parts(self, value: Any) -> Iterable[str | bytes]:
        kind, torch = type(value), sys.modules.get("torch")
        if any(value is each for each in DYNAMIC):
            raise Unidentifiable(f"code that it finds at run time, through {value!r:.50}")
        if value is os.environ or value is os.getenv:
            self.reads_environment = True
            return ["environment"]
        if isinstance(value, io.TextIOBase) and value.readable():
            raise Unidentifiable("an open file")
        generators = (*GENERATORS, torch and torch.default_generator)
        if isinstance(value, INERT) or any(value is each for each in generators):
            return ["inert"]
        if kind in (bytes, bytearray):
            return ["bytes", bytes(value)]
        if kind in (list, tuple):
            return [kind.__name__, *self.all(value)]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *self.all(value), *self.all(value.values())]
        if kind in (set, frozenset):
            return ["set", *sorted(self.all(value))]
        if isinstance(value, PurePath):
            return ["path", self.read(str(value))]
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if isinstance(value, types.MethodType):
            return ["method", *self.all([value.__func__, value.__self__])]
        if isinstance(value, property):
            return ["property", *self.all([value.fget, value.fset])]
        cached = hasattr(kind, "cache_clear") or hasattr(kind, "recompile")  # functools, numba
        if cached or isinstance(value, staticmethod | classmethod):
            return [kind.__name__, self.read(value.__wrapped__)]
        if isinstance(value, weakref.ref):
            return ["reference", self.read(value())]
        if isinstance(value, types.GetSetDescriptorType | types.MemberDescriptorType):
            return ["slot", value.__name__]
        if kind is np.ndarray and not value.dtype.hasobject:
            return [str(value.dtype), str(value.shape), value.tobytes()]
        if torch and (isinstance(value, torch.device) or value is torch.cuda.default_generators):
            return ["device"]  # which is part of the platform
        if torch and kind in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
            return self._tensor(value)
        if torch and isinstance(value, torch.nn.Module):
            return self._layer(value)
        return self._instance(value)

    def _tensor(self, tensor: Any) -> list[str | bytes]:
        if tensor.is_meta:
            raise Unidentifiable("a tensor that is not loaded")
        plain = tensor.dequantize() if tensor.is_quantized else tensor.detach()
        return [str(tensor.dtype), str(tensor.shape), files.tensor_bytes(plain)]

    def _layer(self, layer: Any) -> list[str]:
        if name := self.named(layer):
            return [name]
        # Hooks are filed under serial numbers, and torch's versions differ in their empty fields.
        state = {
            name: list(each.values()) if "_hooks" in name and isinstance(each, dict) else each
            for name, each in sorted(vars(layer).items())
            if getattr(type(layer), name, STAMP) is not each  # a default that was set again
            if name != STAMP and not (name[0] == "_" and (each is None or _is_empty(each)))
        }
        return [self.read(type(layer), built=True), self.read(state)]

    def _instance(self, value: Any) -> list[str]:
        kind, own = type(value), []
        if not origins.is_library(kind.__module__):
            # Our classes keep only caches from pickle. A user's may keep anything from it.
            reader: Any = object if origins.is_users(kind.__module__) else kind
            own = [self.read(kind, built=True), self.read(reader.__getstate__(value))]
            if not any(origins.is_library(x.__module__) for x in kind.__mro__[:-1]):
                return own
        try:
            reduce = copyreg.dispatch_table.get(kind)
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # whatever a library raises to refuse
            raise Unidentifiable(f"a {kind.__module__}.{kind.__qualname__}") from None
        if isinstance(recipe, str):
            return [origins.name(getattr(value, "__module__", None) or kind.__module__, recipe)]
        maker, arguments, *rest = recipe
        rest = [list(each) if isinstance(each, Iterator) else each for each in rest]
        return own + [self.read(x, built=x is kind) for x in (maker, *arguments, *rest)]

    def _class(self, kind: type, built: bool) -> list[str]:
        if origins.is_library(kind.__module__):
            patched = {
                name: each
                for base in kind.__mro__
                for name, each in vars(base).items()
                if isinstance(each, types.FunctionType) and origins.is_users(_home(each))
            }
            return [origins.name(kind.__module__, kind.__qualname__), self.read(patched)]
        self.foreign |= origins.is_users(kind.__module__)
        members = {
            name: each
            for name, each in sorted(vars(kind).items())
            if name != "_abc_impl" and not (name == "__init__" and built)
            if not name.startswith("__") or isinstance(each, types.FunctionType)
            if name not in ("__repr__", "__annotate_func__")
        }
        return ["class", self.read(members), *(self.read(x, built) for x in kind.__bases__)]

    def _module(self, module: types.ModuleType) -> list[str]:
        if origins.is_library(module.__name__):
            return [origins.name(module.__name__, "")]
        members = {name: x for name, x in sorted(vars(module).items()) if not name.startswith("__")}
        return ["module", self.read(members)]

    def _function(self, function: types.FunctionType) -> list[str]:
        code, home = function.__code__, _home(function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        free = {name: cell.cell_contents for name, cell in cells.items() if _is_filled(cell)}
        if origins.is_library(home):
            if getattr(sys.modules.get(home), function.__qualname__, None) is function:
                return [origins.name(home, function.__qualname__)]
            return [origins.name(home, code.co_qualname), *self.all(free.values())]  # a decorator's
        self.foreign |= origins.is_users(home)
        free.pop("__class__", None)  # of `super()`
        parts = self.all([function.__defaults__, function.__kwdefaults__])
        parts.append(self.read({k: x for k, x in vars(function).items() if not k.startswith("__")}))
        for operation, argument in bytecode.instructions(code, function.__globals__, free):
            if operation == "__file__":
                self.folders.add(str(Path(argument).parent))
            parts += [operation] if operation == "__file__" else [operation, self.read(argument)]
        whole = files.digest(parts)
        self.names |= {(f"{whole} {i}", x) for i, x in enumerate(bytecode.parameters(code))}
        return [whole]

    def outside(self) -> str:
        texts = [text for text in self.texts if 0 < len(text) < 1024 and "\0" not in text]
        variables = {x: os.environ[x] for x in texts if self.reads_environment and x in os.environ}
        paths = [text for text in (*texts, *variables.values()) if "." in text or "/" in text]
        folders = self.folders | set(filter(os.path.isdir, paths))
        named = {(x, os.path.join(folder, x)) for folder in folders for x in paths}  # noqa: PTH118
        found = {f"{x} {_file(path)}" for x, path in named if os.path.isfile(path)}  # noqa: PTH113
        return files.digest([*sorted(found), repr(sorted(variables.items()))])


def _file(path: str) -> str:
    status = Path(path).stat()
    return _content(str(Path(path).resolve()), status.st_size, status.st_ctime_ns)


@functools.cache
def _content(path: str, *_: int) -> str:
    try:
        with Path(path).open("rb") as file:
            return files.digest(iter(lambda: file.read(1 << 24), b""))
    except PermissionError:
        return "unreadable"


def _home(function: types.FunctionType) -> str:
    return str(function.__globals__.get("__name__"))  # a decorator copies `__module__`


def _is_empty(value: Any) -> bool:
    return isinstance(value, dict | set) and not value


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()
