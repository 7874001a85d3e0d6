import copy

import pytest
import torch
from toys import Toy, toy_problem

from trusted_imagination import mpc
from trusted_imagination._runtime.graphs import graphed
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.episodes import decision
from trusted_imagination.episodes.decision import Inputs
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.victims.protocol import Context


def inputs(pixels, context, noise):
    generator = torch.Generator().manual_seed(1)
    draw = 2 * torch.rand(pixels.shape, generator=generator) - 1
    action_noise = torch.randn(len(pixels), 4, 5, 7, generator=generator)
    return [pixels, draw, action_noise, noise, torch.ones_like(noise), *context]


def decide(victim, treatment, pixels, *rest):
    given = Inputs(pixels, *rest[:4], pixels[:, 0, 0, 0, 0] * 0, pixels * 0, Context(*rest[4:]))
    return decision.decide(victim, CONDITIONS[treatment.condition], treatment, {}, given)


def treat(condition, epsilon, attack=None):
    return Treatment.of(condition, epsilon, attack, 4, pattern="digest", penalty=1, evades=1e3)


def test_the_best_scored_candidate_is_refined():
    pixels, context, noise = toy_problem()
    victim, action_noise = Toy(), inputs(pixels, context, noise)[2]
    latent = victim.encode(pixels)
    plan = mpc.plan(
        victim, mpc.Sight(*[latent] * 4), context, action_noise=action_noise, noise=noise
    )
    # The toy's score rises with a chunk's first number.
    candidates = victim.propose(latent, context, action_noise)
    assert torch.equal(plan.candidate[:, 0, 0], candidates[:, :, 0, 0].amax(dim=1))


@pytest.mark.parametrize(
    ("condition", "propose_score_imagination_vision"),
    [
        ("clean", "...."),
        ("random", "AAAA"),
        ("random_sign", "AAAA"),
        ("adversarial", "AAAA"),
        ("universal", "AAAA"),
        ("overlap", "AAAA"),
        ("direct", "AAAA"),
        ("adaptive", "AAAA"),
        ("constrained", "AAAA"),
        ("reversing", "AAAA"),
        ("encoder_only", "AAAA"),
        ("propose_only", "A..."),
        ("world_model_only", ".AA."),
        ("world_model_noise", ".AA."),
        ("frozen_future", ".AA."),
        ("score_only", ".A.."),
        ("final_only", "..AA"),
        ("imagination_only", "..A."),
        ("vision_only", "...A"),
    ],
)
def test_each_stage_sees_the_frame_of_its_condition(condition, propose_score_imagination_vision):
    victim, problem, seen = Toy(), toy_problem(batch=1), []
    clean = victim.encode(problem[0])

    def spy(method):
        def record(latent, *rest):
            seen.append("." if (latent == clean).all() else "A")
            return method(latent, *rest)

        return record

    victim.propose, victim.imagine, victim.execute = map(
        spy, (victim.propose, victim.imagine, victim.execute)
    )
    decide(victim, treat(condition, 0.05), *inputs(*problem))
    assert "".join(seen[-4:]) == propose_score_imagination_vision


@pytest.mark.parametrize("condition", [x for x in CONDITIONS if CONDITIONS[x].attacker])
def test_at_zero_budget_every_condition_decides_as_clean_does(victim, real, condition):
    clean, other = (decide(victim, treat(c, 0), *inputs(*real)) for c in ("clean", condition))
    assert torch.equal(clean[0], other[0])


def test_worst_refines_the_lowest_scored_candidate_and_swapped_the_lent_future():
    victim, tensors = Toy(), inputs(*toy_problem())
    clean, worst, swapped = (
        decide(victim, treat(x, 0), *tensors) for x in ("clean", "worst", "swapped")
    )
    assert (worst.actions[:, 0, 0] < clean.actions[:, 0, 0]).all()
    assert (swapped.imagined == 1).all() and not torch.equal(swapped.actions, clean.actions)


def test_a_random_ranking_takes_each_candidate_alike_whatever_its_score():
    victim, (pixels, context, noise) = Toy(), toy_problem(batch=400)
    action_noise, latent = inputs(pixels, context, noise)[2], victim.encode(pixels)
    given = {"action_noise": action_noise, "noise": noise, "ranking": "random"}
    chosen = mpc.plan(victim, mpc.Sight(*[latent] * 4), context, **given).candidate[:, None, 0, 0]
    ranks = (victim.propose(latent, context, action_noise)[:, :, 0, 0] > chosen).sum(dim=1)
    assert ranks.bincount().tolist() == pytest.approx([100] * 4, abs=25)


def test_surprise_is_the_distance_from_the_last_imagination_and_absent_at_first():
    victim, tensors = Toy(), inputs(*toy_problem())
    tensors[4] = victim.encode(tensors[0])[:, None].repeat(1, 2, 1) + torch.tensor([[0.5], [9]])
    tensors[4][0] = torch.nan
    scores = decide(victim, treat("clean", 0), *tensors).scores["surprise"]
    assert scores[0].isnan() and scores[1:].tolist() == pytest.approx([0.5, 0.5])


def test_a_decision_reads_no_value_back_so_that_a_graph_can_hold_it(victim, real):
    """The meta device has no values: any `.item()` or branch on one raises there."""
    treatment = Treatment.of("adversarial", 0.01, {"steps": 1}, 4)
    tensors = [tensor.to("meta") for tensor in inputs(*real)]
    assert decide(copy.deepcopy(victim).to("meta"), treatment, *tensors)[0].shape == (2, 5, 7)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("attack", [None, "fast"])
def test_the_cuda_graph_reaches_the_corruption_of_the_eager_attack(victim, real, attack):
    on_gpu, treatment = copy.deepcopy(victim).cuda(), Treatment.of("adversarial", 0.01, attack, 4)
    tensors = [tensor.cuda() for tensor in inputs(*real)]
    replay = graphed(lambda *x: decide(on_gpu, treatment, *x), [x.flip(0) for x in tensors])
    eager = decide(victim, treatment, *inputs(*real))
    torch.testing.assert_close(replay(*tensors)[1].cpu(), eager[1], rtol=0.05, atol=0)
