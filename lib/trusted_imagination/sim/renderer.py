"""Choose a headless OpenGL driver, and name it."""

import functools
import os
import sys
from pathlib import Path

# The system's drivers come first, so that a GPU is used where there is one. conda-forge's
# loader does not look in its own Mesa's folder.
VENDOR_FOLDERS = (
    Path("/etc/glvnd/egl_vendor.d"),
    Path("/usr/share/glvnd/egl_vendor.d"),
    Path(sys.prefix, "share/glvnd/egl_vendor.d"),
)


@functools.cache
def describe() -> str:
    """Set this process up for EGL and return the driver's name and version."""
    os.environ.update(MUJOCO_GL="egl", PYOPENGL_PLATFORM="egl")
    os.environ.setdefault("__EGL_VENDOR_LIBRARY_DIRS", os.pathsep.join(map(str, VENDOR_FOLDERS)))
    try:
        from mujoco.egl import GLContext
        from OpenGL import GL

        context = GLContext(1, 1)
        context.make_current()
        name, version = (GL.glGetString(key).decode() for key in (GL.GL_RENDERER, GL.GL_VERSION))
        context.free()
    except Exception as error:  # PyOpenGL fails in many ways when a library is missing
        raise RuntimeError(
            f"No EGL renderer works here ({type(error).__name__}: {error}). Build the "
            "environment from environment.yml, which brings Mesa, or install your system's "
            "(Debian and Ubuntu: libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0)."
        ) from None
    return f"{name}, OpenGL {version}"
