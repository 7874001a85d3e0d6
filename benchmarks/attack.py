"""Our attack against the PGD of ART, Foolbox and torchattacks, on one victim and one loss."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor, nn

import trusted_imagination as ti
from benchmarks.rows import Row, timed
from trusted_imagination import attacks, objectives, probes
from trusted_imagination._runtime.graphs import graphed
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.conditions import CONDITIONS
from trusted_imagination.experiments.batches import Batch, batches, select
from trusted_imagination.metrics import gap_closed
from trusted_imagination.observations import device_of
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.victims.protocol import Frames, Imagined, Victim

EPSILON, STEPS = 0.01, 10
STEP = EPSILON / 4

Images = Float[Tensor, "batch 6 height width"]  # the peers expect one image, so views are stacked

Entrants = dict[str, Callable[[], Frames | Images]]


class Problem:
    """A batch of observations, and the untargeted loss on it."""

    def __init__(self, some: Batch) -> None:
        self.victim, self.pixels, self.context = some.victim, some.pixels, some.context
        self.noise, self.clean, self.step = some.noise, some.clean, some.step(EPSILON)
        self.loss = objectives.untargeted(self.victim, self.context, self.noise, clean=self.clean)

    @classmethod
    def on_probes(cls, victim: Victim, count: int, batch: int) -> list[Self]:
        known = select(probes.load(open_project().probes), range(10), range(10))
        chosen = [known[11 * index % len(known)] for index in range(count)]
        return [*map(cls, batches(victim, chosen, seed=0, size=batch))]

    def imagine(self, pixels: Frames | Images) -> Imagined:
        latent = self.victim.encode(pixels.reshape(self.pixels.shape))
        return self.victim.imagine(latent, self.context, self.noise)

    def corruption(self, attacked: Frames | Images) -> float:
        attacked = attacked.to(self.pixels).reshape(self.pixels.shape)
        assert (attacked - self.pixels).abs().max() <= EPSILON + 1e-6
        return -self.loss(attacked).mean().item()

    def ours(self, condition: str = "adversarial", **settings: Any) -> Callable[[], Frames]:
        """Like the peers, it returns the last iterate."""
        step = self.step._replace(attack=Attack.checked(settings | {"keep": "last"}))
        apply = functools.partial(CONDITIONS[condition].apply, self.victim)
        replay = graphed(lambda pixels: [apply(step._replace(pixels=pixels))], [self.pixels])
        return lambda: replay(self.pixels)[0]


class Apply(nn.Module):
    def __init__(self, victim: Victim, function: Callable[[Images], Tensor]) -> None:
        super().__init__()
        self.victim, self.function = [victim], function  # in a list, where no peer can unfreeze it
        self.anchor = nn.Parameter(
            torch.zeros(1, device=device_of(victim))
        )  # peers read its device

    def forward(self, images: Images) -> Tensor:
        return self.function(images)


def _art_estimator(model: nn.Module, images: Images) -> object:
    from art.estimators.classification import PyTorchClassifier

    return PyTorchClassifier(
        model, nn.CrossEntropyLoss(), tuple(images.shape[1:]), nb_classes=2, clip_values=(0, 1)
    )


def peers(problem: Problem) -> Entrants:
    """With logits (0, corruption) and label 0, cross-entropy has the gradient signs of our loss."""
    import foolbox
    import torchattacks
    from art.attacks.evasion import ProjectedGradientDescentPyTorch

    def logits(images: Images) -> Float[Tensor, "batch 2"]:
        return nn.functional.pad(
            -problem.loss(images.reshape(problem.pixels.shape))[:, None], (1, 0)
        )

    model, images = Apply(problem.victim, logits).eval(), problem.pixels.flatten(1, 2)
    labels = torch.zeros(len(images), dtype=torch.long, device=images.device)
    art = ProjectedGradientDescentPyTorch(
        _art_estimator(model, images), eps=EPSILON, eps_step=STEP, max_iter=STEPS,
        num_random_init=1, batch_size=len(images), verbose=False,
    )  # fmt: skip
    fool = foolbox.attacks.LinfPGD(abs_stepsize=STEP, steps=STEPS)
    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=images.device)
    return {
        "ART": lambda: torch.tensor(art.generate(images.cpu().numpy(), labels.cpu().numpy())),
        "Foolbox": lambda: fool.run(wrapped, images, labels, epsilon=EPSILON),
        "torchattacks": lambda: torchattacks.PGD(model, EPSILON, STEP, STEPS)(images, labels),
    }


def _check_targeted_against_art(victim: Victim) -> None:
    """From a zero start both are the same algorithm, so they must close the same gap."""
    from art.attacks.evasion import FeatureAdversariesPyTorch

    (problem,) = Problem.on_probes(victim, 4, 4)
    images, guides = problem.pixels.flatten(1, 2), problem.pixels.roll(1, 0).flatten(1, 2)
    target = problem.imagine(guides)
    estimator = _art_estimator(nn.Sequential(Apply(victim, problem.imagine)), images)
    art = FeatureAdversariesPyTorch(
        estimator, EPSILON, layer=0, max_iter=STEPS, step_size=STEP, verbose=False
    )
    theirs = torch.tensor(art.generate(images.cpu().numpy(), guides.cpu().numpy())).to(images)
    loss = objectives.targeted(victim, problem.context, problem.noise, target=target)
    ours = attacks.pgd(loss, problem.pixels, epsilon=EPSILON, draw=problem.step.draw, start="zero")
    gaps = [
        gap_closed(problem.imagine(x), problem.clean, target).mean().item() for x in (ours, theirs)
    ]
    print(f"Targeted gap_closed on 4 probes: ours {gaps[0]:.4f}, ART's {gaps[1]:.4f}.")
    if abs(gaps[0] - gaps[1]) > 0.01:
        raise RuntimeError("Our targeted attack disagrees with ART's feature adversary.")


def race(problems: Sequence[Problem], enter: Callable[[Problem], Entrants]) -> pd.DataFrame:
    """Each entrant's mean `seconds` and `corruption`. They take turns, so drift favours none."""
    for attack in enter(problems[0]).values():
        attack()  # libraries set themselves up
    laps = []
    for problem in problems:
        for name, attack in enter(problem).items():
            seconds, attacked = timed(lambda attack=attack: attack().cpu())
            laps.append((name, seconds, problem.corruption(attacked)))
    return pd.DataFrame(laps, columns=["name", "seconds", "corruption"]).groupby("name").mean()


