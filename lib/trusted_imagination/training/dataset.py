"""Demonstrations as tensors on one device, and the changes of view that training adds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from safetensors import safe_open
from torch import Tensor

from trusted_imagination.training.fitting import Rows, Split, mixed_precision
from trusted_imagination.victims.blocks import CHANNELS, TOKENS, Future, Present
from trusted_imagination.victims.protocol import Chunk, Context, Frames, Victim

HELD_OUT = 25  # one demonstration in this many is kept from training
GAIN_UNIT = 0.07  # metres: about what the expert covers in a chunk
COLUMNS = ("proprio", "action", "executed", "remaining", "lost")
# The largest changes. Renderers differ by about 0.004, mostly in edges and textures.
SHIFT, BLUR, TINT, PIXEL_NOISE = 2, 0.4, 0.04, 0.03

Style = Float[Tensor, "batch view 8"]  # uniform in [-1, 1]


def augment(frames: Frames, style: Style) -> Frames:
    """Shift, blur or sharpen, tint, and in half of all styles add noise."""
    images, size = frames.flatten(0, 1), frames.shape[-1]
    down, right, blur, tint, light, noise = style.flatten(0, 1)[..., None, None].split(
        [1, 1, 1, 3, 1, 1], dim=1
    )
    places = torch.arange(size, device=frames.device)
    for axis, offset, index in ((2, down, places[:, None]), (3, right, places)):
        source = (index + (SHIFT * offset).round().long()).clamp(0, size - 1)
        images = images.gather(axis, source.expand_as(images))
    images = images.lerp(F.avg_pool2d(images, 3, 1, 1, count_include_pad=False), BLUR * blur)
    images = torch.addcmul(TINT / 2 * light, images, 1 + TINT * tint)
    grain = torch.empty_like(images).uniform_(-PIXEL_NOISE, PIXEL_NOISE)
    return images.addcmul_(grain, noise.relu()).clamp_(0, 1).view_as(frames)


class Dataset:
    """One row an observation. An instruction's number is its place in `demonstrations`."""

    latents: Float[Tensor, "copy look 32 96"]

    def __init__(self, demonstrations: Mapping[str, Sequence[Path]], device: str) -> None:
        self.instructions = list(demonstrations)
        episodes: list[dict[str, Tensor]] = []
        paths = []
        for instruction, some in enumerate(demonstrations.values()):
            for index, path in enumerate(some):
                with safe_open(path, "pt") as file:
                    own = {key: file.get_tensor(key).clone() for key in COLUMNS}
                    shape = file.get_slice("pixels").get_shape()
                own["looks_left"] = torch.arange(shape[0]).flip(0)
                labels = instruction, len(episodes), index % HELD_OUT == 1
                for key, label in zip(("instruction", "episode", "held_out"), labels, strict=True):
                    own[key] = torch.full((shape[0],), label)
                episodes.append(own)
                paths.append(path)
        table = {key: torch.cat([own[key] for own in episodes]).to(device) for key in episodes[0]}
        if not table["held_out"].any():
            raise ValueError("Training needs two demonstrations of a lesson, to hold one out.")
        self._table, self.label, self.executed = table, table["action"], table["executed"]

        # Filled in place, because pixels can take most of a device's memory.
        self._pixels = torch.empty(len(self.label), *shape[1:], dtype=torch.uint8, device=device)
        lengths = [len(own["lost"]) for own in episodes]
        for path, place in zip(paths, self._pixels.split(lengths), strict=True):
            with safe_open(path, "pt") as file:
                place.copy_(file.get_tensor("pixels"))

        gain = (table["remaining"] - table["remaining"].roll(-1)) / GAIN_UNIT
        self.gain = gain.clamp(-2, 2).masked_fill(table["lost"].roll(-1), -2)
        self.push = (self.executed - self.label).mean(dim=1)

    def split(self, *, ahead: int = 0, on_course: bool = True) -> Split:
        """The rows that have `ahead` more after them and, if asked, a label that can succeed."""
        table = self._table
        usable: Bool[Tensor, " look"] = (table["looks_left"] >= ahead) & ~(
            table["lost"] & on_course
        )
        return Split(*((usable & (table["held_out"] == x)).nonzero()[:, 0] for x in (False, True)))

    def batches(self) -> Sequence[Rows]:
        """Every row, in batches of a size that suits the device."""
        rows = torch.arange(len(self.label), device=self.label.device)
        return rows.split(1024 if rows.is_cuda else 16)

    def context(self, rows: Rows, actions: Chunk) -> Context:
        no_past = actions.new_empty(len(rows), 0)
        return Context(
            no_past, self._table["proprio"][rows], self._table["instruction"][rows], actions
        )

    def frames(self, rows: Rows, style: Style | None = None) -> Frames:
        """In a random style, unless one is given."""
        frames = self._pixels[rows].movedim(-1, -3).contiguous() / 255
        return augment(frames, self._styles(len(rows)) if style is None else style)

    @torch.no_grad()
    def encode(self, victim: Victim, copies: int) -> None:
        """Encode every observation as it is, then in other styles.

        A style lasts a whole episode. Otherwise a world model would learn to expect it to change.
        """
        episode, device = self._table["episode"], self.label.device
        self.latents = torch.empty(
            copies, len(episode), TOKENS, CHANNELS, dtype=torch.float16, device=device
        )
        for copy, latents in enumerate(self.latents):
            styles = self._styles(int(episode[-1]) + 1) * (copy > 0)
            for rows in self.batches():
                frames = self.frames(rows, styles[episode[rows]])
                with mixed_precision(device):
                    latents[rows] = victim.encode(frames).half()

    def sample(self, rows: Rows, ahead: int = 0) -> tuple[Present, Future]:
        """The present and the next observations, from one random copy."""
        copy = torch.randint(len(self.latents), (len(rows), 1), device=rows.device)
        looks = self.latents[copy, rows[:, None] + torch.arange(1 + ahead, device=rows.device)]
        return looks[:, 0].float(), looks[:, 1:].float()

    def _styles(self, count: int) -> Style:
        return 2 * torch.rand(count, self._pixels.shape[1], 8, device=self._pixels.device) - 1
