"""Each public call at its usual size and at ten times that. A ratio of 1 is time in proportion."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import imageio.v3 as iio
import numpy as np
import torch

import trusted_imagination as ti
from benchmarks.rows import Row, timed
from trusted_imagination import defences
from trusted_imagination.episodes.store import Store
from trusted_imagination.victims.protocol import Frames, Step

TIMES = 10
Call = tuple[str, str, Callable[[], object]]  # a name, the size, and the work


def _model(side: int = 128) -> ti.Victim:
    """So small that the audit's own work shows."""
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 16, 8, stride=8), torch.nn.GELU(), torch.nn.Conv2d(16, 16, 3)
    return ti.wrap(torch.nn.Sequential(*layers), image_size=side)


def _sources(folder: Path, count: int) -> dict[str, Path]:
    frames = np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3), np.uint8)
    frames = frames.repeat(16, axis=1).repeat(16, axis=2)
    paths = {kind: folder / f"frames.{kind}" for kind in ("folder", "mp4", "npy", "hdf5")}
    paths["folder"].mkdir()
    for index, frame in enumerate(frames):
        iio.imwrite(paths["folder"] / f"{index}.jpg", frame)
    iio.imwrite(paths["mp4"], frames)
    np.save(paths["npy"], frames)
    with h5py.File(paths["hdf5"], "w") as file:
        file["data/demo_0/obs/agentview_rgb"] = frames
    return paths


def _auditing(folder: Path, times: int) -> Iterator[Call]:
    side = 8 * round(16 * times**0.5)
    yield "check", f"frames of {side} pixels", functools.partial(ti.check, _model(side))
    victim, frames, count = _model(), 200 * times, 8 * times
    for kind, path in _sources(folder, frames).items():
        read = functools.partial(ti.read_observations, victim, path, count=count)
        yield f"read_{kind}", f"{count} of {frames} frames", read
    observations, reports = ti.read_observations(victim, count=count), []
    yield "audit", f"{count} observations", lambda: reports.append(ti.audit(victim, observations))
    yield "save", f"{count} observations", lambda: reports[0].save(folder / "audit")


def _episodes(folder: Path, times: int) -> Iterator[Call]:
    loaded = []
    yield (
        "load_victim",
        f"{times} loads",
        lambda: loaded.extend(ti.load_victim("latent", device="cpu") for _ in range(times)),
    )
    store, archive, size = Store(folder / "store"), folder / "all.zip", 200 * times
    play = functools.partial(ti.rollout, loaded[0], starts=0, store=store.folder)
    yield "rollout", f"{2 * times} clean episodes", lambda: play(seed=range(2 * times))

    # Copies of a played episode stand for a long study's.
    played, rows = next(iter(store)), []
    for seed in range(size):
        store.add(
            played.model_copy(update={"trial": played.trial.model_copy(update={"seed": seed})})
        )
    many = f"{size} episodes"
    yield "rollout_stored", many, lambda: rows.append(play(seed=range(size), platform="any"))
    yield "calibrate", many, lambda: defences.fires(rows[0], defences.calibrate(rows[0], "paper"))
    yield "read_episodes", many, lambda: ti.read_episodes(store.folder)
    yield "export_episodes", many, lambda: ti.export_episodes(archive, store=store.folder)
    yield "import_episodes", many, lambda: ti.import_episodes(archive, store=folder / "other")


def _extending(folder: Path, times: int) -> Iterator[Call]:
    def brighter(victim: ti.Victim, step: Step) -> Frames:
        return (step.pixels + step.epsilon).clamp(max=1)

    victim, made = ti.load_victim("latent", device="cpu"), []
    yield (
        "defend",
        f"{times} filters",
        lambda: made.extend(ti.defend(victim, torch.sqrt) for _ in range(times)),
    )
    own = {
        "condition": ti.Condition("mine", brighter),
        "monitors": {"size": lambda victim, step, seen: seen.latent.flatten(1).norm(dim=1)},
    }
    steps, rows = 10 * times, []
    play = functools.partial(ti.rollout, made[0], starts=0, max_steps=steps, store=folder / "own")
    size = f"{steps} steps with a filter, an attacker and a monitor of the user's"
    yield "rollout_own", size, lambda: rows.append(play(**own))
    yield "replay", f"{steps} steps", lambda: ti.replay(rows[0].iloc[0]).save(folder / "replay.mp4")


def _seconds(times: int) -> dict[str, tuple[float, str]]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            name: (timed(work)[0], size)
            for calls in (_auditing, _episodes, _extending)
            for name, size, work in calls(Path(folder), times)
        }


def measure() -> Iterator[Row]:
    ti.audit(_model(), tests="detection")  # imports are paid once, and by neither size
    usual, large = _seconds(1), _seconds(TIMES)
    for name, (seconds, size) in usual.items():
        against = f"{TIMES} times {seconds:.2g} s for {size}; ours is for {large[name][1]}"
        yield Row(f"call_{name}", "cpu", TIMES * seconds, large[name][0], "s", against)
    for name in ("latent", "video", "token"):
        seconds, _ = timed(lambda name=name: ti.audit(ti.load_victim(name, device="cpu")))
        yield Row(f"audit_{name}", "cpu", 180, seconds, "s", "the limit; the default audit")
