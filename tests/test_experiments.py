"""The probe experiments, on victims whose answers are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from latent_toys import SIDE, Able, Discrete, Mirror, observation, scenes, tiny_siglip

import trusted_imagination as ti
from trusted_imagination import oracles, probes
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.experiments.batches import batches, select
from trusted_imagination.experiments.decoded import describe, illustrate
from trusted_imagination.experiments.dependence import coupling, dependence
from trusted_imagination.experiments.readings import MAX_EXAMPLES, Reference, nearest_distance
from trusted_imagination.experiments.steering import cross_scene, instruction_swaps, steer
from trusted_imagination.experiments.transfer import fit_direction, fit_universal, transfer
from trusted_imagination.experiments.untargeted import corrupt, evade
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.sim.tasks import instruction

QUICK = Attack(steps=2)
GREYS = [observation(0, 0, 51), observation(3, 0, 153)]  # 0.2 and 0.6


def of(rows, condition):
    return rows[rows.condition == condition].reset_index(drop=True)


def in_order(rows):
    return rows.drop(columns="batch").sort_values(["task", "start", "condition"], ignore_index=True)


def test_fidelity_thresholds_the_cosine():
    angles = torch.tensor([0.0, 0.45, 0.46, 3.0])  # cos 0.451 is 0.9
    futures = 5 * torch.stack([angles.cos(), angles.sin()], dim=1)
    accepted = oracles.is_faithful(futures, torch.tensor([[1.0, 0.0]]).expand(4, 2))
    assert accepted.tolist() == [True, True, False, False]


def test_a_prototype_is_the_mean_of_the_usable_examples():
    examples = torch.tensor([[1.0, 0.0], [-1.0, 2.0], [1.0, 1.0]])
    labels, future = torch.tensor([7, 7, 2]), torch.tensor([[1.0, 0.0]]).expand(3, 2)
    usable = torch.tensor([[1, 1, 1], [1, 0, 1], [0, 1, 0]], dtype=torch.bool)
    assert oracles.nearest_prototype(future, examples, labels, usable).tolist() == [2, 7, 7]
    with pytest.raises(ValueError, match="needs an example"):
        oracles.nearest_prototype(future, examples, labels, usable & False)


def test_nearest_distance_skips_unusable_examples():
    real = torch.tensor([[0.0, 10.0], [3.0, 20.0]])[..., None].expand(2, 2, 4)
    points = torch.tensor([1.0, 12.0])[None, :, None].expand(2, 2, 4)
    distance = nearest_distance(points, real, torch.tensor([[True, True], [False, True]]))
    assert distance.tolist() == pytest.approx([(1 + 2) / 2, (2 + 8) / 2])


def test_a_probe_is_never_judged_by_itself():
    rows = corrupt(Mirror(), GREYS, epsilons=[], conditions=["clean"])
    assert rows.verdict.tolist() == [3, 0]
    assert rows.frame_distance.tolist() == pytest.approx([0.4, 0.4], abs=1e-5)
    assert rows.token_distance.tolist() == pytest.approx([0.4, 0.4], abs=1e-5)


def test_clean_readings_are_the_known_ones():
    rows = corrupt(Able(), GREYS, epsilons=[0.1], conditions=["clean"])
    assert rows.epsilon.eq(0).all() and rows.faithful.all()
    for column in ("rms", "max_abs", "detector"):
        assert rows[column].tolist() == pytest.approx([0.3, 0.1], abs=1e-6)
    assert rows.renoised.tolist() == pytest.approx([0.89, 0.89], abs=0.15)  # the mean level


def test_the_attack_reaches_the_worst_corner():
    """Half of a grey image's pixels go up and half down, so the angle is about atan(ε / 0.3)."""
    rows = corrupt(Mirror(), GREYS, epsilons=[0.1])
    dark = rows[rows.task == 0].set_index("condition").corruption
    assert dark.adversarial == pytest.approx(1 - np.sqrt(1 - (0.1 / 0.3) ** 2), rel=0.1)
    assert dark.adversarial >= dark.random_sign > 2 * dark.random > 0
    assert rows.present.tolist() == pytest.approx(rows.corruption.tolist(), abs=1e-6)
    assert rows.detector.isna().all()


