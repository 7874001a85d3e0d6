import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import Toy, toy_problem

from trusted_imagination import attacks, objectives
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.detector import detector_score
from trusted_imagination.metrics import corruption, gap_closed
from trusted_imagination.victims.protocol import Context, Step

seeds = st.integers(0, 2**16)
rules = st.sampled_from(["constant", "annealed"])
kinds = st.sampled_from(["untargeted", "overlap", "targeted", "adaptive", "encoder_only"])


def adaptive(victim, pixels, context, noise, clean, penalty):
    step = Step(None, pixels, context, noise, clean, 0, None, None, None, penalty=penalty)
    return objectives.adaptive(victim, step)


def imagine(victim, pixels, context, noise):
    return victim.imagine(victim.encode(pixels), context, noise)


def loss_of(kind, victim, pixels, context, noise):
    clean = imagine(victim, pixels, context, noise)
    return {
        "untargeted": objectives.untargeted(victim, context, noise, clean=clean),
        "overlap": objectives.overlap(victim, context, noise, clean=clean),
        "targeted": objectives.targeted(victim, context, noise, target=clean.flip(-1)),
        "adaptive": adaptive(victim, pixels, context, noise, clean, 2.0),
        "encoder_only": objectives.encoder_only(victim, clean=victim.encode(pixels)),
    }[kind]


def draw(pixels, seed=0):
    return attacks.uniform_like(pixels, torch.Generator().manual_seed(seed))


@given(seeds, st.floats(1e-3, 1), rules, kinds)
def test_the_perturbation_stays_in_the_ball_and_the_pixel_range(seed, epsilon, rule, kind):
    pixels, context, noise = toy_problem(seed)
    loss = loss_of(kind, Toy(), pixels, context, noise)
    for attacked in (
        attacks.pgd(loss, pixels, epsilon=epsilon, draw=draw(pixels, seed), rule=rule, steps=4),
        attacks.perturb(pixels, draw(pixels, seed), epsilon=epsilon),
        attacks.perturb(pixels, draw(pixels, seed).sign(), epsilon=epsilon),
    ):
        assert 0 < (attacked - pixels).abs().max() <= epsilon + 1e-7
        assert attacked.min() >= 0 and attacked.max() <= 1


searches = st.sampled_from([{}, {"rounded": True}, {"gradient": "spsa", "queries": 1}])


@given(seeds, st.sets(st.floats(0, 1), min_size=1, max_size=3), st.floats(-4, 0), searches)
def test_climbing_never_loses_to_no_attack_or_to_less_budget(seed, epsilons, distance, settings):
    pixels, context, noise = toy_problem(seed)
    clean = imagine(Toy(), pixels, context, noise)
    target = clean.lerp(clean.flip(-1), 10**distance)  # near ones defeat a constant step
    loss = objectives.targeted(Toy(), context, noise, target=target)
    given = {"draw": draw(pixels, seed), "attack": Attack(steps=1, **settings)}
    found = attacks.climb(loss, pixels, epsilons=epsilons, **given)
    losses = torch.stack([loss(pixels), *(loss(found[each]) for each in sorted(epsilons))])
    assert (losses.diff(dim=0) <= 0).all()
    for epsilon, attacked in found.items():
        assert (attacked - pixels).abs().max() <= epsilon + 1e-7
        assert attacked.min() >= 0 and attacked.max() <= 1
    least = min(epsilons)
    assert attacks.climb(loss, pixels, epsilons=[least], **given)[least].equal(found[least])


def test_climbing_reaches_a_near_target_that_a_constant_step_leaves():
    pixels = torch.full((2, 1, 3, 8, 8), 0.5)
    target = pixels + torch.tensor([0.002, 0.4]).view(2, 1, 1, 1, 1) * draw(pixels, 1).sign()

    def loss(frames):
        return (frames - target).flatten(1).square().sum(dim=1)

    given = {"draw": draw(pixels), "attack": Attack()}
    found = attacks.climb(loss, pixels, epsilons=[0.1, 0.11], **given)
    near, far = gap_closed(found[0.1], pixels, target)
    assert near > 0.9 and far == pytest.approx(0.25, abs=1e-5)
    assert found[0.11].equal(found[0.1])  # between two rungs
    stepped = attacks.pgd(loss, pixels, epsilon=0.1, draw=draw(pixels))
    assert gap_closed(stepped, pixels, target)[0] < 0


