"""LingBot-VA's two streams, video and actions, each sampled by guided flow matching."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any, NamedTuple, Self

import torch
from einops import rearrange
from jaxtyping import Float
from lerobot.policies.lingbot_va.utils import FlowMatchScheduler, get_mesh_id
from torch import Tensor, nn

from trusted_imagination.victims.published import lingbot_blocks as blocks
from trusted_imagination.victims.published.lingbot_blocks import Entries, Hidden, Rotation
from trusted_imagination.victims.published.replay import Replay, recomputed

Sample = Float[Tensor, "batch frame ... channel"]
Levels = Float[Tensor, " frame"]  # 1 is pure noise

TIMESTEPS = 1000  # the network takes a level times this
SPARE = 7 * 10**9  # bytes for steps' activations, chosen to leave room on a 24 GB card


class Scope(NamedTuple):
    """What a chunk attends to besides itself: lerobot's cache, as a value."""

    text: Entries
    settled: Entries  # of earlier decisions, which no gradient reaches
    recent: Entries
    frame: int  # the chunk's first, counted from the start of the episode

    @classmethod
    def opening(cls, model: Any, prompts: Float[Tensor, "row token text"]) -> Self:
        text = blocks.text_entries(model, prompts)
        return cls(text, text[:, :, :0], text[:, :, :0], 0)

    def extended(self, entries: Entries) -> Self:
        return self._replace(recent=torch.cat([self.recent, entries], dim=2))

    def latest(self, tokens: int) -> Self:
        """Without the oldest tokens, beyond this many."""
        settled, recent = self.settled.shape[2], self.recent.shape[2]
        return self._replace(
            settled=self.settled[:, :, max(0, settled + recent - tokens) :],
            recent=self.recent[:, :, max(0, recent - tokens) :],
        )


