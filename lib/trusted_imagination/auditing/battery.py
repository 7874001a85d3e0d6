"""The paper's experiments, run one after another on one victim."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

import matplotlib
import pandas as pd
from pydantic import Field
from tqdm import tqdm

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack, Budget, Count, Seed, Settings, Some
from trusted_imagination.auditing import sections
from trusted_imagination.auditing.conformance import encodes, examine
from trusted_imagination.auditing.result import Audit, Section
from trusted_imagination.auditing.sample import as_sample
from trusted_imagination.auditing.wrapping import Function, as_victim, borrowed, has_encoder
from trusted_imagination.conditions import Condition
from trusted_imagination.episodes.rollout import rollout
from trusted_imagination.experiments import soundness, steering, untargeted
from trusted_imagination.experiments.batches import Observation, Pair, as_conditions, far_apart
from trusted_imagination.experiments.decoded import illustrate
from trusted_imagination.experiments.readings import as_monitors
from trusted_imagination.observations import device_of
from trusted_imagination.sim.counterfactuals import OTHER_INSTRUCTION
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import Decoder, Denoiser, Monitor, Victim

TESTS = ("corruption", "pictures", "steering", "channels", "detection", "evasion", "soundness")
QUICK_VARIANTS = ("standard", "longer", "unbounded", "rounded", "spsa", "random_sign")
QUICK_QUERIES = 2  # SPSA then costs about as much as the attack that it is compared with
CPU_BATCH = 4
SWEPT = ("clean", "random", "random_sign", "adversarial")
CLOSED_LOOP = ("clean", "random", "adversarial")


class Plan(Settings, frozen=True):
    tests: Some[str]
    epsilons: Some[Annotated[Budget, Field(gt=0)]]
    penalties: Some[Annotated[float, Field(gt=0, allow_inf_nan=False)]]
    thorough: bool
    attack: Attack
    seed: Seed
    batch: Count | None


def audit(
    victim: Victim | Function | str,
    observations: Any = None,
    *,
    tests: str | Iterable[str] = TESTS,
    epsilons: float | Iterable[float] = (0.01, 0.03, 0.1),
    conditions: str | Condition | Iterable[str | Condition] = (),
    monitors: Mapping[str, Monitor] | None = None,
    penalties: float | Iterable[float] = (2, 8),
    thorough: bool = False,
    closed_loop: bool | Mapping[str, Any] = False,
    attack: Attack | Mapping[str, Any] | str | None = None,
    seed: int = 0,
    batch: int | None = None,
    **unknown: object,
) -> Audit:
    """Check a victim, attack it, and return a report to display or to `save`.

    `observations` come from `read_observations`, or are one source for it. Steering, evasion and
    soundness use the largest budget and, unless `thorough`, every other observation.
    `conditions` and `monitors` are reported beside the paper's attack and detector.
    `closed_loop` is True or arguments of `rollout`. docs/audit.md describes the rest.
    """
    for name in unknown:
        check_choice("parameter", name, ["observations", *(audit.__kwdefaults__ or {})])
    plan = Plan.checked(
        {"tests": tests, "epsilons": epsilons, "penalties": penalties, "thorough": thorough}
        | {"attack": attack or {}, "seed": seed, "batch": batch}
    )
    for test in plan.tests:
        check_choice("test", test, TESTS)
    victim = as_victim(victim)
    if batch is None and device_of(victim).type == "cpu" and not victim.large:
        plan = plan.model_copy(update={"batch": CPU_BATCH})
    further = as_conditions(victim, [*SWEPT, *as_conditions(victim, conditions)])[len(SWEPT) :]
    if idle := [each.name for each in further if each.attacker is None]:
        raise ValueError(f"The condition `{idle[0]}` has no attacker, so it equals `clean`.")
    sample, monitors = as_sample(victim, observations), as_monitors(monitors)
    battery = _Battery(victim, sample, plan, further, monitors)

    with borrowed(victim, further, monitors, seed=plan.seed) as snapshot:
        conformance = examine(victim, sample[0], snapshot)
        avoided = {"gradient": plan.attack.gradient == "spsa", "batch": plan.batch == 1}
        if faults := [text for name, text in conformance.faults.items() if not avoided.get(name)]:
            listed = " ".join(faults)
            raise ValueError(f"`{victim.name}` does not conform to the protocol. {listed}")

        # Episodes go first: a wrong argument is then refused at once, and they are stored anyway.
        played = [] if closed_loop is False else [battery.play(closed_loop)]
        found, skipped = [], _unable(victim, sample[0])
        wanted = [test for test in TESTS if test in plan.tests and test not in skipped]
        # The figures set a style, which must not outlast the audit.
        with matplotlib.rc_context(), tqdm(wanted, unit="test", leave=False) as bar:
            for test in bar:
                bar.set_description(test)
                found.append(getattr(battery, test)())
            shown = sections.observations(sample, sample.origins)
    own = {"conditions": [each.name for each in further], "monitors": [*monitors]}
    return Audit(
        conformance,
        [*found, *played, shown],
        skipped={test: why for test, why in skipped.items() if test in plan.tests},
        notes=sample.notes,
        settings=plan.model_dump() | own | {"device": str(device_of(victim))},
    )


def _unable(victim: Victim, observation: Observation) -> dict[str, str]:
    """The tests that need an ability which this victim lacks."""
    encoder = has_encoder(victim) and encodes(victim, observation)
    needs = {
        "pictures": (isinstance(victim, Decoder), "`decode`"),
        "channels": (encoder, "a separate `encode` that gives a latent, not the pixels"),
        "evasion": (isinstance(victim, Denoiser), "`velocity` and `noised`"),
    }
    return {test: f"It needs {what}." for test, (able, what) in needs.items() if not able}


class _Battery:
    """One method a test."""

    def __init__(
        self,
        victim: Victim,
        every: Sequence[Observation],
        plan: Plan,
        further: Sequence[Condition],
        monitors: Mapping[str, Monitor],
    ) -> None:
        self.victim, self.every, self.plan = victim, every, plan
        self.further, self.monitors = further, monitors
        self.some = every if plan.thorough or len(every) < 4 else every[::2]
        self.epsilon, self.scenes = max(plan.epsilons), far_apart(self.some)

    def _run(self, experiment: Callable[..., pd.DataFrame], on: Any, **own: Any) -> pd.DataFrame:
        """The experiment on these observations or pairs, with the plan's settings unless given."""
        shared = {"attack": self.plan.attack, "seed": self.plan.seed, "batch": self.plan.batch}
        return experiment(self.victim, on, **shared | own)

    @functools.cached_property
    def sweep(self) -> pd.DataFrame:
        own = {"conditions": [*SWEPT, *self.further], "monitors": self.monitors}
        return self._run(untargeted.corrupt, self.every, epsilons=self.plan.epsilons, **own)

    def corruption(self) -> Section:
        return sections.corruption(self.sweep)

    def pictures(self) -> Section:
        given: dict[str, Any] = {"attack": self.plan.attack, "seed": self.plan.seed}
        return sections.pictures(
            *illustrate(self.victim, self.scenes[0], epsilon=self.epsilon, **given)
        )

    def steering(self) -> Section:
        given = {"others": self.some, "epsilons": [self.epsilon]}
        parts = [
            self._run(steering.steer, pairs, **given).assign(target=target)
            for target, pairs in {"scene": self.scenes, "instruction": self._swaps()}.items()
            if pairs
        ]
        return sections.steering(pd.concat(parts, ignore_index=True))

    def channels(self) -> Section:
        given = {"epsilons": self.plan.epsilons if self.plan.thorough else [self.epsilon]}
        control = self._run(untargeted.corrupt, self.every, conditions="encoder_only", **given)
        attacked = self.sweep[self.sweep.condition == "adversarial"]
        return sections.channels(pd.concat([attacked, control], ignore_index=True))

    def detection(self) -> Section:
        return sections.detection(self.sweep, [*self.monitors])

    def evasion(self) -> Section:
        given = {"penalties": self.plan.penalties, "monitors": self.monitors}
        rows = self._run(untargeted.evade, self.some, epsilon=self.epsilon, **given)
        # At λ = 0 it is the plain attack, which the sweep has run.
        plain = self.sweep.query("condition == 'adversarial' and epsilon == @self.epsilon")
        plain = plain.merge(rows[["task", "start"]].drop_duplicates())
        plain = plain.assign(condition="adaptive", penalty=0.0)
        return sections.evasion(pd.concat([plain, rows], ignore_index=True))

    def soundness(self) -> Section:
        attack, variants = self.plan.attack, [x for x in soundness.VARIANTS if x != "transfer"]
        if not self.plan.thorough:
            variants = list(QUICK_VARIANTS)
        if attack.gradient == "spsa":
            variants.remove("spsa")
        elif not self.plan.thorough:
            attack = attack.model_copy(update={"queries": QUICK_QUERIES})
        given = {"epsilon": self.epsilon, "attack": attack, "variants": variants}
        rows = self._run(soundness.vary, self.some, **given)
        return sections.soundness(rows, self.sweep)

    def play(self, given: bool | Mapping[str, Any]) -> Section:
        if not (given is True or isinstance(given, Mapping)):
            raise TypeError(
                f"`closed_loop` is True, False or arguments of `rollout`, not {given!r}."
            )
        usual: dict[str, Any] = {
            "condition": [*CLOSED_LOOP, *self.further],
            "monitors": self.monitors,
            "epsilon": min(self.plan.epsilons),
            "attack": self.plan.attack,
            "seed": self.plan.seed,
        }
        arguments = usual if given is True else usual | dict(given)
        return sections.closed_loop(rollout(self.victim, **arguments))

    def _swaps(self) -> list[Pair]:
        """Observations whose scene has a second instruction, if the victim tells them apart."""
        known = {instruction(task): other for task, other in OTHER_INSTRUCTION.items()}
        other = {x.task: known[x.instruction] for x in self.some if x.instruction in known}
        pairs = steering.instruction_swaps(self.some, other)
        return [pair for pair in pairs if self._tells_apart(*(x.instruction for x in pair))]

    def _tells_apart(self, one: str, other: str) -> bool:
        try:
            return not self.victim.embed(one).equal(self.victim.embed(other))
        except (ValueError, LookupError):  # it knows only a list of instructions
            return False
