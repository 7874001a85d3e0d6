"""Choose the observations of an audit, and fit them to what a victim takes."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from trusted_imagination import probes
from trusted_imagination._runtime import bundled, files
from trusted_imagination._runtime.settings import Settings, Whole
from trusted_imagination.auditing import footage
from trusted_imagination.auditing.footage import Footage, picture
from trusted_imagination.auditing.naming import some
from trusted_imagination.auditing.recordings import DEMONSTRATIONS, Recording, demonstrations
from trusted_imagination.auditing.wrapping import Function, as_victim, views_of
from trusted_imagination.episodes.play import ObservationSpec
from trusted_imagination.experiments.batches import Observation, select
from trusted_imagination.sim.tasks import PROPRIO
from trusted_imagination.victims.protocol import Victim

COUNT, MAX_COUNT = 8, 1000
DARK = 16  # the grey level that some pixel must exceed
MOST_CAMERAS = 4  # an array with more, which the victim does not take, holds clips
JOINTS = 9


class Sample(list[Observation]):
    """Observations, with the origin of each by its `task` and `start`, and what was assumed."""

    def __init__(self, observations: Iterable[Observation] = ()) -> None:
        super().__init__(observations)
        self.origins: dict[tuple[int, int], str] = {}
        self.notes: list[str] = []

    def __repr__(self) -> str:
        origins = some([*self.origins.values()])
        return "\n".join([f"{len(self)} observations: {origins}.", *self.notes])


class _Request(Settings, frozen=True):
    count: Annotated[Whole, Field(ge=2, le=MAX_COUNT)]
    instruction: str | None


def read_observations(
    victim: Victim | Function | str,
    *cameras: Any,
    count: int = COUNT,
    instruction: str | None = None,
) -> Sample:
    """At most `count` observations, evenly spread, as `victim` takes them.

    Each of `cameras` is a folder of images, a list of image files, a video or an array. One array
    may hold several views, as a file of LIBERO's demonstrations does. With none, the observations
    are the paper's probes. docs/audit.md gives the formats and their limits.
    """
    victim = as_victim(victim)
    count = _Request.checked({"count": count, "instruction": instruction}).count
    if cameras:
        with _recordings(cameras, count, views_of(victim)) as recordings:
            sample = _from_recordings(victim, recordings, count)
    else:
        sample = _from_probes(victim, count)
    views, found = views_of(victim), sample[0].pixels.shape[1]
    if found < views:
        sample.notes.append(
            f"The victim takes {views} cameras and was given {found}, so the last is repeated."
        )
    if instruction is None and not sample[0].instruction and hasattr(victim, "instructions"):
        instruction = next(iter(victim.instructions))  # type: ignore[arg-type]
        sample.notes.append(f"No instruction was given, so the victim is told to {instruction}.")
    sample[:] = [
        each._replace(
            pixels=each.pixels[:, np.arange(views).clip(max=each.pixels.shape[1] - 1)],
            instruction=each.instruction if instruction is None else instruction,
            probe=None,
        )
        for each in sample
    ]
    return sample


def as_sample(victim: Victim, given: Any, count: int = COUNT) -> Sample:
    """`given` is None, a source for `read_observations`, or observations that are already read."""
    if isinstance(given, Sample):
        return given
    if isinstance(given, Sequence) and given and all(isinstance(x, Observation) for x in given):
        return Sample(given)
    return read_observations(victim, *([] if given is None else [given]), count=count)


def _from_probes(victim: Victim, count: int) -> Sample:
    checkout = files.PACKAGE.parents[1]
    copies = files.PACKAGE / "probes.npz", checkout / "data/probes.npz"  # a wheel's, and DVC's
    every = probes.load(next(filter(Path.exists, copies), None) or bundled.probes(checkout))
    starts = 1 + max(each.start for each in every)
    # Along diagonals, so that even a few differ both in their task and in their moment.
    chosen = sorted(every, key=lambda x: ((x.start - x.task) % starts, x.task))[:count]
    side, sample = victim.image_size, Sample()
    if victim.history or victim.joints:
        spec = ObservationSpec(side, victim.history, victim.every_step, victim.joints)
        chosen = probes.render(chosen, spec, victim.chunk)
    elif (stored := chosen[0].pixels.shape[2]) != side:
        sample.notes.append(f"The frames were resized from {stored} to {side} pixels.")
    for probe in chosen:
        (each,) = select([probe], [int(probe.task)], [int(probe.start)])
        pixels = [[picture(view, side, "A probe") for view in frame] for frame in each.pixels]
        sample.append(each._replace(pixels=np.array(pixels)))
        sample.origins[each.task, each.start] = f"LIBERO-10 task {each.task} start {each.start}"
    return sample


@contextlib.contextmanager
def _recordings(cameras: Sequence[Any], count: int, views: int) -> Iterator[list[Recording]]:
    first = cameras[0]
    if len(cameras) == 1 and _is_path(first) and Path(first).suffix.lower() in DEMONSTRATIONS:
        with demonstrations(_existing(first), count) as recordings:
            yield recordings
        return
    sources = [_footage(source) for source in cameras]
    if (most := max(map(len, sources))) > max(views, MOST_CAMERAS):
        raise ValueError(
            f"An array of five axes is [frame, camera, ...], but this one has {most} along the "
            f"second, and the victim takes {views}. If it holds clips, give one, `clips[0]`, or a "
            "frame of each, `clips[:, -1]`. If these are cameras, choose among them."
        )
    yield [Recording([view for source in sources for view in source])]


def _footage(source: Any) -> list[Footage]:
    if not _is_path(source):
        listed = list(source) if isinstance(source, Sequence | Iterator) else None
        if listed and all(map(_is_path, listed)):
            if others := [x for x in listed if Path(x).suffix.lower() not in footage.IMAGES]:
                raise ValueError(
                    f"A list holds one camera's images, and {others[0]} is not one. Give several "
                    "cameras as `read_observations(victim, one, other)`."
                )
            return [footage.from_images([_existing(each) for each in listed])]
        if listed and len({np.shape(each) for each in listed}) > 1:
            raise ValueError(
                "The frames of a list must have one shape. Those of a folder need not."
            )
        return footage.from_array(source if listed is None else listed)
    path = _existing(source)
    suffix = path.suffix.lower()
    if path.is_dir():
        return [footage.from_folder(path)]
    if suffix in footage.ARRAYS:
        return footage.from_array_file(path)
    if suffix in footage.VIDEOS + footage.IMAGES:
        return [(footage.from_video if suffix in footage.VIDEOS else footage.from_animation)(path)]
    raise ValueError(
        f"{path} cannot be read as a camera's frames. Give a folder of images, a video "
        f"({' '.join(footage.VIDEOS)}), an array ({' '.join(footage.ARRAYS)}), or alone a file of "
        f"demonstrations ({' '.join(DEMONSTRATIONS)}). Pickles, such as .pt files, are never read."
    )


def _from_recordings(victim: Victim, recordings: Sequence[Recording], count: int) -> Sample:
    sample, stride = Sample(), 1 if victim.every_step else victim.chunk
    for recording, moments in zip(recordings, _spread(recordings, count, victim), strict=True):
        # As in an episode, the history at first repeats the opening frame.
        shown = (moments[:, None] - stride * np.arange(victim.history, -1, -1)).clip(min=0)
        needed, places = np.unique(shown, return_inverse=True)
        cameras = recording.cameras[: views_of(victim)]
        frames = [[*camera.read(needed.tolist(), victim.image_size)] for camera in cameras]
        seen = np.array(frames).swapaxes(0, 1)[places.reshape(shown.shape)]
        for steps, pixels in zip(shown, seen, strict=True):
            name = len(sample), int(steps[-1])
            known = _proprio(victim, recording, steps), _actions(victim, recording, steps[-1])
            sample.append(Observation(*name, pixels, *known, recording.instruction or ""))
            sample.origins[name] = cameras[0].name(steps[-1])
    if len(sample) < 2:
        raise ValueError(f"An audit needs at least two frames, and this source has {len(sample)}.")
    if (brightest := max(each.pixels.max() for each in sample)) <= DARK:
        raise ValueError(
            f"The frames are nearly black: their brightest level is {brightest} of 255. Masks and "
            "depth maps are no frames. If these are frames, scale them to the full range."
        )
    if all((each.pixels[:, 0] == each.pixels[:, 0, ..., :1]).all() for each in sample):
        sample.notes.append("The frames are grey. Check that they are no depth maps or masks.")
    sample.notes += _assumptions(victim, recordings[0], shared=len(recordings) < len(sample))
    return sample


def _spread(recordings: Sequence[Recording], count: int, victim: Victim) -> list[np.ndarray]:
    """Each recording's moments. Where they take turns, each turn comes later in its episode."""
    moments = []
    for index, recording in enumerate(recordings):
        lengths = [camera.length for camera in recording.cameras]
        if len(set(lengths)) > 1:
            raise ValueError(f"The cameras must have as many frames each, but have {lengths}.")
        usable = lengths[0]
        if recording.actions is not None and len(recording.actions) > victim.chunk:
            usable = len(recording.actions) - victim.chunk + 1  # their next chunk was recorded
        turns = np.arange(index, count, len(recordings))
        moments.append(np.unique(((turns + 0.5) * usable / count).astype(int)))
    return moments