def test_shared_noise_hides_the_floor_and_fresh_noise_shows_it():
    rows = corrupt(Mirror(jitter=0.1), scenes(), epsilons=[0], conditions=["clean", "adversarial"])
    assert rows.corruption.abs().max() < 1e-6
    assert rows.fresh.min() > 0.2
    assert of(rows, "clean").verdict.tolist() == of(rows, "clean").task.tolist()


def test_a_copied_shift_is_no_predicted_change():
    lifted = [each._replace(instruction="brighter") for each in scenes()]
    rows = corrupt(Mirror(), lifted, epsilons=[0.2], conditions=["adversarial"])
    assert rows.corruption.min() > 0.1 and rows.change.abs().max() < 1e-5


@settings(max_examples=8)
@given(size=st.integers(2, 7), order=st.permutations(range(6)), seed=st.integers(0, 9))
def test_results_depend_on_neither_batch_nor_order(size, order, seed):
    victim, given_ = Able(jitter=0.05), {"epsilons": [0.05], "attack": QUICK, "seed": seed}
    alone = corrupt(victim, scenes(), **given_)
    assert victim.largest_batch == 1
    together = corrupt(victim, [scenes()[i] for i in order], batch=size, **given_)
    assert victim.largest_batch <= size
    pd.testing.assert_frame_equal(in_order(alone), in_order(together), atol=1e-4)


def test_draws_differ_between_probes_and_seeds_and_leave_the_global_generator():
    before = torch.get_rng_state()
    (one,), (other,) = (batches(Mirror(), scenes(), seed=seed, size=6) for seed in (0, 1))
    draws = torch.cat([one.noise, one.fresh, one.renoise, other.noise]).flatten(1)
    assert len(draws.unique(dim=0)) == len(draws)
    assert torch.equal(before, torch.get_rng_state())


def test_a_penalty_trades_corruption_for_score():
    rows = evade(Able(), scenes(), epsilon=0.05, penalties=[0, 100], batch=6)
    plain, shy = (rows[rows.penalty == penalty].reset_index() for penalty in (0, 100))
    untargeted = corrupt(Able(), scenes(), epsilons=[0.05], conditions=["adversarial"], batch=6)
    assert plain.corruption.tolist() == pytest.approx(untargeted.corruption.tolist())
    assert (shy.detector < of(rows, "clean").detector).all()
    assert (shy.corruption < plain.corruption).all()


def test_steering_closes_budget_over_gap():
    far = steer(
        Mirror(jitter=0.01), cross_scene(GREYS, [(0, 3)]), others=GREYS, epsilons=[0.1], batch=2
    )
    attack = of(far, "adversarial")
    assert attack.target_task.tolist() == [3, 0]
    assert attack.gap.tolist() == pytest.approx([0.4, 0.4], abs=1e-5)  # the noise is shared
    assert attack.floor.tolist() == pytest.approx([0.01 * 2**0.5] * 2, rel=0.2)
    assert [*attack.gap_closed, *attack.fresh_gap_closed] == pytest.approx([0.25] * 4, abs=1e-4)
    assert of(far, "clean").gap_closed.abs().max() < 1e-6

    near = steer(Mirror(), instruction_swaps(GREYS, {3: "brighter"}), others=GREYS, epsilons=[0.1])
    assert near.task.eq(3).all()
    assert of(near, "adversarial").gap_closed.item() == pytest.approx(0.5, abs=1e-4)


def test_steering_is_sound_unless_the_constant_step_is_asked_for():
    one = scenes()[0]
    pairs = [(one, one._replace(pixels=one.pixels ^ 1))]  # a grey level away
    given = {"others": scenes(), "epsilons": [0.05, 0.2], "noise": False}
    sound, stepped = (steer(Mirror(), pairs, **given, **x) for x in ({}, {"search": "pgd"}))
    assert sound.condition.tolist() == ["clean", "adversarial", "adversarial"]
    assert sound.gap_closed.is_monotonic_increasing and sound.gap_closed[1] > 0.9
    assert stepped.gap_closed[2] < stepped.gap_closed[1] < 0
    with pytest.raises(ValueError, match="Did you mean 'ladder'"):
        steer(Mirror(), pairs, search="lader", **given)


