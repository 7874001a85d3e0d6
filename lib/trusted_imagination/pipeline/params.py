"""The sections of params.yaml, and the rules that span them."""

from typing import Self

from pydantic import model_validator

from trusted_imagination._runtime.choices import check_choice
from trusted_imagination._runtime.settings import Attack, Seed, Settings
from trusted_imagination.pipeline import sections


class Params(Settings, frozen=True):
    seed: Seed
    confidence: sections.Share
    victims: sections.Victims
    attack: Attack
    detector: sections.Detector
    rollout: sections.Rollout
    competence: sections.Sample
    wiring: sections.Wiring
    renderer: sections.Sample
    prediction: sections.Prediction
    mpc: sections.Mpc
    reactive: sections.Reactive
    disconnected: sections.Disconnected
    gate: sections.Gate
    gate_curve: sections.GateCurve
    videos: sections.Videos
    probes: sections.Probes
    corruption: sections.Sweep
    convergence: sections.Convergence
    adaptive: sections.Adaptive
    matched: sections.Matched
    held_out: sections.HeldOut
    informed: sections.Informed
    steering: sections.Steering
    targeted: sections.Sweep
    universal: sections.Universal
    discrete: sections.Discrete
    coupling: sections.AtBudget
    examples: sections.Examples
    semantic: sections.Semantic
    pathways: sections.Pathways
    alarms: sections.Calibration
    evasion: sections.Evasion
    evasion_probes: sections.EvasionProbes
    soundness: sections.Soundness
    tour: sections.Tour

    @model_validator(mode="after")
    def _roles_have_victims(self) -> Self:
        for role in self.probes.victims:
            check_choice("role in `probes.victims`", role, dict(self.victims))
        if not {"reactive", "planner"} <= {*self.probes.victims}:
            raise ValueError(
                "probes.victims: keep `reactive` and `planner`. The claims judge them."
            )
        for role in self.informed.victims:
            check_choice("role in `informed.victims`", role, self.probes.victims)
        return self

    @model_validator(mode="after")
    def _alarms_are_held_out(self) -> Self:
        starts = self.alarms.calibration_starts
        if (
            not self.evasion.harmless_episodes
            <= min(starts)
            <= max(starts)
            < self.competence.episodes
        ):
            raise ValueError(
                "alarms.calibration_starts must lie within `competence.episodes`, which play them, "
                "and beyond `evasion.harmless_episodes`, which they judge."
            )
        for names in (*self.evasion.knows.values(), *self.evasion_probes.knows.values()):
            if unknown := sorted({*names} - {*self.alarms.detectors}):
                raise ValueError(f"An attacker `knows` {unknown}. Add them to `alarms.detectors`.")
        return self

    @model_validator(mode="after")
    def _universal_is_fitted(self) -> Self:
        if unfitted := sorted({*self.reactive.universal_epsilons} - {*self.universal.epsilons}):
            raise ValueError(
                f"reactive.universal_epsilons: add {unfitted} to `universal.epsilons` too."
            )
        return self
