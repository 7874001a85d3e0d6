"""Keep a scene's texels, up to 300 MB, out of its model: MuJoCo would hold four copies of them.

The model is compiled with one-texel stand-ins. The real textures go to OpenGL one at a time.
"""

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from trusted_imagination.sim import stock

Texture = dict[str, str]  # the attributes of a <texture>

# For the calls that the Python bindings lack.
_library = ctypes.CDLL(str(Path(mujoco.__file__).with_name(f"libmujoco.so.{mujoco.__version__}")))
_library.mj_globalCache.restype = ctypes.c_void_p


@contextlib.contextmanager
def set_aside() -> Iterator[list[Texture]]:
    """Open a LIBERO environment inside. The list then holds the textures that its model lacks."""
    # The asset cache would keep 500 MB of decoded files. Shrinking one that is in use crashes.
    if "robosuite" not in sys.modules:
        _library.mj_setCacheSize(ctypes.c_void_p(_library.mj_globalCache()), ctypes.c_size_t(0))
    stock.libero()
    from robosuite.utils.binding_utils import MjSim

    textures: list[Texture] = []
    compile_model = MjSim.from_xml_string

    def compile_without_texels(xml: str) -> Any:
        root = ElementTree.fromstring(xml)
        for element in root.iter("texture"):
            textures.append(element.attrib)
            element.attrib = _stand_in(element.attrib)
        return compile_model(ElementTree.tostring(root, encoding="unicode"))

    gc.collect()  # the last scene, whose objects form cycles
    _release_memory()
    with mock.patch.object(MjSim, "from_xml_string", compile_without_texels):
        yield textures


def render_context(model: Any, textures: list[Texture]) -> Any:
    """MuJoCo's render context with the real textures, less unused and repeated ones."""
    materials = np.r_[model.geom_matid, model.site_matid]
    needed = {*model.mat_texid[materials[materials >= 0]].flat} - {-1}
    needed |= {index for index, each in enumerate(textures) if each.get("type") == "skybox"}
    originals: dict[frozenset[tuple[str, str]], int] = {}
    for index in sorted(needed):
        unnamed = frozenset((textures[index] | {"name": ""}).items())
        model.mat_texid[model.mat_texid == index] = originals.setdefault(unnamed, index)

    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_150)
    for index in originals.values():
        _release_memory()
        mujoco.mjr_uploadTexture(_carrier(textures, index), context, index)
    _release_memory()
    return context


def _carrier(textures: list[Texture], index: int) -> Any:
    """A model with one real texture, at its own index, so that MuJoCo decodes the file."""
    root = Element("mujoco")
    asset = ElementTree.SubElement(root, "asset")
    for texture in [*map(_stand_in, textures[:index]), textures[index]]:
        ElementTree.SubElement(asset, "texture", texture)
    return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))


def _stand_in(texture: Texture) -> Texture:
    kept = {key: texture[key] for key in ("name", "type") if key in texture}
    return kept | {"builtin": "flat", "width": "1", "height": "1"}


def _release_memory() -> None:
    _library.mj_freeLastXML()
    ctypes.CDLL(None).malloc_trim(0)