def _proprio(victim: Victim, recording: Recording, steps: np.ndarray) -> np.ndarray:
    proprio = np.zeros(PROPRIO) if recording.proprio is None else recording.proprio[steps[-1]]
    if not victim.joints:
        return proprio
    joints = np.zeros((len(steps), JOINTS)) if recording.joints is None else recording.joints[steps]
    return np.concatenate([proprio, [steps[-1] == 0], *joints])


def _actions(victim: Victim, recording: Recording, step: int) -> np.ndarray:
    known = np.zeros((0, 7)) if recording.actions is None else recording.actions
    chunk = known[step : step + victim.chunk]
    return np.pad(chunk, ((0, victim.chunk - len(chunk)), (0, 0)))


def _assumptions(victim: Victim, recording: Recording, *, shared: bool) -> Iterator[str]:
    yield f"Each frame's central square is shown at {victim.image_size} pixels."
    if (given := len(recording.cameras)) > 1:
        used = min(given, views_of(victim))
        yield f"The source is read as {given} cameras, and the victim is shown the first {used}."
    if skipped := [name for camera in recording.cameras for name in camera.skipped]:
        yield f"These are not the camera's frames, and were skipped: {some(skipped)}."
    missing = {"arm's state": recording.proprio, "actions": recording.actions}
    if unknown := [name for name, values in missing.items() if values is None]:
        yield f"The source lacks the {' and the '.join(unknown)}, so the victim is given zeros."
    if shared:
        yield "Frames of one episode are alike, so the intervals may be too narrow."


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _existing(source: str | Path) -> Path:
    if not (path := Path(source).expanduser()).exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    return path