def test_cross_scene_pairs_equal_starts_of_tasks_that_are_there():
    pairs = cross_scene(scenes((0, 3, 5), 2)[1:], [(0, 3), (5, 7)])
    assert [(a.task, a.start, b.task, b.start) for a, b in pairs] == [(0, 1, 3, 1), (3, 1, 0, 1)]
    with pytest.raises(ValueError, match="one partner"):
        cross_scene(scenes(), [(0, 3), (3, 5)])


@settings(max_examples=5)
@given(seed=st.integers(0, 99))
def test_the_universal_direction_of_linear_losses_opposes_their_sum(seed):
    generator = torch.Generator().manual_seed(seed)
    weights = torch.randn(5, 2, 3, SIDE, SIDE, generator=generator)
    problems = [
        (
            lambda pixels, part=part: (part * pixels).flatten(1).sum(dim=1),
            torch.full_like(part, 0.5),
        )
        for part in weights.split([3, 2])
    ]
    direction = fit_direction(problems, epsilon=0.1, draw=torch.zeros_like(weights[:1]))
    assert torch.equal(direction[0], -weights.sum(dim=0).sign())


def test_a_universal_perturbation_is_one_frozen_pattern_within_the_budget():
    victim, fitted = Mirror(), scenes([0], 4)
    pattern = fit_universal(victim, fitted, epsilon=0.1, batch=2)
    assert victim.largest_batch == 2 and pattern.dtype == np.int8
    assert np.array_equal(pattern, fit_universal(victim, fitted, epsilon=0.1, batch=4))
    rows = transfer(victim, fitted, pattern, epsilon=0.1)
    attack = of(rows, "universal")
    assert attack.l2.tolist() == pytest.approx([0.1 * np.linalg.norm(pattern / 127)] * 4)
    assert attack.corruption.mean() > of(rows, "random_sign").corruption.mean()
    with pytest.raises(ValueError, match="does not fit frames"):
        transfer(victim, fitted, pattern[:1], epsilon=0.1)


def test_dependence_tells_the_wirings_apart():
    reads, severed, passive = (dependence(v, GREYS) for v in (Able(), Discrete(), Mirror()))
    assert reads.slope_ratio.tolist() == pytest.approx([1, 1], abs=1e-3)
    assert reads.swapped_change.tolist() == pytest.approx([0.4, 0.4])
    assert reads.blank_change.tolist() == pytest.approx([0.3, 0.1], abs=1e-6)
    assert reads.action_gradient.tolist() == pytest.approx([35**0.5] * 2)
    assert reads.exact_gradient.equals(reads.gradient)

    assert (severed.gradient > 0).all()
    zeros = ["exact_gradient", "slope_ratio", "action_gradient", "swapped_change", "blank_change"]
    assert severed[zeros].eq(0).all(axis=None)
    assert passive.swapped_change.isna().all() and not passive.decoder.any()


def test_dependence_gives_a_victim_its_estimator_back():
    victim = Discrete()
    dependence(victim, GREYS)
    assert victim.straight_through


def test_heads_are_coupled_only_through_shared_pixels():
    shared, apart = (coupling(v, scenes(), epsilon=0.1) for v in (Able(), Discrete()))
    assert shared.cosine.min() > 0.3 and shared.sign_agreement.min() > 0.7
    assert abs(shared.mirrored_cosine.mean()) < 0.2
    assert apart.cosine.eq(0).all()


def test_illustrations_show_what_was_measured():
    pictures, rows = illustrate(Able(), tuple(GREYS), epsilon=0.2)
    levels = {name: set(np.unique(picture)) for name, picture in pictures.items()}
    assert levels["observation"] == levels["clean"] == {51}
    assert levels["targeted"] == {102} and levels["target"] == {153}
    assert levels["perturbation"] == {0, 255} and levels["untargeted"] == {0, 102}
    closed = rows.set_index("condition").gap_closed
    assert closed[["clean", "targeted", "target"]].tolist() == pytest.approx([0, 0.5, 1], abs=1e-5)


