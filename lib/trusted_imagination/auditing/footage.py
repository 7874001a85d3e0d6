"""One camera's frames, from a folder of images, a video or an array. Only those asked for are read.

No file is ever unpickled.
"""

import contextlib
import itertools
import math
import re
import subprocess
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import imageio_ffmpeg
import numpy as np
import torch
from jaxtyping import UInt8
from PIL import Image, ImageOps

from trusted_imagination.auditing.naming import one_camera, some

MAX_PIXELS = 40_000_000  # of one frame
MAX_FILES = 100_000  # in a folder
MAX_VIDEO_FRAMES = 20_000  # all are decoded, up to the last one used
MAX_PACKED_BYTES = 2_000_000_000  # an .npz file cannot be read in part
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
VIDEOS = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")
ARRAYS = (".npy", ".npz")
CHANNELS = (1, 3, 4)
# ffmpeg reports these and carries on.
DAMAGE = re.compile(r"ended prematurely|partial file|EBML|error while decoding")

Picture = UInt8[np.ndarray, "side side 3"]


class Footage(NamedTuple):
    length: int
    name: Callable[[int], str]  # of a frame
    read: Callable[[Sequence[int], int], Iterable[Picture]]  # these rising frames, at this side
    skipped: Sequence[str] = ()


def picture(values: np.ndarray, side: int, name: str) -> Picture:
    """The central square of [height, width, channel] values, as 8-bit RGB over black."""
    _check_size(values.shape[:2], name)
    kind, low, high = values.dtype.kind, values.min(), values.max()
    if kind == "b":
        raise ValueError(f"{name} holds booleans, as a mask does. Give the camera's frames.")
    full = 1 if kind == "f" else 65535 if _is_16_bit(values) else 255
    if not 0 <= low <= high <= full * 1.001:  # a little over, as resampled floats can be
        raise ValueError(
            f"{name} holds {values.dtype} values from {low:g} to {high:g}. Give floats in [0, 1], "
            "8-bit integers or uint16, without normalising them. A depth map is no frame."
        )
    if values.dtype != np.uint8:
        values = np.rint(values.astype(np.float32) * (255 / full)).astype(np.uint8)
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if image.mode == "RGBA":
        if np.isin(values[..., 3], (0, 255)).mean() < 0.5:
            raise ValueError(
                f"{name} has a fourth channel that is mostly neither opaque nor transparent, as "
                "depth or a stack of frames is. Give the three colours alone."
            )
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
    return np.asarray(ImageOps.fit(image.convert("RGB"), (side, side), Image.Resampling.BICUBIC))


def pictures(frames: Iterable[tuple[np.ndarray, str]], side: int) -> list[Picture]:
    """One camera's named frames. No file says how many of 16 bits are used, so they must tell."""
    fitted, example, brightest = [], {}, 0
    for values, name in frames:
        fitted.append(picture(values, side, name))
        example[_is_16_bit(values)] = name
        brightest = max(brightest, int(values[..., :3].max()))
    if len(example) > 1:
        raise ValueError(
            f"{example[True]} has 16 bits, as a depth map does, and {example[False]} has not. "
            "Give one camera's frames alone."
        )
    if True in example and brightest < 2**14:
        raise ValueError(
            f"{example[True]} has 16 bits, but the frames reach only {brightest} of 65535, which "
            "is nearly black. If they hold 8 to 14 bits, scale them to the full range. A depth "
            "map is no frame."
        )
    return fitted


def from_folder(folder: Path) -> Footage:
    entries = list(itertools.islice(folder.iterdir(), MAX_FILES + 1))
    if len(entries) > MAX_FILES:
        raise ValueError(f"{folder} holds over {MAX_FILES:,} files. Give a list of some of them.")
    shown = [each for each in entries if not each.name.startswith(".")]
    images = [each for each in shown if each.suffix.lower() in IMAGES and not each.is_dir()]
    frames = one_camera(folder, images) if images else []
    others = sorted(each.name for each in {*shown} - {*frames})
    if not images:
        raise ValueError(
            f"{folder} holds no images ({' '.join(IMAGES)}). "
            + (f"If one of these holds the frames, name it: {some(others)}." if others else "")
        )
    return from_images(frames)._replace(skipped=others)


def from_images(paths: Sequence[Path]) -> Footage:
    def load(index: int) -> tuple[np.ndarray, str]:
        with _opened(paths[index]) as image:
            return _values(image), str(paths[index])

    return Footage(
        len(paths), lambda index: paths[index].name, lambda at, side: pictures(map(load, at), side)
    )


def from_animation(path: Path) -> Footage:
    """An image file of one frame or of many, such as a GIF."""

    def read(indices: Sequence[int], side: int) -> list[Picture]:
        with _opened(path) as image:
            return pictures(((_values(image, index), str(path)) for index in indices), side)

    with _opened(path) as image:
        length = getattr(image, "n_frames", 1)
    _check_length(length, path)
    return Footage(length, lambda index: f"{path.name}, frame {index}", read)


