"""Whose code a module is: a library's, this package's, or the user's."""

import functools
import importlib.util
import sys
from pathlib import Path

from trusted_imagination._runtime import files

PACKAGE = __name__.partition(".")[0]
# They count as libraries: the first are plumbing, and the simulator has a fingerprint of its own.
OPAQUE = tuple(f"{PACKAGE}.{x}" for x in ("_runtime.workers", "_runtime.processes", "sim."))
GENERATED = ("namedtuple_", "_cython_", "pybind11_builtins")  # modules that have no file
UNVERSIONED = ("torch", "numpy", "jaxtyping", "pydantic", PACKAGE)  # so that episodes can travel


def is_users(module: str) -> bool:
    return module.partition(".")[0] != PACKAGE and not is_library(module)


def is_library(module: str) -> bool:
    top = module.partition(".")[0]
    if top == PACKAGE:
        return module.startswith(OPAQUE)
    if top in sys.stdlib_module_names or top.startswith(GENERATED):
        return True
    site = _site(_place(top))
    return site is not None and top not in _from_source(site)


def name(module: str, member: str) -> str:
    """A library's function or class, with the version and the file that it comes from."""
    top = module.partition(".")[0]
    if top.startswith(GENERATED):
        return member
    if top in UNVERSIONED or top in sys.stdlib_module_names:
        return f"{top} {member or module}"
    source = getattr(sys.modules.get(module), "__file__", None) or ""
    content = files.digest([Path(source).read_bytes()]) if source.endswith(".py") else ""
    return f"{module} {member} {getattr(sys.modules.get(top), '__version__', '')} {content}"


def _place(top: str) -> str | None:
    if top == "__main__" or not top:
        return None
    module = sys.modules.get(top)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(top)
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else [None]
    return places[0]


@functools.cache
def _site(place: str | None) -> Path | None:
    folders = Path(place).parents if place else ()
    return next((x for x in folders if x.name in ("site-packages", "dist-packages")), None)


@functools.cache
def _from_source(site: Path) -> set[str]:
    """Packages that pip built from a folder or a repository. Their version need not change."""
    return {
        line.partition("/")[0].partition(".")[0]
        for each in site.glob("*.dist-info/direct_url.json")
        if "conda" not in each.with_name("INSTALLER").read_text()  # which builds all from source
        if '"archive_info"' not in each.read_text()
        for line in each.with_name("RECORD").read_text().splitlines()
    }
