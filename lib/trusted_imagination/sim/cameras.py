"""Stock LIBERO's frames, from MuJoCo's own renderer, given only the triangles that can show."""

import functools
from typing import Any

import mujoco
import numpy as np
from jaxtyping import Bool, Float, Int
from OpenGL import GL

from trusted_imagination.sim import renderer
from trusted_imagination.sim.tasks import CAMERAS, Pixels
from trusted_imagination.sim.textures import Texture, render_context
from trusted_imagination.sim.visibility import mark_visible

OPAQUE = 0.995  # MuJoCo's threshold
MESH = int(mujoco.mjtGeom.mjGEOM_MESH)
PLANE = int(mujoco.mjtGeom.mjGEOM_PLANE)
BOX = int(mujoco.mjtGeom.mjGEOM_BOX)


class Cameras:
    def __init__(self, model: Any, textures: list[Texture], size: int) -> None:
        from mujoco.egl import GLContext

        self._model, self._size = model, size
        self._gl = GLContext(size, size)
        self._gl.make_current()
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        model.vis.quality.shadowsize = 0  # no light casts shadows
        self._context = render_context(model, textures)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, maxgeom=1000)
        self._options = mujoco.MjvOption()
        self._options.geomgroup[0] = 0  # collision shapes
        self._camera = mujoco.MjvCamera()
        self._camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        # A GPU draws the whole scene sooner than a CPU can sort it out.
        self._culls = "llvmpipe" in renderer.describe()
        self._samples = np.array(
            [
                GL.glGetMultisamplefv(GL.GL_SAMPLE_POSITION, i)
                for i in range(self._context.offSamples)
            ],
            dtype=float,
        )

    def render(self, data: Any) -> Pixels:
        self._gl.make_current()
        viewport = mujoco.MjrRect(0, 0, self._size, self._size)
        frames = np.empty((len(CAMERAS), self._size, self._size, 3), np.uint8)
        for name, frame in zip(CAMERAS, frames, strict=True):
            self._camera.fixedcamid = self._model.camera(name).id
            mujoco.mjv_updateScene(
                self._model, data, self._options, None, self._camera,
                mujoco.mjtCatBit.mjCAT_ALL, self._scene,
            )  # fmt: skip
            if self._culls:
                self._cull(data)
            mujoco.mjr_render(viewport, self._scene, self._context)
            mujoco.mjr_readPixels(frame, None, viewport, self._context)
        return np.ascontiguousarray(frames[:, ::-1])  # OpenGL's first row is the lowest

    def close(self) -> None:
        self._gl.make_current()
        self._context.free()
        self._gl.free()

    def _cull(self, data: Any) -> None:
        model = self._model
        geoms = self._scene.geoms[: self._scene.ngeom]
        meshed = [geom for geom in geoms if geom.type == MESH]
        ids = [geom.objid for geom in meshed]
        meshes = model.geom_dataid[ids]
        spans = np.stack(
            [model.mesh_vertadr, model.mesh_vertnum, model.mesh_faceadr, model.mesh_facenum], axis=1
        )[meshes]
        poses = _pose(data.geom_xmat[ids], data.geom_xpos[ids])
        opaque = np.array([geom.rgba[3] >= OPAQUE for geom in meshed])

        near, size = self._scene.camera[0].frustum_near, self._size
        projection = self._projection(data)
        visible = np.zeros(model.nmeshface, bool)
        mark = functools.partial(
            mark_visible, model.mesh_vert, model.mesh_face, spans, near=near, visible=visible
        )
        mark(projection @ poses, opaque, self._samples, (0, 0, size, size))
        if mirror := next(filter(_reflects, geoms), None):
            reflected, window = _through(mirror, projection, size, near)
            # The mirror clips what it shows, so nothing in it surely hides anything.
            mark(reflected @ poses, np.zeros_like(opaque), self._samples * [-1, 1] + [1, 0], window)
        for mesh in np.unique(meshes):
            self._upload(mesh, visible)

    def _projection(self, data: Any) -> Float[np.ndarray, "3 4"]:
        camera, middle = self._camera.fixedcamid, self._size / 2
        focal = middle / np.tan(np.radians(self._model.cam_fovy[camera]) / 2)
        lens = np.array([[focal, 0, -middle, 0], [0, focal, -middle, 0], [0, 0, -1, 0]])
        return lens @ np.linalg.inv(_pose(data.cam_xmat[camera], data.cam_xpos[camera])[0])

    def _upload(self, mesh: int, visible: Bool[np.ndarray, " face"]) -> None:
        """Show MuJoCo the mesh with its visible faces alone, in order, then restore the model."""
        model = self._model
        first, count, hull = (
            model.mesh_faceadr[mesh],
            model.mesh_facenum[mesh],
            model.mesh_graphadr[mesh],
        )
        kept: Int[np.ndarray, " kept"] = first + np.flatnonzero(visible[first : first + count])
        front = slice(first, first + len(kept))
        tables = (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord)
        originals = [table[front].copy() for table in tables]
        for table in tables:
            table[front] = table.take(kept, axis=0)
        model.mesh_facenum[mesh], model.mesh_graphadr[mesh] = len(kept), -1
        mujoco.mjr_uploadMesh(model, self._context, mesh)
        model.mesh_facenum[mesh], model.mesh_graphadr[mesh] = count, hull
        for table, original in zip(tables, originals, strict=True):
            table[front] = original


def _pose(
    rotations: Float[np.ndarray, "..."], positions: Float[np.ndarray, "..."]
) -> Float[np.ndarray, "n 4 4"]:
    poses = np.tile(np.eye(4), (positions.size // 3, 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = rotations.reshape(-1, 3, 3), positions
    return poses


def _reflects(geom: Any) -> bool:
    return bool(geom.reflectance > 0 and geom.type in (PLANE, BOX) and geom.rgba[3] >= OPAQUE)


def _through(
    mirror: Any, projection: Float[np.ndarray, "3 4"], size: int, near: float
) -> tuple[Float[np.ndarray, "3 4"], tuple[int, ...]]:
    """The view in a mirror's top face, and a window around it.

    Both are flipped left to right, so that front faces stay front faces.
    """
    pose = _pose(mirror.mat, mirror.pos)[0]
    if mirror.type == BOX:
        pose[:3, 3] += mirror.size[2] * pose[:3, 2]
    flipped = np.array([[-1, 0, size], [0, 1, 0], [0, 0, 1]]) @ projection @ pose
    x, y = mirror.size[:2]
    corners = np.array([[x, y, 0, 1], [x, -y, 0, 1], [-x, y, 0, 1], [-x, -y, 0, 1]]) @ flipped.T
    window = np.array([0, 0, size, size])
    if min(x, y) > 0 and corners[:, 2].min() > near:  # else it is endless, or passes the camera
        pixels = corners[:, :2] / corners[:, 2:]
        window = np.r_[pixels.min(axis=0) - 1, pixels.max(axis=0) + 2].clip(0, size).astype(int)
    return flipped @ np.diag([1, 1, -1, 1]) @ np.linalg.inv(pose), tuple(window.tolist())