def test_climbing_leaves_a_flat_start_and_refuses_a_severed_gradient():
    pixels = (255 * toy_problem(0)[0]).round() / 255

    def climb(loss, **settings):
        given = {"draw": draw(pixels), "attack": Attack(**settings)}
        return attacks.climb(loss, pixels, epsilons=[0.02], **given)[0.02]

    def away(frames):
        return -(frames - pixels).flatten(1).square().sum(dim=1)

    assert (climb(away) - pixels).abs().max() == pytest.approx(0.02, abs=1e-6)
    levels = 255 * (climb(away, rounded=True) - pixels)
    assert levels.abs().max() == pytest.approx(5, abs=1e-3)
    assert torch.allclose(levels, levels.round(), atol=1e-3)
    for broken in (lambda x: away(x.detach()), lambda x: away(x) * torch.nan):
        with pytest.raises(RuntimeError, match="zero or non-finite gradient"):
            climb(broken)
    assert (away(climb(lambda x: away(x.detach()), gradient="spsa")) < 0).all()


@given(seeds, rules, kinds)
def test_a_zero_budget_changes_nothing(seed, rule, kind):
    pixels, context, noise = toy_problem(seed)
    loss = loss_of(kind, Toy(), pixels, context, noise)
    assert torch.equal(attacks.pgd(loss, pixels, epsilon=0, draw=draw(pixels), rule=rule), pixels)
    assert torch.equal(attacks.perturb(pixels, draw(pixels), epsilon=0), pixels)


@given(seeds, rules, kinds)
def test_an_example_is_attacked_alike_in_any_company(seed, rule, kind):
    pixels, context, noise = toy_problem(seed)
    others = torch.cat([pixels[:1], toy_problem(seed + 1)[0][1:]])
    first, second = (
        attacks.pgd(
            loss_of(kind, Toy(), x, context, noise), x, epsilon=0.1, draw=draw(x), rule=rule
        )
        for x in (pixels, others)
    )
    assert torch.equal(first[0], second[0])


@pytest.mark.parametrize("kind", ["untargeted", "targeted", "adaptive"])
def test_a_real_gradient_does_not_depend_on_the_batch(victim, real, kind):
    def gradient(rows):
        pixels, context, noise = real[0][rows], Context(*(x[rows] for x in real[1])), real[2][rows]
        moved = attacks.perturb(pixels, draw(real[0])[rows], epsilon=0.01).requires_grad_()
        value = loss_of(kind, victim, pixels, context, noise)(moved)
        return torch.autograd.grad(value.sum(), moved)[0][0]

    alone, together = gradient(slice(1)), gradient(slice(2))
    assert alone.norm() > 0
    assert (alone - together).norm() < 1e-2 * alone.norm()


@given(seeds, rules)
def test_a_linear_loss_ends_in_the_corner_of_the_box(seed, rule):
    pixels, slope = toy_problem(seed)[0], draw(toy_problem()[0], seed + 1)
    attacked = attacks.pgd(
        lambda x: (x * slope).flatten(1).sum(1), pixels, epsilon=0.1, draw=draw(pixels), rule=rule
    )
    torch.testing.assert_close(attacked, (pixels - 0.1 * slope.sign()).clamp(0, 1))


def test_the_best_iterate_is_kept_for_each_example():
    pixels = torch.full((2, 1, 3, 1, 1), 0.5)
    goals = torch.tensor([0.51, 0.9]).view(2, 1, 1, 1, 1)  # the first step overshoots the first
    attacked = attacks.pgd(
        lambda x: (x - goals).abs().flatten(1).sum(1),
        pixels, epsilon=0.4, draw=pixels, start="zero", steps=1,
    )  # fmt: skip
    assert attacked[:, 0, 0].flatten().tolist() == pytest.approx([0.5, 0.6])


