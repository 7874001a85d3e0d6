"""Tell from their names which images of a folder are one camera's frames, and in what order."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

INTEGER = re.compile(r"([0-9]+)")
DECIMAL = re.compile(r"([0-9]+(?:[.,][0-9]+)?(?:e(?:-0|\+[0-9])[0-9])?)")
NOT_COLOUR = re.compile(r"(?<![a-z])(depth|disparity|mask|seg|segmentation|normals)s?(?![a-z])")
CAMERA = re.compile(r"(cam|camera|view|sensor)[ _.-]?$")
EPISODE = re.compile(r"(?<![a-z])(ep|demo|traj|clip|seq|run|rollout|video|task)")
MOST_CAMERAS = 8
MOST = 0.8  # of a folder's images


def one_camera(folder: Path, images: Sequence[Path]) -> list[Path]:
    """The frames in order of time, without the depth maps, masks and strays beside them."""
    frames = [each for each in images if not NOT_COLOUR.search(each.stem.casefold())]
    if not frames or NOT_COLOUR.fullmatch(folder.name.casefold()):
        raise ValueError(
            f"By their names, {folder} holds depth maps, masks or the like, such as "
            f"{min(images).name}. If these are the camera's frames, give them as a list."
        )
    number = _number_format(frames)
    series = {name: paths for name, paths in _series(frames, number).items() if len(paths) > 1}
    # Otherwise the names are arbitrary, as those of a set of photographs are.
    if len(series) <= 2 * MOST_CAMERAS and sum(map(len, series.values())) >= MOST * len(frames):
        if len(series) > 1:
            raise ValueError(
                f"{folder} holds several series of images ({some(sorted(series))}), as two cameras "
                "give, or colour and depth. Give each camera as a list of its files, in order."
            )
        (frames,) = series.values()
    return sorted(frames, key=lambda path: (natural(path.stem, number), path.name))


def natural(name: str, number: re.Pattern[str] = INTEGER) -> list[str | Decimal]:
    """A key that puts frame2 before frame10: text and numbers in turn."""
    parts = number.split(name.casefold())
    return [_value(part) if place % 2 else part for place, part in enumerate(parts)]


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", "."))


def _number_format(paths: Sequence[Path]) -> re.Pattern[str]:
    """0.25 is a time before 0.3, unless the names count on from 0.9 to 0.10."""
    tails = {tail for path in paths for tail in re.findall(r"(?<=[0-9][.,])[0-9]+", path.stem)}
    return INTEGER if {"9", "10"} <= tails else DECIMAL


def _series(paths: Sequence[Path], number: re.Pattern[str]) -> dict[str, list[Path]]:
    """The paths by the pattern of their names, in which a camera's number stays."""
    shared_stems = len({path.stem for path in paths}) < len(paths)  # 0.jpg, and its mask 0.png
    alike, series = defaultdict(list), defaultdict(list)
    for path in paths:
        alike[tuple(number.split(path.stem.casefold())[::2])].append(path)
    for texts, group in alike.items():
        numbers = [number.findall(path.stem.casefold()) for path in group]
        camera = _camera_place(texts, numbers)
        for path, own in zip(group, numbers, strict=True):
            kept = [each if place == camera else "*" for place, each in enumerate(own)]
            pattern = "".join(map("".join, zip(texts, [*kept, ""], strict=True)))
            series[pattern + path.suffix * shared_stems].append(path)
    return series


def _camera_place(texts: Sequence[str], numbers: Sequence[Sequence[str]]) -> int | None:
    """Which number of the names counts cameras, as in cam1_0042 or 0042_1, if any does."""
    values = [{*map(_value, column)} for column in zip(*numbers, strict=True)]
    varying = [place for place, each in enumerate(values) if len(each) > 1]
    if len(varying) < 2:
        return None
    for place in varying:
        if CAMERA.search(texts[place]) and len(values[place]) <= MOST_CAMERAS:
            return place
    fewer, *others = sorted(varying, key=lambda place: len(values[place]))
    every_pair = len(numbers) >= MOST * len(values[fewer]) * len(values[others[0]])
    counts_cameras = max(values[fewer]) <= len(values[fewer]) <= MOST_CAMERAS
    if len(others) == 1 and every_pair and counts_cameras and not EPISODE.search(texts[fewer]):
        return fewer
    return None