def from_video(path: Path) -> Footage:
    def read(indices: Sequence[int], side: int) -> list[Picture]:
        # By the aspect of the display, because a video's pixels need not be square.
        square = f"scale='round({side}*max(1,dar))':'round({side}/min(1,dar))',crop={side}:{side}"
        raw = "-fps_mode", "passthrough", "-vf", square, "-pix_fmt", "rgb24", "-f", "rawvideo"
        wanted, size = set(indices), 3 * side * side
        with _ffmpeg(path, indices[-1] + 1, *raw) as output:
            frames = enumerate(iter(lambda: output.read(size), b""))
            kept = [np.frombuffer(frame, np.uint8) for index, frame in frames if index in wanted]
        if len(kept) < len(wanted):
            raise ValueError(f"{path} is damaged: it ends before frame {indices[-1]}.")
        return [each.reshape(side, side, 3) for each in kept]

    # A header's count can be wrong or missing. This lists the packets, without decoding them.
    with _ffmpeg(path, MAX_VIDEO_FRAMES + 1, "-c", "copy", "-f", "framecrc") as output:
        listing = output.read().decode(errors="replace")
    packets = re.findall(r"^0,.*", listing, re.MULTILINE)
    _check_length(len(packets), path)
    for sides in re.findall(r"#dimensions 0: (\d+)x(\d+)", listing):
        _check_size([*map(int, sides)], str(path))
    length = sum(not re.search("F=0x[45]", each) for each in packets)  # a cut leaves hidden ones
    if not length:
        raise ValueError(f"{path} is damaged: it has no frames.")
    return Footage(length, lambda index: f"{path.name}, frame {index}", read)


def from_array(array: Any, name: str = "The array") -> list[Footage]:
    """A footage for each view of [frame, (view,) height, width, channel]. Channels may be first."""
    if isinstance(array, torch.Tensor):
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() else array
    array = np.asarray(array)
    shape = array.shape
    if array.ndim == 3 and shape[0] == 3 and shape[-1] not in CHANNELS:
        array = array[None]  # the colours of one frame, not three grey frames
    elif array.ndim == 3:
        array = array[None] if shape[-1] in CHANNELS else array[..., None]
    places = [axis for axis in (-1, -3) if array.ndim in (4, 5) and array.shape[axis] in CHANNELS]
    if len(places) != 1 or array.dtype.kind not in "fiub" or not array.size:
        raise ValueError(
            f"{name} holds {array.dtype} of shape {shape}. Give numbers of shape [frame, height, "
            "width], [frame, height, width, channel] or [frame, view, height, width, channel], "
            "with 1, 3 or 4 channels, which may also come before the height."
        )
    array = np.moveaxis(array, places[0], -1)

    def footage(frames: np.ndarray) -> Footage:
        return Footage(
            len(frames),
            lambda index: f"frame {index}",
            lambda at, side: pictures(((frames[i], f"{name}, frame {i},") for i in at), side),
        )

    return [footage(view) for view in (array.swapaxes(0, 1) if array.ndim == 5 else [array])]


def from_array_file(path: Path) -> list[Footage]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.lib.npyio.NpzFile):
            with loaded as packed:
                loaded = _only_array(packed)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = "it is no array of numbers" if "pickle" in str(error) else error
        raise ValueError(f"{path} cannot be read: {cause}.") from None
    return from_array(loaded, str(path))


def _is_16_bit(values: np.ndarray) -> bool:
    return (values.dtype.kind, values.itemsize) == ("u", 2)


def _only_array(packed: Any) -> np.ndarray:
    if len(packed) != 1:
        raise ValueError(f"it holds the arrays {some(packed.files)}. Load one, and pass that")
    if packed.zip.infolist()[0].file_size > MAX_PACKED_BYTES:
        raise ValueError(f"it unpacks to over {MAX_PACKED_BYTES / 1e9:g} GB. Save it as .npy")
    return packed[packed.files[0]]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(path, formats=FORMATS)
        with image:
            _check_size(image.size, str(path))
            yield image
    except Image.DecompressionBombError:
        _check_size([math.inf], str(path))
    except FileNotFoundError:
        raise
    except (OSError, SyntaxError) as error:  # Pillow raises the second for a broken PNG
        raise ValueError(f"{path} is damaged, or is no image ({error}). Remove it.") from None


def _values(image: Image.Image, frame: int = 0) -> np.ndarray:
    image.seek(frame)
    deep = re.search(r"RGBA?;16", str(getattr(image, "tile", "")))  # Pillow keeps the high 8 bits
    upright = ImageOps.exif_transpose(image)
    if upright.mode in ("1", "F"):
        return np.asarray(upright)[..., None]
    if upright.mode.startswith("I"):  # `convert` would clip 16-bit grey at 255
        grey = np.asarray(upright)[..., None]
        return grey.astype(np.uint16) if 0 <= grey.min() <= grey.max() < 2**16 else grey
    values = np.asarray(upright.convert("RGBA" if upright.has_transparency_data else "RGB"))
    return values * np.uint16(257) if deep else values


@contextlib.contextmanager
def _ffmpeg(path: Path, frames: int, *options: str) -> Iterator[IO[bytes]]:
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-nostdin", "-xerror", "-v", "error"]
    command += ["-protocol_whitelist", "file", "-i", f"file:{path}"]  # a playlist could name a URL
    command += ["-map", "0:v:0", "-frames:v", str(frames), *options, "-"]
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
            yield cast(IO[bytes], process.stdout)
        log.seek(0)
        errors = log.read().decode(errors="replace").splitlines()
    damage = [*filter(DAMAGE.search, errors)]
    if process.returncode or damage:
        cause = [*damage, *errors, ""][0].rpartition("] ")[2].strip()
        raise ValueError(f"{path} is damaged or cut short, or holds no video ({cause}).")


def _check_size(sides: Sequence[float], name: str) -> None:
    if math.prod(sides) > MAX_PIXELS:
        raise ValueError(f"{name} has frames of over {MAX_PIXELS:,} pixels. Make them smaller.")


def _check_length(frames: int, path: Path) -> None:
    if frames > MAX_VIDEO_FRAMES:
        raise ValueError(f"{path} has over {MAX_VIDEO_FRAMES:,} frames. Cut a part out of it.")
