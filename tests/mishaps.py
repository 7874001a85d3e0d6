"""A victim that goes wrong on cue, and what the tests of such runs share."""

import io
import os
import signal
import time
from pathlib import Path

import torch
from lifetimes import hang
from toys import Toy

from trusted_imagination.episodes.store import Store
from trusted_imagination.identity.victims import PROPRIO

STAND_IN = Path(__file__).with_name("stand_in")
# Four episodes of two decisions. With `batch` the driver decides, and its workers start at once.
SHORT = {"task": 5, "starts": range(4), "condition": "random", "max_steps": 10}
QUICK = SHORT | {"batch": 2}
LOOKS = [(start, step) for start in range(4) for step in (0, 5)]


class Cues(io.TextIOBase):
    """It passes for an output stream, which no key covers, so cues change no episode's name."""

    def __init__(self, folder):
        self.folder, self.decisions = folder, 0

    def __reduce__(self):
        return Cues, (self.folder,)

    def __call__(self):
        self.decisions += 1
        for cue in self.folder.glob(f"{self.decisions}.*") if self.folder else ():
            try:
                cue.unlink()
            except FileNotFoundError:  # another process was first
                continue
            match cue.suffix:
                case ".die":
                    os.kill(os.getpid(), signal.SIGKILL)
                case ".hang":
                    hang(self.folder / "hanging")
                case ".dawdle":
                    time.sleep(1.5)
                case ".overflow":
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
                case ".raise":
                    raise ZeroDivisionError("a bug in the victim")


class Cued(Toy):
    """A file `3.die` among its cues kills the first process that reaches its third decision."""

    def __init__(self, cues=None):
        super().__init__()
        self.cues = Cues(cues)

    def execute(self, latent, imagined, context):
        if context.proprio[0, 2] != PROPRIO[2]:  # which the key's fixed input has
            self.cues()
        return super().execute(latent, imagined, context)


def cued(folder, *cues):
    for cue in cues:
        (folder / cue).touch()
    return Cued(folder)


def episodes(folder):
    """A store's content. The date may turn between two runs."""
    return {
        each.trial: each.model_copy(
            update={"provenance": each.provenance | {"date": "", "commit": ""}}
        )
        for each in Store(folder)
    }


def places(looks):
    return sorted((look.trial.start, look.step) for look in looks)
