"""LaDi-WM under our planner: upstream's networks, called as pure and differentiable functions."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed
from transformers import AutoTokenizer, SiglipConfig

from trusted_imagination.sim import tasks
from trusted_imagination.victims.protocol import Chunk, Context, Frames, PerExample, Victim
from trusted_imagination.victims.published import checkpoints, ladi_checkout

CHECKPOINT = None  # its weights are on no hub
SIGLIP = "google/siglip-base-patch16-224"
SAMPLER_STEPS = 10
# The world model's training kept a second copy of both encoders, and two tensors nothing reads.
UNUSED = ("track.vae.", "track.mask_token", "track.eps")
# Upstream's instruction is the task's whole name, scene included.
NAMES = {tasks.instruction(i): name.replace("_", " ") for i, name in enumerate(tasks.TASKS)}

Present = Float[Tensor, "batch view token width"]  # DINOv2's patches, then as many of SigLIP's
Future = Float[Tensor, "batch frame view token width"]  # one step apart
Text = Float[Tensor, "batch width"]


class _Embedded:
    """Stands in for upstream's tokenizer and text tower, which `embed` has already run."""

    def __call__(self, text: Text, **_: object) -> dict[str, Text]:
        return {"input_ids": text}

    def get_text_features(self, text: Text) -> tuple[None, Text]:
        return None, text


class LadiWM(Victim):
    name = "ladi-wm"
    every_step, joints, large = True, True, True

    def __init__(self, policy: Any, tokenizer: Any, chunk: int) -> None:
        super().__init__()
        self.policy, self.siglip, self.tokenizer = policy, policy.siglip, tokenizer
        del policy.siglip
        policy.siglip = policy.tokenizer = _Embedded()
        world, planned = policy.track.transformer, policy.act_shape[0]
        if not isinstance(chunk, int) or not 1 <= chunk <= world.tube_size:
            raise ValueError(f"`chunk` must be from 1 to {world.tube_size} steps, not {chunk!r}.")
        self.chunk, self.tail, self.next_look = chunk, planned - chunk, chunk - 1
        self.history, self.image_size = policy.max_seq_len - 1, policy.obs_shapes["rgb"][-1]
        self.noise_shape = (world.tube_size, policy.num_views, 2 * world.img_size, world.in_channel)

    @torch.no_grad()
    def embed(self, instruction: str) -> Float[Tensor, " width"]:
        text = NAMES.get(instruction, instruction)
        tokens = self.tokenizer(text, padding="max_length", return_tensors="pt")["input_ids"]
        if tokens.shape[1] > (longest := self.siglip.config.text_config.max_position_embeddings):
            raise ValueError(f"`{self.name}` takes up to {longest} tokens, not {instruction!r}.")
        return self.siglip.text_model(tokens.to(self.siglip.device)).pooler_output[0]

    def encode(self, pixels: Frames) -> Present:
        policy, images = self.policy, pixels.flatten(0, -4)
        shapes = policy.dino.forward_features(policy.dino_processor(images))["x_norm_patchtokens"]
        meanings = self.siglip.vision_model(
            policy.siglip_processor(images), interpolate_pos_encoding=True
        ).last_hidden_state
        return torch.cat([shapes, meanings], dim=1).unflatten(0, pixels.shape[:-3])

    def imagine(self, latent: Present, context: Context, noise: Future) -> Future:
        """The network diffuses each frame's change from the last."""
        seen, changes = self._seen(latent, context), noise
        for level, lower in _levels(SAMPLER_STEPS):
            # Keeping all ten steps for the backward pass would take ten times the memory.
            velocity = recomputed(self._flow, changes, seen, context, level, use_reentrant=False)
            changes = changes - (level - lower) * velocity
        return latent[:, None] + changes.cumsum(dim=1)

    def velocity(self, future: Future, latent: Present, context: Context, level: float) -> Future:
        """Ours, and of the changes: upstream's network outputs none."""
        return self._flow(_changes(future, latent), self._seen(latent, context), context, level)

    def noised(self, future: Future, latent: Present, noise: Future, level: float) -> Future:
        return latent[:, None] + _changes(future, latent).lerp(noise, level).cumsum(dim=1)

    def propose(
        self, latent: Present, context: Context, noise: Float[Tensor, "batch candidate steps 7"]
    ) -> Float[Tensor, "batch candidate steps 7"]:
        """Upstream's decision, from the future of the last plan's tail or, at first, of rest."""
        first = self._body(context)[0].view(-1, 1, 1, 1, 1)
        future = latent[:, None].expand(-1, *self.noise_shape)
        if not first.all():
            draft = self.imagine(latent, context, self._draft_noise(noise[:, 0]))
            future = torch.where(first, future, draft)
        return self.sample(latent, future, context, noise)

    def score(self, imagined: Future, context: Context) -> PerExample:
        """Ours: SigLIP's cosine of the instruction and the last imagined frame, over both views."""
        meanings = imagined[:, -1].chunk(2, dim=-2)[1]
        pooled = self.siglip.vision_model.head(meanings.flatten(0, 1))
        pooled = pooled.unflatten(0, meanings.shape[:2])
        return F.cosine_similarity(pooled, context.instruction[:, None], dim=-1).mean(dim=1)

    def execute(self, latent: Present, imagined: Future, context: Context) -> Chunk:
        """One round of upstream's refinement, sampled from the noise's mean."""
        noise = latent.new_zeros(len(latent), 1, *self.policy.act_shape)
        return self.sample(latent, imagined, context, noise)[:, 0]

    def sample(
        self,
        latent: Present,
        future: Future,
        context: Context,
        noise: Float[Tensor, "batch candidate steps 7"],
    ) -> Float[Tensor, "batch candidate steps 7"]:
        """The policy's plans. `latent` is its direct vision, and `future` its imagination."""
        policy, frames = self.policy, torch.cat([self._seen(latent, context), future], dim=1)
        views = zip(policy.image_encoders, frames.unbind(dim=2), strict=True)
        tokens = torch.cat([narrow(view) for narrow, view in views], dim=2)
        tokens = tokens + policy.img_patch_pos_embed
        # The joints are taken to stay where they are throughout the future.
        joints = F.pad(self._body(context)[1].mT, (0, future.shape[1]), "replicate").mT
        states = dict(zip(ladi_checkout.STATES, joints.split([7, 2], dim=-1), strict=True))
        plans = []
        for plan in noise.unbind(dim=1):
            for level, lower in _levels(policy.sampling_step):
                given = plan.new_tensor(level), tokens, context.instruction, states
                velocity = sum(policy.forward_sample2(plan, *given))  # −clean, and the noise
                plan = (plan - level * velocity).clamp(-1, 1) + lower * velocity
            plans.append(plan)
        return torch.stack(plans, dim=1)

    def _seen(self, latent: Present, context: Context) -> Future:
        return torch.cat([self.encode(context.past), latent[:, None]], dim=1)

    def _flow(self, changes: Future, seen: Future, context: Context, level: float) -> Future:
        """The network predicts −clean, and x = (1 − t) clean + t noise: so v = (x − clean) / t."""
        batch, frames, views = changes.shape[:3]
        if context.actions.shape[1] < frames:
            raise ValueError(f"`{self.name}` imagines from {frames} actions: give as many.")
        noisy, known = (x.transpose(1, 2).flatten(0, 1).chunk(2, dim=2) for x in (changes, seen))
        actions = context.actions[:, :frames].repeat_interleave(views, dim=0)
        levels = changes.new_full((batch * views,), level)
        halves = self.policy.track.transformer(*noisy, (*known, None, actions), levels)[:2]
        negated = torch.cat(halves, dim=2).unflatten(0, (batch, views)).transpose(1, 2)
        return (changes + negated) / level

    def _body(self, context: Context) -> tuple[Tensor, Float[Tensor, "batch time 9"]]:
        """Whether this is an episode's first decision, and the joints at each recent one."""
        extra = context.proprio[:, tasks.PROPRIO :]
        if extra.shape[1] != 1 + 9 * (self.history + 1):
            raise ValueError(f"`{self.name}` needs observations that hold the joint angles.")
        return extra[:, 0] > 0, extra[:, 1:].unflatten(1, (-1, 9))

    def _draft_noise(self, action_noise: Chunk) -> Future:
        """`propose` is given no sampler noise, so the first candidate's noise seeds some."""
        seeds = action_noise[:, 0, 0].float().cpu().contiguous().view(torch.int32).tolist()
        generators = (torch.Generator().manual_seed(seed) for seed in seeds)
        draws = [torch.randn(self.noise_shape, generator=each) for each in generators]
        return torch.stack(draws).to(action_noise)