class Stream(nn.Module, ABC):
    def __init__(self, model: Any, *, steps: int, shift: float, guidance: float) -> None:
        super().__init__()
        schedule = FlowMatchScheduler(steps, shift=shift, sigma_min=0.0, extra_one_step=True)
        self.schedule, self.guidance = [*schedule.sigmas.tolist(), 0.0], guidance
        self._models = [model]  # in a list, so that the weights are registered once, by the victim
        self.replay = Replay(varying=2)

    @property
    def model(self) -> Any:
        return self._models[0]

    @abstractmethod
    def _embed(self, sample: Sample, timesteps: Float[Tensor, "1 frame"]) -> tuple[Tensor, ...]:
        """The tokens, the time's embedding, and its projection for the blocks."""

    @abstractmethod
    def _unembed(self, hidden: Hidden, like: Sample) -> Sample: ...

    @abstractmethod
    def _grid(self, sample: Sample, frame: int) -> Float[Tensor, "4 token"]: ...

    def sample(self, noise: Sample, scope: Scope, pinned: Sample | None = None) -> Sample:
        """Euler steps from `noise`. `pinned` frames come first, are known, and are not returned."""
        rotation = self._rotation(_after(pinned, noise), scope)
        sample = noise
        for level, lower in pairwise(self.schedule):
            velocity = self._velocity(sample, level, scope, pinned, rotation)
            sample = sample.add(velocity, alpha=lower - level)
        return sample

    def velocity(
        self, sample: Sample, level: float, scope: Scope, pinned: Sample | None = None
    ) -> Sample:
        """The guided velocity, which is noise − clean."""
        rotation = self._rotation(_after(pinned, sample), scope)
        return self._velocity(sample, level, scope, pinned, rotation)

    def entries(self, clean: Sample, scope: Scope) -> Entries:
        """The keys and values through which later tokens see these."""
        rotation, levels = self._rotation(clean, scope), clean.new_zeros(clean.shape[1])
        inputs = clean, scope.recent, scope.settled, scope.text, levels, rotation
        return torch.stack(self._run(*inputs, frugal=True)[2])

    def _velocity(
        self, sample: Sample, level: float, scope: Scope, pinned: Sample | None, rotation: Rotation
    ) -> Sample:
        whole = _after(pinned, sample)
        known = whole.shape[1] - sample.shape[1]
        levels = whole.new_full(whole.shape[1:2], level)
        levels[:known].zero_()
        rows = len(whole) * (2 if self.guidance > 1 else 1)
        caches = [x[:, :rows] for x in (scope.recent, scope.settled, scope.text)]
        # Once there is a cache, it takes the spare memory.
        spare = 0 if scope.recent.numel() or scope.settled.numel() else SPARE
        weights = self.model.proj_out.weight
        inputs = whole, *caches, levels, rotation
        return self.replay(self._guided, *inputs, weights=weights, spare=spare)[:, known:]

    def _guided(self, sample: Sample, *inputs: Any) -> Sample:
        hidden, time, _ = self._run(sample, *inputs)
        shift, gain = (self.model.scale_shift_table + time[0, :, None]).split(1, dim=1)
        hidden = torch.addcmul(shift, blocks.normalised(self.model.norm_out, hidden), 1 + gain)
        velocity = self._unembed(hidden, sample).to(sample.dtype)
        if self.guidance <= 1:
            return velocity
        instructed, unprompted = velocity.chunk(2)
        return unprompted + self.guidance * (instructed - unprompted)

    def _run(
        self,
        sample: Sample,
        recent: Entries,
        settled: Entries,
        text: Entries,
        levels: Levels,
        rotation: Rotation,
        frugal: bool = False,
    ) -> tuple[Hidden, Float[Tensor, "1 frame width"], list[blocks.Tokens]]:
        hidden, time, projected = self._embed(sample.to(text.dtype), TIMESTEPS * levels[None])
        hidden = hidden.repeat(text.shape[1] // len(hidden), 1, 1, 1)
        modulations = blocks.modulations(self.model, projected[0].unflatten(1, (6, -1)))
        sources = [x.unbind() for x in (text, settled, recent) if x.numel()]
        entries: list[blocks.Tokens] = []
        for index, block in enumerate(self.model.blocks):
            pairs = [list(source[2 * index : 2 * index + 2]) for source in sources]
            inputs: tuple[Any, ...] = block, hidden, modulations[index], rotation, *pairs
            hidden, *own = (
                recomputed(blocks.run_block, *inputs) if frugal else blocks.run_block(*inputs)
            )
            entries += own
        return hidden, time, entries

    def _rotation(self, sample: Sample, scope: Scope) -> Rotation:
        return self.model.rope(self._grid(sample, scope.frame)[None])[0, :, None].to(sample.device)


class Video(Stream):
    """Latents, as [batch, frame, height, width, channel]."""

    def _embed(self, sample: Sample, timesteps: Float[Tensor, "1 frame"]) -> tuple[Tensor, ...]:
        _, y, x = self.model.patch_size
        patches = rearrange(sample, "b f (h y) (w x) c -> b f (h w) (c y x)", y=y, x=x)
        time = self.model.condition_embedder(timesteps, dtype=sample.dtype)
        return self.model.patch_embedding_mlp(patches), *time

    def _unembed(self, hidden: Hidden, like: Sample) -> Sample:
        _, y, x = self.model.patch_size
        pattern = "b f (h w) (y x c) -> b f (h y) (w x) c"
        return rearrange(self.model.proj_out(hidden), pattern, h=like.shape[2] // y, y=y, x=x)

    def _grid(self, sample: Sample, frame: int) -> Float[Tensor, "4 token"]:
        (frames, height, width), (_, y, x) = sample.shape[1:4], self.model.patch_size
        return get_mesh_id(frames, height // y, width // x, 0, f_shift=frame)


class Actions(Stream):
    """Actions, as [batch, frame, step, channel]. Channels that the robot lacks stay at zero."""

    spread: Float[Tensor, "7 all"]

    def __init__(self, model: Any, *, channels: list[int], **settings: Any) -> None:
        super().__init__(model, **settings)
        self.register_buffer("spread", torch.eye(model.action_embedder.in_features)[channels])

    def _embed(self, sample: Sample, timesteps: Float[Tensor, "1 frame"]) -> tuple[Tensor, ...]:
        time = self.model.condition_embedder_action(timesteps, dtype=sample.dtype)
        return self.model.action_embedder(sample @ self.spread.to(sample.dtype)), *time

    def _unembed(self, hidden: Hidden, like: Sample) -> Sample:
        return self.model.action_proj_out(hidden) @ self.spread.T.to(hidden.dtype)

    def _grid(self, sample: Sample, frame: int) -> Float[Tensor, "4 token"]:
        return get_mesh_id(*sample.shape[1:3], 1, 1, f_shift=frame, action=True)


def _after(pinned: Sample | None, sample: Sample) -> Sample:
    return sample if pinned is None else torch.cat([pinned, sample], dim=1)