@pytest.mark.parametrize("cut", [torch.Tensor.detach, torch.round, lambda x: (x - 2).sqrt()])
def test_a_severed_gradient_is_an_error_and_not_a_robust_victim(cut):
    pixels = toy_problem()[0]
    with pytest.raises(RuntimeError, match="zero or non-finite gradient"):
        attacks.pgd(lambda x: cut(x).flatten(1).sum(1), pixels, epsilon=0.1, draw=draw(pixels))


@pytest.mark.parametrize(
    ("change", "epsilon", "message"),
    [
        (lambda x: x, -0.01, "budget of -0.01"),
        (lambda x: x, 8, r"in \[0, 1\]"),
        (lambda x: 255 * x, 0.01, "Divide 8-bit images by 255"),
        (lambda x: 2 * x - 1, 0.01, r"must lie in \[0, 1\]"),
        (lambda x: x * torch.nan, 0.01, r"must lie in \[0, 1\]"),
    ],
)
def test_bad_budgets_and_pixels_are_refused(change, epsilon, message):
    pixels = toy_problem()[0]
    with pytest.raises(ValueError, match=message):
        attacks.pgd(torch.sum, change(pixels), epsilon=epsilon, draw=draw(pixels))


def test_metrics_have_their_known_values():
    x, y = torch.tensor([[1.0, 0]]), torch.tensor([[0, 1.0]])
    assert corruption(torch.cat([3 * x, y, -x]), x.expand(3, 2)).tolist() == [0, 1, 2]
    assert gap_closed(torch.cat([x, (x + y) / 2, y]), x, y).tolist() == [0, 0.5, 1]


def test_the_detector_averages_the_rms_velocity_over_the_papers_levels():
    score = detector_score(Toy(), torch.tensor([[[3.0, -3.0]]]), None, None)
    assert score.item() == pytest.approx(3 / 0.8 / 3 + 3 / 0.9 / 3 + 3 / 0.97 / 3)


def test_each_objective_moves_the_real_victim_its_own_way(victim, real):
    pixels, context, noise = real
    clean = imagine(victim, *real)

    def attack(loss, **settings):
        attacked = attacks.pgd(loss, pixels, epsilon=0.01, draw=draw(pixels), **settings)
        latent = victim.encode(attacked)
        imagined = victim.imagine(latent, context, noise)
        return imagined, detector_score(victim, imagined, latent, context)

    untargeted = objectives.untargeted(victim, context, noise, clean=clean)
    paper, loud = attack(untargeted)
    noisy = imagine(victim, attacks.perturb(pixels, draw(pixels), epsilon=0.01), context, noise)
    assert (corruption(paper, clean) > corruption(noisy, clean)).all()
    annealed, _ = attack(loss_of("overlap", victim, *real), rule="annealed", steps=6, keep="last")
    assert corruption(annealed, clean).mean() >= corruption(paper, clean).mean()
    steered, _ = attack(objectives.targeted(victim, context, noise, target=clean.flip(0)), steps=3)
    assert (gap_closed(steered, clean, clean.flip(0)) > 0).all()
    _, quiet = attack(adaptive(victim, pixels, context, noise, clean, 50), steps=3)
    assert (quiet < loud).all()


@given(seed=seeds, epsilon=st.floats(0, 0.1))
def test_a_rounded_attack_is_an_8_bit_image_inside_the_budget(seed, epsilon):
    pixels = (255 * toy_problem(seed)[0]).round() / 255
    draw = attacks.uniform_like(pixels, torch.Generator().manual_seed(seed))
    attacked = attacks.pgd(
        lambda x: (x * draw).flatten(1).sum(dim=1), pixels, epsilon=epsilon, draw=draw, rounded=True
    )
    assert (attacked - pixels).abs().max() <= epsilon + 1e-6
    assert (255 * attacked - (255 * attacked).round()).abs().max() < 2e-3
    assert (255 * (attacked - pixels).abs().max()).round() == int(255 * epsilon + 1e-3)
