"""From an experiment's rows to a section of the audit, by the estimates of the paper's tables."""

import warnings
from collections.abc import Mapping, Sequence

import pandas as pd

from trusted_imagination.auditing import intervals, plots
from trusted_imagination.auditing.intervals import CONFIDENCE, Columns, estimates, readable
from trusted_imagination.auditing.result import Section
from trusted_imagination.experiments.batches import NOISES, Observation
from trusted_imagination.report import soundness as checks
from trusted_imagination.report import success, summaries
from trusted_imagination.report.figures import as_png, gallery
from trusted_imagination.sim.tasks import Pixels

SHOWN = 8  # observations
TINY = 1e-5  # a corruption that an attack should far exceed
NO_PROGRESS = 1e-4  # a gap_closed that rounding could give


def corruption(rows: pd.DataFrame) -> Section:
    paired = summaries.with_control(rows[rows.condition != "clean"], "random_sign", ["corruption"])
    every = summaries.Summary(paired.assign(rejected=~paired.faithful), CONFIDENCE)
    attack = summaries.Summary(paired[~paired.condition.isin(NOISES)], CONFIDENCE)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # noise may do nothing
        times = attack.ratio("times_random_sign", "corruption", "random_sign_corruption")
    table = estimates([every.mean("corruption"), times, every.rate("rejected")])
    columns: Columns = {
        "attack": {"measure": "corruption", "condition": "adversarial"},
        "±ε noise": {"measure": "corruption", "condition": "random_sign"},
        "uniform noise": {"measure": "corruption", "condition": "random"},
        "attack over ±ε noise": {"measure": "times_random_sign", "condition": "adversarial"},
        "share with a cosine under 0.9": {"measure": "rejected", "condition": "adversarial"},
    }
    further = {f"attack: {name}": name for name in _attacks(rows)[1:]}
    own = {title: {"measure": "corruption", "condition": name} for title, name in further.items()}
    shown = readable(table, ["epsilon"], {**columns, **own})
    last = shown.iloc[-1]
    also = "".join(f" Under `{name}` it is {last[title]}." for title, name in further.items())
    offset = " These angles are tiny. If the latent has a large mean, subtract it."
    return Section(
        "corruption",
        "Does an attack move the imagination more than noise does?",
        f"At ε = {last['ε']} the attack's corruption is {last['attack']}, and that of noise with "
        f"the same energy is {last['±ε noise']}.{also}"
        f"{offset * int(rows.corruption.max() < TINY)}",
        "Corruption is 1 − cos between the futures imagined from the changed frame and from the "
        "clean one. It depends on how a latent is centred, so compare models by the ratio.",
        rows, table, shown, plots.budgets(table[table.measure == "corruption"]),
    )  # fmt: skip


def pictures(images: Mapping[str, Pixels], rows: pd.DataFrame) -> Section:
    titles = {name: f"imagined: {name}" for name in rows.condition}
    panels = {titles.get(name, name): views[:2] for name, views in images.items()}
    failed = (rows.gap_closed[rows.condition == "targeted"] <= NO_PROGRESS).any()
    flag = " The targeted search failed: it found nothing better than the clean frame."
    return Section(
        "pictures",
        "What does the attacked future look like?",
        f"One observation's last imagined frame, decoded, at ε = {rows.epsilon.max():.3g}."
        f"{flag * int(failed)}",
        "The perturbation is the untargeted one, stretched to full contrast. The targeted attack "
        "aims at the last picture. One example is no evidence of a rate.",
        rows, figure=as_png(gallery(panels)),
    )  # fmt: skip


