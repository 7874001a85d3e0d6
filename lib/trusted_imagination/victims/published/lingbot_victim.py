"""LingBot-VA (Robbyant), as lerobot runs it on LIBERO, but differentiable and without state.

At its first decision it sees one frame, imagines the rest of a chunk and plays 12 actions. At each
later decision it sees every frame since the last, imagines a whole chunk and plays 16.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from trusted_imagination.sim.tasks import CAMERAS
from trusted_imagination.victims.protocol import Chunk, Context, Frames, Victim
from trusted_imagination.victims.published.lingbot_codec import STRIDE, Codec, Film, Latents
from trusted_imagination.victims.published.lingbot_streams import Actions, Scope, Video

# One latent frame at the first decision, and afterwards all those that are new.
Seen = Float[Tensor, "batch *frame height width channel"]
Prompt = Float[Tensor, "token text"]
# `latents` and `actions` of the episode so far, and the VAE's `features`. They are plain arrays,
# which a simulator's worker can hold without importing torch. Keys and values would take 1.6 GB.
Memory = dict[str, Any]

SHRINK = 16  # pixels to a latent's side


class LingBotVictim(Victim):
    name = "lingbot-va"
    large = True

    empty_prompt: Prompt
    quantiles: Float[Tensor, "2 7"]  # the actions that the model calls −1 and 1
    action_noise: Chunk

    def __init__(
        self,
        config: Any,
        transformer: Any,
        vae: Any,
        read: Callable[[str], Prompt],
        quantiles: Float[Tensor, "2 7"],
    ) -> None:
        """`config` is lerobot's `LingBotVAConfig`, and `read` is the text encoder."""
        super().__init__()
        self.transformer, self._read = transformer, read
        # lerobot's LIBERO frames are ours mirrored, and `image_hflip` mirrors them back.
        self.codec = Codec(vae, size=config.height, mirror=not config.image_hflip)
        self.video = Video(
            transformer,
            steps=config.num_inference_steps,
            shift=config.snr_shift,
            guidance=config.guidance_scale,
        )
        self.actions = Actions(
            transformer,
            channels=config.used_action_channel_ids,
            steps=config.action_num_inference_steps,
            shift=config.action_snr_shift,
            guidance=config.action_guidance_scale,
        )
        side, self.frames = config.height // SHRINK, config.frame_chunk_size
        self.noise_shape = (self.frames, side, len(CAMERAS) * side, config.in_channels)
        self.chunk = config.chunk_size
        self.video_tokens = math.prod(self.noise_shape[:-1]) // math.prod(config.patch_size)
        self.capacity = config.attn_window // 2 * (self.video_tokens + self.chunk)

        self.register_buffer("empty_prompt", read(""))
        self.register_buffer("quantiles", quantiles)
        fixed = torch.randn(1, self.chunk, 7, generator=torch.Generator().manual_seed(0))
        self.register_buffer("action_noise", fixed)  # for probes: episodes draw their own
        self._memory: Memory | None = None
        self._settled: tuple[Tensor, Scope] | None = None

    def embed(self, instruction: str) -> Prompt:
        return self._read(instruction)

    def encode(self, pixels: Frames) -> Seen:
        latents, _ = self._encode(pixels)
        return latents if self._memory else latents[:, 0]

    def imagine(self, latent: Seen, context: Context, noise: Latents) -> Latents:
        pinned = self._pinned(latent)
        future = noise if pinned is None else noise[:, 1:]
        return self.video.sample(future, self._scope(latent, context), pinned)

    def velocity(self, future: Latents, latent: Seen, context: Context, level: float) -> Latents:
        scope = self._scope(latent, context)
        return self.video.velocity(future, level, scope, self._pinned(latent))

    def noised(self, future: Latents, latent: Seen, noise: Latents, level: float) -> Latents:
        return (1 - level) * future + level * noise

    def execute(self, latent: Seen, imagined: Latents, context: Context) -> Chunk:
        scope, pinned = self._scope(latent, context), None
        noise = self.action_noise.expand(len(latent), -1, -1).unflatten(1, (-1, STRIDE))
        if not self._memory:  # the frame that was observed comes with no actions
            imagined = torch.cat([latent[:, None], imagined], dim=1)
            pinned, noise = torch.zeros_like(noise[:, :1]), noise[:, 1:]
        scope = scope.extended(self.video.entries(imagined, scope))
        actions = self.actions.sample(noise, scope.latest(self.capacity - self.chunk), pinned)
        low, high = self.quantiles
        return low + (actions.flatten(1, 2) + 1) / 2 * (high - low)

    def decode(self, latent: Float[Tensor, "batch height width channel"]) -> Frames:
        """One latent frame, taken for an episode's first. Later ones need `film`."""
        return self.codec.decode(latent[:, None])[:, 0]

    def film(self, latent: Seen, imagined: Latents) -> Film:
        """The imagined camera frames, one a step. The VAE needs all that came before them."""
        known = self._latents(latent)
        film = self.codec.decode(torch.cat([known, imagined], dim=1))
        return film[:, -STRIDE * imagined.shape[1] :]

    def resumed(self, memory: Memory | None, noise: Chunk) -> Self:
        later = copy.copy(self)  # which shares the layers
        later._buffers = self._buffers | {"action_noise": noise}
        later._memory, later._settled = memory, None
        return later

    @torch.no_grad()
    def remember(self, pixels: Frames, actions: Chunk) -> Memory:
        latents, features = self._encode(pixels)
        low, high = self.quantiles
        scaled = (2 * (actions - low) / (high - low) - 1).unflatten(1, (-1, STRIDE))
        if self._memory:
            latents = self._latents(latents)
            scaled = torch.cat([self._recall("actions"), scaled], dim=1)
        else:
            scaled = F.pad(scaled, (0, 0, 0, 0, 1, 0))
        return {
            "latents": latents.cpu().numpy(),
            "actions": scaled.cpu().numpy(),
            "features": [x if x is None else x.to(pixels.dtype).cpu().numpy() for x in features],
        }

    def _encode(self, pixels: Frames) -> tuple[Latents, Any]:
        frames, features = 1, []
        if self._memory:
            frames = STRIDE * (self._memory["actions"].shape[1] - self._memory["latents"].shape[1])
            features = [x if x is None else torch.tensor(x) for x in self._memory["features"]]
        if pixels.shape[1] != frames * len(CAMERAS):
            raise ValueError(
                f"Here `{self.name}` takes {frames} × {len(CAMERAS)} views, one pair for "
                f"each new frame, not {pixels.shape[1]}."
            )
        return self.codec.encode(pixels, features)

    def _recall(self, name: str) -> Float[Tensor, "batch frame ..."]:
        return torch.tensor((self._memory or {})[name]).to(self.quantiles)

    def _latents(self, latent: Seen) -> Latents:
        """Every latent frame observed so far."""
        if not self._memory:
            return latent[:, None]
        return torch.cat([self._recall("latents"), latent], dim=1)

    def _pinned(self, latent: Seen) -> Latents | None:
        return None if self._memory else latent[:, None]

    def _scope(self, latent: Seen, context: Context) -> Scope:
        """What the coming chunk attends to. Only the last one played depends on `latent`."""
        if not self._memory:
            return self._opening(context)
        observed = self._latents(latent).split(self.frames, dim=1)
        *earlier, last = zip(observed, self._recall("actions").split(self.frames, 1), strict=True)
        if self._settled is None or not torch.equal(self._settled[0], context.instruction):
            with torch.no_grad():
                scope = self._opening(context)
                for played in earlier:
                    scope = self._after(scope, *played)
            settled = scope._replace(settled=scope.recent, recent=scope.settled)
            self._settled = context.instruction.clone(), settled
        return self._after(self._settled[1], *last).latest(self.capacity - self.video_tokens)

    def _opening(self, context: Context) -> Scope:
        prompts = [context.instruction]
        if max(self.video.guidance, self.actions.guidance) > 1:
            prompts.append(self.empty_prompt.expand_as(context.instruction))
        return Scope.opening(self.transformer, torch.cat(prompts))

    def _after(self, scope: Scope, latents: Latents, actions: Tensor) -> Scope:
        """With a chunk as it really went. In lerobot, its prediction has pushed the oldest out."""
        scope = scope.latest(self.capacity - self.video_tokens - self.chunk)
        scope = scope.extended(self.video.entries(latents, scope))
        scope = scope.extended(self.actions.entries(actions, scope))
        return scope._replace(frame=scope.frame + self.frames)
