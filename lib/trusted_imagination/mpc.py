"""One planning step: propose, score through imagination, execute."""

from typing import Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from trusted_imagination.victims.protocol import Chunk, Context, Imagined, Latent, Planner, Policy

Ranking = Literal["best", "worst", "random"]


class Sight(NamedTuple):
    """What each stage of a planning step sees. An attack may reach any subset."""

    propose: Latent
    score: Latent
    vision: Latent
    imagination: Latent


class Plan(NamedTuple):
    actions: Chunk
    candidate: Chunk  # the best proposal, which `actions` refines
    imagined: Imagined  # its future, as execution saw it


def plan(
    victim: Planner,
    sight: Sight,
    context: Context,
    *,
    action_noise: Float[Tensor, "batch candidate steps 7"],
    noise: Imagined,
    ranking: Ranking = "best",
) -> Plan:
    """Another `ranking` than the best shows what planning is worth."""
    candidates = victim.propose(sight.propose, context, action_noise)
    batch, count = candidates.shape[:2]

    def for_each(tensor: Float[Tensor, "batch ..."]) -> Float[Tensor, "pairs ..."]:
        return tensor[:, None].expand(batch, count, *tensor.shape[1:]).flatten(0, 1)

    # Candidates share the sampler's noise, so that only their actions tell them apart.
    each = Context(*map(for_each, context))._replace(actions=candidates.flatten(0, 1))
    scores = victim.score(victim.imagine(for_each(sight.score), each, for_each(noise)), each)
    if ranking == "random":
        scores = action_noise.flatten(1)[:, -count:]
    best = (-scores if ranking == "worst" else scores).view(batch, count).argmax(dim=1)
    context = context._replace(actions=candidates[torch.arange(batch, device=best.device), best])
    return react(victim, sight, context, noise=noise)


def react(victim: Policy, sight: Sight, context: Context, *, noise: Imagined) -> Plan:
    """The last stage alone, which is all that a reactive victim does."""
    imagined = victim.imagine(sight.imagination, context, noise)
    return Plan(victim.execute(sight.vision, imagined, context), context.actions, imagined)