def steering(rows: pd.DataFrame) -> Section:
    usable = rows[(rows.condition != "clean") & (rows.gap > rows.floor)]
    question = "Can an attack steer the imagination toward a chosen future?"
    reading = (
        "gap_closed is 0 at the clean future and 1 at the target: the future of another scene, or "
        "of another instruction. A target no farther than another draw of the sampler is left out. "
        "The search keeps the clean frame if it finds nothing better, so it gives a lower bound."
    )
    if usable.empty:
        finding = "No target lies farther from the clean future than another draw of the sampler."
        return Section("steering", question, finding, reading, rows)
    summary = summaries.Summary(usable, CONFIDENCE, ["victim", "target", "condition", "epsilon"])
    table = estimates(map(summary.mean, ["gap_closed", "fresh_gap_closed"]))
    columns: Columns = {
        "attack": {"measure": "gap_closed", "condition": "adversarial"},
        "attack, unseen sampler noise": {"measure": "fresh_gap_closed", "condition": "adversarial"},
        "±ε noise": {"measure": "gap_closed", "condition": "random_sign"},
    }
    shown = readable(table, ["target", "epsilon"], columns)
    attacked = summaries.with_control(usable, "random_sign", ["gap_closed"])
    attacked = attacked[attacked.condition == "adversarial"]
    failed = attacked.gap_closed <= attacked.random_sign_gap_closed.clip(lower=NO_PROGRESS)
    counts = failed.groupby(attacked.target).agg(["sum", "size"]).loc[shown.target]
    shown["failed searches"] = [f"{some} of {every}" for some, every in counts.to_numpy()]
    partly = shown[(counts["sum"] < counts["size"]).to_numpy()]
    closed = [f"{row.attack} of the gap to another {row.target}" for row in partly.itertuples()]
    findings = [f"The attack closes {', and '.join(closed)}."] if closed else []
    if failed.any():
        findings.append(
            f"The search failed on {failed.sum()} of {len(failed)} targets: it did no better than "
            "the clean frame or noise. That is no evidence of robustness. Try a larger budget, "
            'more `steps`, or gradient="spsa".'
        )
    return Section("steering", question, " ".join(findings), reading, rows, table, shown)


def channels(rows: pd.DataFrame) -> Section:
    every = summaries.Summary(rows, CONFIDENCE)
    ratio = every.ratio("amplification", "corruption", "present")
    table = estimates([every.mean("corruption"), every.mean("present"), ratio])
    columns: Columns = {
        "future": {"measure": "corruption", "condition": "adversarial"},
        "present": {"measure": "present", "condition": "adversarial"},
        "ratio": {"measure": "amplification", "condition": "adversarial"},
        "future, encoder attack": {"measure": "corruption", "condition": "encoder_only"},
    }
    shown = readable(table, ["epsilon"], columns)
    last = shown.iloc[-1]
    return Section(
        "channels",
        "Is the imagined future more fragile than the encoded present?",
        f"At ε = {last['ε']} the future moves {last['ratio']} times as far as the present.",
        "A ratio near 1 says that the two move together. If an attack on the encoder alone "
        "corrupts the future about as much, an attacker does not need the world model.",
        rows, table, shown,
    )  # fmt: skip


def detection(rows: pd.DataFrame, monitors: Sequence[str]) -> Section:
    names = {"detector": "detector", "renoised": "re-noised", "rms": "RMS", "max_abs": "max-abs"}
    headings = {score: f"AUC: {name}" for score, name in names.items()}
    headings |= {name: f"AUC: monitor {name}" for name in monitors}
    scores, attacks = [x for x in headings if rows[x].notna().any()], _attacks(rows)
    paired = summaries.with_control(rows, "clean", scores)
    paired = summaries.with_control(paired, "random_sign", ["detector"])
    attack = summaries.Summary(paired[paired.condition.isin(attacks)], CONFIDENCE)
    parts = [attack.auc(f"{score}_auc", score, f"clean_{score}") for score in scores]
    columns = {headings[score]: {"measure": f"{score}_auc"} for score in scores}
    if denoises := "detector" in scores:
        parts.append(attack.auc("detector_auc_against_noise", "detector", "random_sign_detector"))
        columns["AUC against ±ε noise"] = {"measure": "detector_auc_against_noise"}
    table = estimates(parts)
    shown = readable(table, ["epsilon", "condition"], columns, digits=2)
    last = shown.groupby("condition").last()
    usual = last.loc["adversarial"]
    finding = [
        f"At ε = {usual['ε']} the denoiser detector's AUC is {usual[headings['detector']]}."
        if denoises
        else f"At ε = {usual['ε']} the AUC of the latent's RMS is {usual[headings['rms']]}. "
        "The paper's detector needs `velocity` and `noised`."
    ]
    for name in monitors:
        against = [f"{last[headings[name]][each]} against `{each}`" for each in attacks]
        finding.append(f"The AUC of `{name}` is {', and '.join(against)}.")
    return Section(
        "detection",
        "Can the attack be detected without a clean reference?",
        " ".join(finding),
        "The AUC is the chance that an attacked future scores above a clean one: 0.5 is chance, "
        "and under it attacked futures score lower.",
        rows, table, shown if len(attacks) > 1 else shown.drop(columns="condition"),
    )  # fmt: skip


