"""Which triangles can show in a frame?

A scene has 270,000 to 410,000 triangles and a frame 65,536 samples, so few triangles own one.
Every test here errs toward keeping a triangle: OpenGL still decides each pixel.
"""

import numba
import numpy as np
from jaxtyping import Bool, Float, Int

SNAP = 1 / 128  # pixels; OpenGL moves a vertex by up to 1/512 on each axis
DEPTH_SLACK = 1.001
LEFT, RIGHT, BELOW, ABOVE, NEAR = 1, 2, 4, 8, 16


@numba.njit(cache=True, error_model="numpy", fastmath={"nnan", "nsz", "contract"})
def mark_visible(
    vertices: Float[np.ndarray, "vertex 3"],
    faces: Int[np.ndarray, "face 3"],
    spans: Int[np.ndarray, "geom 4"],
    projections: Float[np.ndarray, "geom 3 4"],
    hides: Bool[np.ndarray, " geom"],
    samples: Float[np.ndarray, "sample 2"],
    window: tuple[int, ...],
    near: float,
    visible: Bool[np.ndarray, " face"],
) -> None:
    """Set `visible` for each face that may be the nearest at some sample in `window`.

    `spans` holds each geom's first vertex, vertex count, first face and face count.
    `projections` maps its vertices to (x · depth, y · depth, depth), with x and y in pixels.
    A geom that `hides` is opaque. `samples` are the positions of the samples in a pixel.
    `window` is (left, bottom, right, top), in pixels.
    """
    x0, y0, x1, y1 = window
    nearest = np.zeros(y1 * x1 * len(samples))  # inverse depth of what surely covers a sample
    # A claim is a face, a sample, and the greatest inverse depth that the face may have there.
    claims, claimed_depth = np.empty((8 * len(nearest), 2), np.int32), np.empty(8 * len(nearest))
    count = 0
    points = np.empty((spans[:, 1].max(), 3))  # x, y, inverse depth
    outside = np.empty(len(points), np.uint8)

    for geom in range(len(spans)):
        first_vertex, vertex_count, first_face, face_count = spans[geom]
        p = projections[geom]
        for i in range(vertex_count):
            vertex = first_vertex + i
            u, v, w = vertices[vertex, 0], vertices[vertex, 1], vertices[vertex, 2]
            x = p[0, 0] * u + p[0, 1] * v + p[0, 2] * w + p[0, 3]
            y = p[1, 0] * u + p[1, 1] * v + p[1, 2] * w + p[1, 3]
            depth = p[2, 0] * u + p[2, 1] * v + p[2, 2] * w + p[2, 3]
            outside[i] = (
                LEFT * (x < x0 * depth) + RIGHT * (x > x1 * depth)
                + BELOW * (y < y0 * depth) + ABOVE * (y > y1 * depth)
                + NEAR * (depth < near * DEPTH_SLACK)
            )  # fmt: skip
            inverse = 1 / max(depth, near)
            points[i, 0], points[i, 1], points[i, 2] = x * inverse, y * inverse, inverse

        for face in range(first_face, first_face + face_count):
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            if outside[a] & outside[b] & outside[c] & ~NEAR:
                continue
            if (outside[a] | outside[b] | outside[c]) & NEAR:
                visible[face] = True  # it has no whole projection to test
                continue
            ax, ay, bx, by = points[a, 0], points[a, 1], points[b, 0], points[b, 1]
            cx, cy = points[c, 0], points[c, 1]
            left, right = min(ax, bx, cx) - SNAP, max(ax, bx, cx) + SNAP
            bottom, top = min(ay, by, cy) - SNAP, max(ay, by, cy) + SNAP
            area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
            doubt = SNAP * (right - left + top - bottom)  # of any edge function below
            if area < -doubt:
                continue  # faces away

            az, bz, cz = points[a, 2], points[b, 2], points[c, 2]
            far, close = min(az, bz, cz), max(az, bz, cz)
            for s in range(len(samples)):
                sx, sy = samples[s, 0], samples[s, 1]
                first_x, last_x = int(max(left - sx + 1, x0)), int(min(right - sx + 1, x1))
                if first_x >= last_x:
                    continue
                for row in range(int(max(bottom - sy + 1, y0)), int(min(top - sy + 1, y1))):
                    for column in range(first_x, last_x):
                        x, y = column + sx, row + sy
                        weight_a = (cx - bx) * (y - by) - (cy - by) * (x - bx)
                        weight_b = (ax - cx) * (y - cy) - (ay - cy) * (x - cx)
                        weight_c = area - weight_a - weight_b
                        inside = min(weight_a, weight_b, weight_c)
                        if inside < -doubt:
                            continue
                        if count == len(claims):
                            visible[face] = True
                            continue
                        z, error = close, 0.0  # a sliver may take any of its depths
                        if area > 3 * doubt:
                            z = (weight_a * az + weight_b * bz + weight_c * cz) / area
                            error = 3 * (close - far) * doubt / area
                        sample = (row * x1 + column) * len(samples) + s
                        if (z + error) * DEPTH_SLACK >= nearest[sample]:
                            claims[count, 0], claims[count, 1] = face, sample
                            claimed_depth[count] = (z + error) * DEPTH_SLACK
                            count += 1
                            if hides[geom] and inside > doubt:
                                nearest[sample] = max(nearest[sample], z - error)

    for i in range(count):
        if claimed_depth[i] >= nearest[claims[i, 1]]:
            visible[claims[i, 0]] = True
