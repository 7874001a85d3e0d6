"""Make sure that the code which plays an episode is the code that its key names.

A key is made from the files on disk. A process runs what they held when it imported them.
"""

import importlib.util
import sys
from collections.abc import Iterable, Mapping
from importlib.machinery import ModuleSpec

from trusted_imagination._runtime import files

_seen: dict[str, tuple[ModuleSpec | None, str]] = {}  # a reload gives a module a new spec


def current(modules: Iterable[str]) -> dict[str, str]:
    """The digests of these modules' files. One that was edited while in use is an error."""
    digests = {}
    for name in modules:
        if not (path := _file(name)):
            continue
        digests[name] = now = files.code_hash([path])
        module = sys.modules.get(name)
        spec = getattr(module, "__spec__", None)
        spec_then, then = _seen.get(path, (None, now))
        if module and now != then and (spec_then is None or spec_then is spec):
            raise RuntimeError(
                f"{path} has changed since this process imported it, so the old code would play "
                "under the new code's name. Restart Python, or the Dask workers."
            )
        _seen[path] = spec, now
    return digests


def check(expected: Mapping[str, str]) -> None:
    """In a worker: refuse to play with other code than the driver's."""
    # The classes of a script reach a worker whole, and not from its file.
    for name, digest in current(name for name in expected if name != "__main__").items():
        if digest != expected[name]:
            raise RuntimeError(
                f"A worker's {_file(name)} is not the one that this run began with. Give every "
                "machine the same code, and do not edit it during a run."
            )


def _file(name: str) -> str | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:  # its classes came whole
        return None
    return spec.origin if spec and spec.has_location else None
