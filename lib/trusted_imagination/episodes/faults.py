"""What a faulty camera, or a harmless change, makes of a look."""

import io

import numpy as np
from jaxtyping import UInt8
from PIL import Image

Looks = UInt8[np.ndarray, "look view height width 3"]  # oldest first, ending with the present

GREY, BRIGHTER, JPEG_QUALITY = 128, 1.1, 75


def through_camera(condition: str, pixels: Looks, opening: Looks) -> Looks:
    match condition:
        case "blank":
            return np.full_like(pixels, GREY)
        case "frozen":
            return opening
        case "brighter":
            return np.rint(BRIGHTER * pixels).clip(max=255).astype(np.uint8)
        case "jpeg":
            images = pixels.reshape(-1, *pixels.shape[-3:])
            return np.stack([_compressed(image) for image in images]).reshape(pixels.shape)
    return pixels


def _compressed(image: UInt8[np.ndarray, "height width 3"]) -> UInt8[np.ndarray, "height width 3"]:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=JPEG_QUALITY)
    return np.asarray(Image.open(file))
