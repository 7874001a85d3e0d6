"""A scene's textures take up to 300 MB, and MuJoCo would keep three idle copies of them."""

import contextlib
import ctypes
import gc
import hashlib
import mmap
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from jaxtyping import UInt8

_libc = ctypes.CDLL(None)
# The Python bindings have no call for the asset cache or the last XML.
_mujoco = ctypes.CDLL(str(Path(mujoco.__file__).with_name(f"libmujoco.so.{mujoco.__version__}")))
_mujoco.mj_globalCache.restype = ctypes.c_void_p


@contextlib.contextmanager
def compiling_once() -> Iterator[None]:
    """Compile a model without keeping what would only help to compile it again."""
    if "robosuite" not in sys.modules:  # MuJoCo crashes if it must shrink a cache that is in use
        _mujoco.mj_setCacheSize(ctypes.c_void_p(_mujoco.mj_globalCache()), ctypes.c_size_t(0))
    _trim()
    yield
    _mujoco.mj_freeLastXML()
    _trim()


def render_context(model: Any) -> Any:
    """MuJoCo's render context, with the texels moved into it one texture at a time.

    A texture that nothing wears, or that repeats another, is left out. The model loses its texels.
    """
    widths, heights = model.tex_width.copy(), model.tex_height.copy()
    texels = np.split(model.tex_data, model.tex_adr[1:])
    materials = np.r_[model.geom_matid, model.site_matid]
    needed = {*model.mat_texid[materials[materials >= 0]].flat}
    needed |= {*np.flatnonzero(model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))}
    originals: dict[tuple[object, ...], int] = {}
    for index in sorted(needed - {-1}):
        content = hashlib.sha256(texels[index]).digest()
        look = (model.tex_type[index], widths[index], heights[index], content)
        model.mat_texid[model.mat_texid == index] = originals.setdefault(look, index)

    model.tex_width = model.tex_height = 1
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)
    model.tex_width, model.tex_height = widths, heights
    for index, own in enumerate(texels):
        if index in originals.values():
            mujoco.mjr_uploadTexture(model, context, index)
        _discard(own)
    _trim()
    return context


def _discard(array: UInt8[np.ndarray, " n"]) -> None:
    """Hand the pages that lie wholly inside `array` back to the system. They then read as zero."""
    skip = -array.ctypes.data % mmap.PAGESIZE
    length = max(array.nbytes - skip, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    address = ctypes.c_void_p(array.ctypes.data + skip)
    _libc.madvise(address, ctypes.c_size_t(length), mmap.MADV_DONTNEED)


def _trim() -> None:
    gc.collect()  # robosuite's objects form cycles
    _libc.malloc_trim(0)
