"""A scene's textures take up to 300 MB, and MuJoCo would keep three idle copies of them."""

import contextlib
import ctypes
import gc
import mmap
import sys
from collections.abc import Iterator
from pathlib import Path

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


def discard(array: UInt8[np.ndarray, " n"]) -> None:
    """Hand the pages that lie wholly inside `array` back to the system. They then read as zero."""
    skip = -array.ctypes.data % mmap.PAGESIZE
    length = max(array.nbytes - skip, 0) // mmap.PAGESIZE * mmap.PAGESIZE
    address = ctypes.c_void_p(array.ctypes.data + skip)
    _libc.madvise(address, ctypes.c_size_t(length), mmap.MADV_DONTNEED)
    _trim()


def _trim() -> None:
    gc.collect()  # robosuite's objects form cycles
    _libc.malloc_trim(0)
