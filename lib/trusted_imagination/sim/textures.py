"""Keep a scene's texels, up to 300 MB, out of its model: MuJoCo would hold four copies of them.

The model is compiled with one-texel stand-ins. The real textures go to OpenGL one at a time.
Compiled models and decoded textures are cached on disk: they are half of the time to open a scene.
"""

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from trusted_imagination._runtime import files, folders
from trusted_imagination.sim import assets, stock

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

    def compile_without_texels(xml: str) -> Any:
        root = ElementTree.fromstring(xml)
        for element in root.iter("texture"):
            textures.append(element.attrib)
            element.attrib = _stand_in(element.attrib)
        return MjSim(_compiled(root, _sources()))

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
    slots, sources = context.texture.copy(), _sources()
    for index in originals.values():
        _release_memory()
        # A model of this texture alone, so that MuJoCo decodes the file and scenes share it.
        root = Element("mujoco")
        asset = ElementTree.SubElement(root, "asset")
        ElementTree.SubElement(asset, "texture", textures[index] | {"name": "only"})
        context.texture[0] = slots[index]
        mujoco.mjr_uploadTexture(_compiled(root, sources), context, 0)
    context.texture[0] = slots[0]
    _release_memory()
    return context


def _sources() -> list[str]:
    """What a compiled model depends on besides its XML. The robot's meshes are robosuite's."""
    return [mujoco.__version__, version("robosuite"), assets.digest()]


def _compiled(root: Element, sources: list[str]) -> Any:
    xml = ElementTree.tostring(root, encoding="unicode")
    name = files.digest([*sources, xml.replace(sys.prefix, "")])  # environments share it
    path = folders.cache() / "scenes" / f"{name}.mjb"
    if path.exists():
        with contextlib.suppress(ValueError):  # a damaged file is written again
            return mujoco.MjModel.from_binary_path(str(path))
    model = mujoco.MjModel.from_xml_string(xml)
    _release_memory()
    content = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, content)
    with contextlib.suppress(OSError), files.replacing(path) as file:  # a full disk only costs time
        file.write(content.data)
    return model


def _stand_in(texture: Texture) -> Texture:
    kept = {key: texture[key] for key in ("name", "type") if key in texture}
    return kept | {"builtin": "flat", "width": "1", "height": "1"}


def _release_memory() -> None:
    _library.mj_freeLastXML()
    ctypes.CDLL(None).malloc_trim(0)
