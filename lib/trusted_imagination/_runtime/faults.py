"""What a faulty camera, or a harmless change, makes of the frames. It needs no torch."""

import io
from collections.abc import Callable

import numpy as np
from jaxtyping import UInt8
from PIL import Image

History = UInt8[np.ndarray, "time view height width 3"]  # oldest first, ending with the present
Fault = Callable[[History, History], History]  # of these frames, and those that opened the episode

GREY, BRIGHTER, JPEG_QUALITY = 128, 1.1, 75


def blank(pixels: History, opening: History) -> History:
    return np.full_like(pixels, GREY)


def frozen(pixels: History, opening: History) -> History:
    return opening


def brighter(pixels: History, opening: History) -> History:
    return np.rint(BRIGHTER * pixels).clip(max=255).astype(np.uint8)


def jpeg(pixels: History, opening: History) -> History:
    images = []
    for image in pixels.reshape(-1, *pixels.shape[-3:]):
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        images.append(np.asarray(Image.open(file)))
    return np.stack(images).reshape(pixels.shape)