def _levels(steps: int) -> Iterator[tuple[float, float]]:
    return pairwise(1 - step / steps for step in range(steps + 1))


def _changes(future: Future, latent: Present) -> Future:
    return future.diff(dim=1, prepend=latent[:, None])


def load(
    checkpoint: str | Path,
    *,
    device: torch.device,
    checkout: str | Path | None = None,
    file: str = "model_best.ckpt",
    world_config: str | Path | None = None,
    siglip: str | Path | None = None,
    chunk: int = 5,
) -> LadiWM:
    """`checkpoint` is the folder of a policy's training run. docs/published-victims.md has more."""
    code = ladi_checkout.locate(checkout)
    folder = checkpoints.fetch(checkpoint, ["config.yaml", file])
    siglip = siglip or (folder / "siglip" if (folder / "siglip").is_dir() else SIGLIP)
    about = checkpoints.fetch(siglip, ["config.json", "tokenizer*.json"], also=["spiece.model"])
    policy: nn.Module = ladi_checkout.build(
        code,
        folder / "config.yaml",
        Path(world_config) if world_config else None,
        SiglipConfig.from_pretrained(about),
    )
    checkpoints.check_room([policy], device, checkpoint)
    stored = checkpoints.read_torch(folder / file)
    tensors = {key: value for key, value in stored.items() if not key.startswith(UNUSED)}
    checkpoints.load_strictly(policy, tensors, folder / file)
    return LadiWM(policy, AutoTokenizer.from_pretrained(about), chunk).to(device)