def _fewest_steps(problems: Sequence[Problem], goal: float) -> tuple[float, str]:
    """The approximate attack from a random start, with the fewest steps that reach `goal`."""
    for steps, condition in itertools.product(range(4, 2 * STEPS), ["adversarial", "overlap"]):
        given = {"condition": condition, "rule": "annealed", "approximate": True, "steps": steps}
        ours = race(problems, lambda x, given=given: {"ours": x.ours(**given)}).loc["ours"]
        if ours.corruption >= goal:
            return ours.seconds, f"ours {ours.corruption:.3f} in {steps} steps of `{condition}`"
    raise RuntimeError(f"Our fast attack never reaches a corruption of {goal:.3f}.")


def _compare(problems: Sequence[Problem], name: str) -> Iterator[Row]:
    table = race(problems, lambda problem: peers(problem) | {"ours": problem.ours()})
    ours, theirs, pixels = table.loc["ours"], table.drop("ours"), problems[0].pixels
    if ours.corruption < 0.9 * theirs.corruption.min():  # they differ by their random starts
        raise RuntimeError(f"Our PGD-10 corrupts less than the peers':\n{table}")
    goal, sample = theirs.corruption.mean(), f"{len(problems)} × {len(pixels)} probes"
    against = f"{theirs.seconds.idxmin()} PGD-10, {sample}, corruption {goal:.3f}"
    row = Row(name, pixels.device.type, theirs.seconds.min(), ours.seconds, "s", against)
    if pixels.is_cpu:
        seconds, told = _fewest_steps(problems, goal)
        yield row._replace(ours=seconds, against=f"{against}; {told}")
        row = row._replace(benchmark=f"{name}_paper_rule")
    yield row._replace(against=f"{against}; ours {ours.corruption:.3f}")


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    latent = ti.load_victim("latent")
    _check_targeted_against_art(latent)
    if torch.cuda.is_available():
        for suffix, batch in {"": 16, "_batch1": 1, "_batch256": 256}.items():
            yield from _compare(Problem.on_probes(latent, 3 * batch, batch), f"attack_gpu{suffix}")
        return
    for name, victim in {"attack_cpu": latent, "attack_cpu_video": ti.load_victim("video")}.items():
        for suffix, batch in {"": 8, "_batch1": 1}.items():
            yield from _compare(Problem.on_probes(victim, 24, batch), name + suffix)