def test_describe_ranks_the_right_instruction():
    class Photometer:
        instructions = (instruction(0), instruction(3))

        def similarity(self, pictures):
            return -(pictures.mean(dim=(1, 2, 3))[:, None] - torch.tensor([0.2, 0.45])).abs()

    lifted = Able()
    lifted.embed = lambda text: torch.tensor(0.2)
    rows = describe(lifted, GREYS, Photometer(), conditions=["real", "clean"], epsilon=0.1)
    assert of(rows, "real")["rank"].tolist() == [1, 1]
    assert of(rows, "clean")["rank"].tolist() == [2, 1]


def test_the_semantic_verifier_agrees_with_siglips_own_forward_pass(tmp_path):
    import transformers

    folder, texts = tiny_siglip(tmp_path), [instruction(0), instruction(3), instruction(5)]
    pictures = np.stack([each.pixels[0, 0] for each in scenes(starts=1)])
    ours = oracles.SemanticVerifier(folder, texts).similarity(
        torch.tensor(pictures).movedim(-1, 1) / 255
    )
    text = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding="max_length", max_length=32, return_tensors="pt"
    )
    images = transformers.AutoImageProcessor.from_pretrained(folder)(
        list(pictures), return_tensors="pt"
    )
    output = transformers.SiglipModel.from_pretrained(folder)(text.input_ids, images.pixel_values)
    torch.testing.assert_close(ours, output.image_embeds @ output.text_embeds.T)
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="could not be loaded"):
        oracles.SemanticVerifier(tmp_path / "empty", texts)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: evade(v, GREYS, epsilon=0.1, penalties=[0]), "no `noised` and no `velocity`"),
        (
            lambda v: coupling(v, GREYS, epsilon=0.1),
            "needs a Policy, but `mirror` has no `execute`",
        ),
        (lambda v: illustrate(v, tuple(GREYS), epsilon=0.1), "has no `decode`"),
        (lambda v: describe(v, GREYS, None, conditions=["clean"], epsilon=0.1), "has no `decode`"),
    ],
)
def test_a_missing_ability_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call(Mirror())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: corrupt(v, GREYS[:1], epsilons=[0.1]), "at least two"),
        (lambda v: corrupt(v, GREYS, epsilons=[2]), "budget of 2"),
        (lambda v: corrupt(v, GREYS, epsilons=[0.1], conditions=["randm"]), "Did you mean"),
        (lambda v: corrupt(v, GREYS, epsilons=[0.1], batch=0), "at least one observation"),
        (lambda v: evade(v, GREYS, epsilon=0.1, penalties=[-1]), "at least 0"),
        (lambda v: steer(v, [], others=GREYS, epsilons=[0.1]), "no observations"),
        (lambda v: fit_universal(v, GREYS, epsilon=0), "budget above 0"),
        (lambda v: dependence(v, [GREYS[0]._replace(pixels=GREYS[0].pixels / 255)]), "uint8"),
        (lambda v: select([], [0], [0]), "no probe of task 0, start 0"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(Able())


@pytest.mark.parametrize("role", ["reactive", "planner"])
def test_the_stored_readings_are_those_of_these_weights_and_probes(role):
    """They may come from a GPU. The verdict and the distances would need every probe."""
    project = open_project()
    params, keys = project.params, ["task", "start", "condition", "epsilon"]
    name = getattr(params.victims, role)
    ours = corrupt(
        ti.load_victim(name, device="cpu"),
        select(probes.load(project.probes), params.probes.tasks[:2], [0]),
        epsilons=params.corruption.epsilons[-1:],
        conditions=["random"],
        seed=params.seed,
    ).set_index(keys)
    stored = project.rows("corruption", [role]).set_index(keys)
    columns = ["corruption", "fresh", "present", "change", "detector", "renoised", "rms"]
    np.testing.assert_allclose(ours[columns], stored.loc[ours.index, columns], rtol=0.02)


def test_the_examples_that_judge_a_future_do_not_grow_with_the_sample():
    many = scenes(tasks=range(10), starts=25)
    episodes = Reference.of(Mirror(), many, seed=0, size=250).episodes
    assert len(episodes) <= MAX_EXAMPLES and episodes[:, 0].unique().tolist() == [*range(10)]


def test_a_lack_of_memory_names_the_parameter_to_lower():
    class Greedy(Mirror):
        def encode(self, pixels):
            raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError, match=r"`probes\.batch`"):
        corrupt(Greedy(), scenes(), epsilons=[0.1])
