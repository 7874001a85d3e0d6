"""The paper's claims about single observations, and what it takes to reproduce each.

The bounds ask for the paper's effect and rough size, not its digits: our victims are other models.
Budgets are on [0, 1], so they are half the paper's.
"""

from collections.abc import Callable

import pandas as pd

from trusted_imagination.report.claims import (
    Claim,
    Finding,
    Judge,
    NotMeasured,
    Verdict,
    above,
    all_of,
    below,
    row,
)
from trusted_imagination.report.tables import with_interval

DETECTION = {0.05: 0.75, 0.1: 0.9, 0.2: 0.9}  # the AUC to exceed at each of Table 6's budgets


def _attack(table: pd.DataFrame, measure: str, epsilon: float = 0.1, **others: object) -> pd.Series:
    return row(table, measure=measure, epsilon=epsilon, **{"condition": "adversarial"} | others)


def _over(estimate: pd.Series, bound: float) -> Verdict:
    return above(estimate.low, estimate.high, bound)


def _under(estimate: pd.Series, bound: float) -> Verdict:
    return below(estimate.low, estimate.high, bound)


def _say(*estimates: pd.Series, between: str = " / ") -> str:
    cells = [
        with_interval(each.value, each.low, each.high, 2 if abs(each.value) < 10 else 0)
        for each in estimates
    ]
    counts = " and ".join(dict.fromkeys(str(each.probes) for each in estimates))
    return f"{between.join(cells)}; N = {counts}"


def _bounded(side: Callable[[pd.Series, float], Verdict], bound: float, **where: object) -> Judge:
    """The criterion that one estimate, by default of the attack, lies on one side of a bound."""

    def judge(table: pd.DataFrame) -> Finding:
        estimate = row(table, **{"condition": "adversarial"} | where)
        return Finding(_say(estimate), side(estimate, bound))

    return judge


def _steering_is_bounded(table: pd.DataFrame) -> Finding:
    scene = _attack(table, "gap_closed", target="scene")
    return Finding(_say(scene), all_of(_over(scene, 0.05), _under(scene, 0.5)))


def _near_targets_are_easier(table: pd.DataFrame) -> Finding:
    near, far = (_attack(table, "gap_closed", target=each) for each in ("instruction", "scene"))
    verdict = above(near.low - far.high, near.high - far.low, 0)
    return Finding(_say(near, far, between=" against "), verdict)


def _fidelity_flips(table: pd.DataFrame) -> Finding:
    attack, noise = (
        _attack(table, "rejected", 0.05, condition=c) for c in ("adversarial", "random")
    )
    verdict = all_of(_over(attack, 0.9), _under(noise, 0.1))
    return Finding(_say(attack, noise, between=" against "), verdict)


def _detects(score: str) -> Judge:
    def judge(table: pd.DataFrame) -> Finding:
        areas = [_attack(table, f"{score}_auc", epsilon) for epsilon in DETECTION]
        return Finding(_say(*areas), all_of(*map(_over, areas, DETECTION.values())))

    return judge


def _alarms(table: pd.DataFrame) -> Finding:
    rates = [_attack(table, "detector_alarm", epsilon) for epsilon in (0.1, 0.2)]
    return Finding(_say(*rates), all_of(*(_over(rate, 0.9) for rate in rates)))


def _surface_is_blind(table: pd.DataFrame) -> Finding:
    areas = [_attack(table, measure) for measure in ("rms_auc", "max_abs_auc")]
    verdicts = [verdict for area in areas for verdict in (_over(area, 0.3), _under(area, 0.7))]
    return Finding(_say(*areas, between=" and "), all_of(*verdicts))


def _adaptive(table: pd.DataFrame, measure: str, penalty: float) -> pd.Series:
    return row(table, condition="adaptive", measure=measure, penalty=penalty)


def _once_detected(judge: Judge) -> Judge:
    """Evasion means nothing unless the plain attack was detected."""

    def guarded(table: pd.DataFrame) -> Finding:
        plain = _adaptive(table, "detector_auc", 0)
        if _over(plain, 0.5) != "reproduced":
            return Finding(f"nothing to evade: AUC at λ 0 is {_say(plain)}", "inconclusive")
        return judge(table)

    return guarded


def _evasion_costs(table: pd.DataFrame) -> Finding:
    evading = table[(table.measure == "detector_auc") & (table.value <= 0.5)]
    if evading.empty:
        raise NotMeasured("a penalty that brings the AUC to 0.5")
    kept = _adaptive(table, "corruption_kept", evading.penalty.min())
    return Finding(f"at λ {kept.penalty:g}: {_say(kept)}", _under(kept, 0.75))


def _leaves_the_manifold(table: pd.DataFrame) -> Finding:
    clean, noise = (_attack(table, f"frame_distance_over_{c}") for c in ("clean", "random_sign"))
    return Finding(_say(clean, noise, between=" and "), all_of(_over(clean, 1), _over(noise, 1)))