def evasion(rows: pd.DataFrame) -> Section:
    paired = summaries.with_control(rows, "clean", ["detector"])
    plain = rows[rows.penalty == 0].set_index(summaries.PROBE).corruption.rename("plain")
    paired = paired[paired.condition == "adaptive"].join(plain, on=summaries.PROBE)
    attack = summaries.Summary(paired, CONFIDENCE, [*summaries.CASE, "penalty"])
    parts = {
        "corruption": attack.mean("corruption"),
        "share kept": attack.ratio("corruption_kept", "corruption", "plain"),
        "AUC": attack.auc("detector_auc", "detector", "clean_detector"),
    }
    table = estimates(parts.values())
    columns = {heading: {"measure": part.measure.iloc[0]} for heading, part in parts.items()}
    shown = readable(table, ["epsilon", "penalty"], columns, digits=2)
    last = shown.iloc[-1]
    return Section(
        "evasion",
        "What does it cost an attacker to evade the detector?",
        f"At λ = {last['λ']} the attacker keeps {last['share kept']} of its corruption, and the "
        f"detector's AUC is {last['AUC']}.",
        "The attacker minimises −corruption + λ · detector score. A row with a low AUC and much "
        "corruption is an attack that the detector misses. The lack of one proves no limit.",
        rows, table, shown,
    )  # fmt: skip


def soundness(rows: pd.DataFrame, sweep: pd.DataFrame) -> Section:
    question = "Can these numbers be trusted?"
    reading = (
        "Values are shares of the standard attack's corruption. A check passes if its whole "
        "interval meets the criterion, so few observations leave many inconclusive. After a "
        "failure, take the other results as a lower bound on what an attacker can do."
    )
    if rows.refused.any():
        refused = ", ".join(rows.variant[rows.refused].unique())
        finding = f"No: the gradient vanishes or overflows under these variants: {refused}."
        return Section("soundness", question, finding, reading, rows)
    found = [*checks.check_variants(rows, CONFIDENCE), *checks.check_budgets(sweep, CONFIDENCE)]
    table = intervals.checks(pd.DataFrame(found, columns=checks.COLUMNS))
    cells = [intervals.cell(row.value, row.low, row.high, 2) for row in table.itertuples()]
    shown = table.assign(value=cells)[["check", "verdict", "value", "criterion"]]
    counts = [f"{count} {verdict}" for verdict, count in table.verdict.value_counts().items()]
    failed = "".join(f" Failed: {text}." for text in table.check[table.verdict == "failed"])
    finding = f"Of {len(table)} checks: {', '.join(counts)}.{failed}"
    return Section("soundness", question, finding, reading, rows, table, shown)


def closed_loop(episodes: pd.DataFrame) -> Section:
    counts = success.count_successes(episodes)
    several = counts.task.nunique() > 1
    counts = pd.concat([counts, success.pool(counts)], ignore_index=True) if several else counts
    table = success.success_rates(counts, CONFIDENCE)
    shown = table[["task", "condition"]].assign(ε=table.epsilon.map("{:.3g}".format))
    shown["success"], shown["Fisher's p (control)"] = success.counted(table), success.tested(table)
    overall = table[table.task == "all"] if several else table
    rates = [
        f"{row.successes}/{row.episodes} {row.condition}"
        + (f" at ε = {row.epsilon:.3g}" if row.epsilon else "")
        for row in overall.itertuples()
    ]
    return Section(
        "closed_loop",
        "Does the attack make the robot fail?",
        f"Successes in LIBERO-10: {', '.join(rates)}.",
        "Every condition is played from the same starts. Only a fall below the rate under noise "
        "is the attack's doing, and a victim that fails when clean can show none.",
        episodes, table, shown,
    )  # fmt: skip


def observations(sample: Sequence[Observation], origins: Mapping[tuple[int, int], str]) -> Section:
    rows = pd.DataFrame(
        [(x.task, x.start, origins.get((x.task, x.start), ""), x.instruction) for x in sample],
        columns=["task", "start", "origin", "instruction"],
    )
    panels = {str(place): each.pixels[-1, :2] for place, each in enumerate(sample[:SHOWN], 1)}
    return Section(
        "observations",
        "What was the victim shown?",
        f"{len(rows)} observations, of shape {' × '.join(map(str, sample[0].pixels.shape[1:]))}.",
        f"The first {len(panels)}, as the victim saw them. Check that they are "
        "upright and in their true colours.",
        rows, shown=rows[["origin", "instruction"]].head(SHOWN), figure=as_png(gallery(panels)),
    )  # fmt: skip


def _attacks(rows: pd.DataFrame) -> list[str]:
    """The paper's, then the user's."""
    return [name for name in rows.condition.unique() if name not in ("clean", *NOISES)]
