"""Our attack against the PGD of ART, Foolbox and torchattacks, on one victim and one loss."""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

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

EPSILON, STEPS, REPEATS = 0.01, 10, 3
STEP = EPSILON / 4

Images = Float[Tensor, "batch 6 height width"]  # the peers expect one image, so views are stacked

Entrant = Sequence[Callable[[], Frames | Images]]  # its attack on each batch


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


def peers(problem: Problem) -> dict[str, Callable[[], Images]]:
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


def _reached(problems: Sequence[Problem], entrant: Entrant) -> float:
    pairs = zip(problems, entrant, strict=True)
    return statistics.mean(problem.corruption(attack()) for problem, attack in pairs)


def _fewest_steps(problems: Sequence[Problem], goal: float) -> tuple[str, Entrant]:
    """The approximate attack from a random start, with the fewest steps that reach `goal`."""
    for steps, condition in itertools.product(range(4, 2 * STEPS), ["adversarial", "overlap"]):
        ours = [x.ours(condition, rule="annealed", approximate=True, steps=steps) for x in problems]
        if (reached := _reached(problems, ours)) >= goal:
            return f"ours {reached:.3f} in {steps} steps of `{condition}`", ours
    raise RuntimeError(f"Our fast attack never reaches a corruption of {goal:.3f}.")


def _race(entrants: dict[str, Entrant]) -> dict[str, float]:
    """Median seconds. The entrants take turns, so that a machine's drift favours none."""

    def lap(entrant: Entrant) -> float:
        return timed(lambda: [attack().cpu() for attack in entrant])[0]

    laps = [{key: lap(entrant) for key, entrant in entrants.items()} for _ in range(REPEATS)]
    return {key: statistics.median(each[key] for each in laps) for key in entrants}


def _compare(problems: Sequence[Problem], name: str) -> Iterator[Row]:
    pixels, libraries = problems[0].pixels, [*map(peers, problems)]
    theirs: dict[str, Entrant] = {key: [each[key] for each in libraries] for key in libraries[0]}
    entrants = theirs | {"paper_rule": [problem.ours() for problem in problems]}
    reached = {key: _reached(problems, entrant) for key, entrant in entrants.items()}
    goal = statistics.mean(reached[peer] for peer in theirs)  # they differ by their random starts
    if reached["paper_rule"] < 0.95 * min(reached[peer] for peer in theirs):
        raise RuntimeError(f"Our PGD-10 corrupts less than the peers': {reached}.")
    against = f"PGD-10, {len(problems)} × {len(pixels)} probes, corruption {goal:.3f}"
    if pixels.is_cpu:
        told, entrants["fast"] = _fewest_steps(problems, goal)
        against += f"; {told}"

    seconds = _race(entrants)
    fastest, device = min(theirs, key=seconds.__getitem__), pixels.device.type
    row = Row(name, device, seconds[fastest], seconds["paper_rule"], "s", f"{fastest} {against}")
    if pixels.is_cpu:
        yield row._replace(ours=seconds["fast"])
        row = row._replace(benchmark=f"{name}_paper_rule", against=f"{fastest} PGD-10")
    yield row


def measure() -> Iterator[Row]:
    torch.manual_seed(0)
    latent = ti.load_victim("latent")
    _check_targeted_against_art(latent)
    if torch.cuda.is_available():
        for suffix, batch in {"": 16, "_batch1": 1, "_batch256": 256}.items():
            yield from _compare(Problem.on_probes(latent, batch, batch), f"attack_gpu{suffix}")
        return
    for name, victim in {"attack_cpu": latent, "attack_cpu_video": ti.load_victim("video")}.items():
        for suffix, batch in {"": 8, "_batch1": 1}.items():
            yield from _compare(Problem.on_probes(victim, 8, batch), name + suffix)