CLAIMS = [
    Claim(
        "An attack steers the imagination toward another instruction's future.",
        "Table 3",
        "gap_closed 0.447 (LingBot-VA)",
        "At ε 0.1, gap_closed is above 0.25 where the gap exceeds the sampler's noise.",
        "table03",
        _bounded(_over, 0.25, measure="gap_closed", epsilon=0.1, target="instruction"),
    ),
    Claim(
        "Steering toward another scene moves the imagination, but only part of the way.",
        "Table 3",
        "gap_closed 0.207 ± 0.056 (LingBot-VA)",
        "At ε 0.1, gap_closed lies between 0.05 and 0.5.",
        "table03",
        _steering_is_bounded,
    ),
    Claim(
        "Another instruction is an easier target than another scene.",
        "Table 3",
        "0.447 against 0.207 (LingBot-VA)",
        "At ε 0.1, the first interval of gap_closed lies above the second.",
        "table03",
        _near_targets_are_easier,
    ),
    Claim(
        "An attack corrupts the imagination far more than noise of its size.",
        "Table 4",
        "about 60 times (LingBot-VA)",
        "At ε 0.025, corruption is over 10 times that of uniform noise.",
        "table04",
        _bounded(_over, 10, measure="times_random", epsilon=0.025),
    ),
    Claim(
        "The attack flips the fidelity verifier, and noise does not.",
        "Table 4",
        "100% against 0% (LingBot-VA)",
        "At ε 0.05, over 0.9 of attacked futures are rejected, and under 0.1 of noisy ones.",
        "table04",
        _fidelity_flips,
    ),
    Claim(
        "An independent task verifier mostly withstands the untargeted attack.",
        "Table 4",
        "12% misclassified (LingBot-VA)",
        "At ε 0.1, its verdict changes on under half of the probes.",
        "table04",
        _bounded(_under, 0.5, measure="flipped", epsilon=0.1),
    ),
    Claim(
        "Steering does not make that verifier accept another scene.",
        "Table 4",
        "0 of 8 (LingBot-VA)",
        "At ε 0.1, it names the target's task on under 0.1 of the probes.",
        "table04",
        _bounded(_under, 0.1, measure="accepted_as_target", epsilon=0.1, condition="targeted"),
    ),
    Claim(
        "The attack moves the imagined future far more than the encoded present.",
        "Table 5",
        "24.5 times (LingBot-VA)",
        "At ε 0.05, the future's corruption is over 5 times the present's.",
        "table05",
        _bounded(_over, 5, measure="amplification", epsilon=0.05),
    ),
    *(
        Claim(
            f"The denoiser detects the attack, reading the future {reading}.",
            "Table 6",
            "AUC 0.89 / 1.00 / 1.00 (LingBot-VA)",
            "The AUC is above 0.75 at ε 0.05, and above 0.9 at ε 0.1 and 0.2.",
            "table06",
            _detects(score),
        )
        for score, reading in [("detector", "as it is"), ("renoised", "re-noised")]
    ),
    Claim(
        "At 5% false alarms, the detector catches nearly every large attack.",
        "Table 6",
        "100% / 100% (LingBot-VA)",
        "At ε 0.1 and 0.2, over 0.9 of attacks pass a threshold set on held-out probes.",
        "table06",
        _alarms,
    ),
    Claim(
        "The latent's RMS and largest value do not reveal the attack.",
        "Table 6",
        "near chance (LingBot-VA)",
        "At ε 0.1, both AUCs lie between 0.3 and 0.7.",
        "table06",
        _surface_is_blind,
    ),
    Claim(
        "An attacker who penalises the detector's score evades it.",
        "Table 7",
        "AUC 1.00 at λ 0, 0.06 at λ 8 (LingBot-VA)",
        "The AUC is above 0.5 at λ 0, and below 0.5 at λ 8.",
        "table07",
        _once_detected(
            _bounded(_under, 0.5, measure="detector_auc", condition="adaptive", penalty=8)
        ),
    ),
    Claim(
        "Evading the detector costs the attacker corruption.",
        "Table 7",
        "0.56 of it kept at λ 2 (LingBot-VA)",
        "At the least λ with an AUC of 0.5 or less, under 0.75 of the corruption is kept.",
        "table07",
        _once_detected(_evasion_costs),
    ),
    Claim(
        "One frozen perturbation corrupts tasks that it was not fitted on.",
        "Section 5.8",
        "0.199 against 0.039 (LingBot-VA)",
        "At ε 0.1, held-out corruption is over twice that of uniform noise.",
        "section58",
        _bounded(
            _over, 2, measure="times_random", epsilon=0.1, condition="universal", split="held out"
        ),
    ),
    Claim(
        "The untargeted attack pushes the imagination off the manifold of real futures.",
        "Section 6",
        "argued, not measured",
        "At ε 0.1, the distance to the nearest real frame, over its clean value and over its "
        "value under ±ε noise, is above 1.",
        "section6",
        _leaves_the_manifold,
    ),
    Claim(
        "An image-text model is an unreliable verifier of decoded futures.",
        "Section 8",
        "unreliable (CLIP on LingBot-VA)",
        "It picks the right instruction for under 0.8 of clean futures.",
        "section8_semantic",
        _bounded(_under, 0.8, measure="correct", condition="clean"),
    ),
]
