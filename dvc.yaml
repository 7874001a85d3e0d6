# docs/pipeline.md explains the stages, and fingerprints/dvc.yaml when a measurement goes stale.
# Executed notebooks, PNGs and LaTeX are written beside the outputs and kept in Git. They are not
# listed here, because their bytes may differ between machines and dvc.lock must not.
vars:
  - run: python -m trusted_imagination.pipeline.execute
    kept: &kept {persist: true}  # DVC would delete it before the stage runs
    git: &git {cache: false}

stages:
  # Measuring. `minutes` is the cost on 2 CPU cores, which is shown before the stage starts.
  corruption:
    foreach: ${probes.victims}
    do:
      cmd: ${run} notebooks/measure/corruption.ipynb ${item}
      deps: [fingerprints/notebooks/corruption.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch,
               corruption]
      outs: ["artifacts/corruption/${item}.csv.gz": *kept]
      meta: {minutes: 20}
  convergence:
    foreach: ${probes.victims}
    do:
      cmd: ${run} notebooks/measure/convergence.ipynb ${item}
      deps: [fingerprints/notebooks/convergence.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch,
               convergence]
      outs: ["artifacts/convergence/${item}.csv.gz": *kept]
      meta: {minutes: 15}
  adaptive:
    foreach: ${probes.victims}
    do:
      cmd: ${run} notebooks/measure/adaptive.ipynb ${item}
      deps: [fingerprints/notebooks/adaptive.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch, adaptive]
      outs: ["artifacts/adaptive/${item}.csv.gz": *kept]
      meta: {minutes: 15}
  matched:
    foreach: ${probes.victims}
    do:
      cmd: ${run} notebooks/measure/matched.ipynb ${item}
      deps: [fingerprints/notebooks/matched.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz, "artifacts/corruption/${item}.csv.gz"]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch, matched]
      outs: ["artifacts/matched/${item}.csv.gz": *kept]
      meta: {minutes: 3}
  held_out:
    foreach: ${probes.victims}
    do:
      cmd: ${run} notebooks/measure/held_out.ipynb ${item}
      deps: [fingerprints/notebooks/held_out.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz, data/held-out-probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch,
               adaptive.epsilon, held_out]
      outs: ["artifacts/held_out/${item}.csv.gz": *kept]
      meta: {minutes: 8}
  informed:
    foreach: ${informed.victims}
    do:
      cmd: ${run} notebooks/measure/informed.ipynb ${item}
      deps: [fingerprints/notebooks/informed.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz, data/held-out-probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch,
               adaptive.epsilon, informed.penalties]
      outs: ["artifacts/informed/${item}.csv.gz": *kept]
      meta: {minutes: 3}
  steering:
    foreach: ${probes.victims}
    do:
      cmd: ${run} notebooks/measure/steering.ipynb ${item}
      deps: [fingerprints/notebooks/steering.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch, steering]
      outs: ["artifacts/steering/${item}.csv.gz": *kept]
      meta: {minutes: 18}
  targeted:
    foreach: ${probes.victims}
    do:
      cmd: ${run} notebooks/measure/targeted.ipynb ${item}
      deps: [fingerprints/notebooks/targeted.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, data/probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch, steering,
               targeted]
      outs: ["artifacts/targeted/${item}.csv.gz": *kept]
      meta: {minutes: 10}
  universal:
    cmd: ${run} notebooks/measure/universal.ipynb
    deps: [fingerprints/notebooks/universal.json, fingerprints/victims/reactive.json,
           fingerprints/attack.json, data/probes.npz]
    params: [victims.reactive, seed, attack, probes.tasks, probes.starts, probes.batch, universal]
    outs: [artifacts/universal.npz: *kept, artifacts/universal.csv.gz: *kept]
    meta: {minutes: 13}
  dependence:
    foreach: ${victims}
    do:
      cmd: ${run} notebooks/measure/dependence.ipynb ${key}
      deps: [fingerprints/notebooks/dependence.json, "fingerprints/victims/${key}.json",
             data/probes.npz]
      params: ["victims.${key}", seed, probes.tasks, probes.starts, probes.batch, coupling]
      outs: ["artifacts/dependence/${key}.csv": *kept, "artifacts/coupling/${key}.csv": *kept]
      meta: {minutes: 1}
  examples:
    cmd: ${run} notebooks/measure/examples.ipynb
    deps: [fingerprints/notebooks/examples.json, fingerprints/victims/reactive.json,
           fingerprints/attack.json, data/probes.npz]
    params: [victims.reactive, seed, attack, examples]
    outs: [artifacts/examples.npz: *kept, artifacts/examples.csv: *kept]
    meta: {minutes: 1}
  semantic:
    cmd: ${run} notebooks/measure/semantic.ipynb
    deps: [fingerprints/notebooks/semantic.json, fingerprints/victims/reactive.json,
           fingerprints/attack.json, data/probes.npz]
    params: [victims.reactive, seed, attack, probes.tasks, probes.starts, probes.batch, semantic]
    outs: [artifacts/semantic.csv: *kept]
    meta: {minutes: 3}
  discrete:
    cmd: ${run} notebooks/measure/discrete.ipynb
    deps: [fingerprints/notebooks/discrete.json, fingerprints/victims/disconnected.json,
           fingerprints/attack.json, data/probes.npz]
    params: [victims.disconnected, seed, attack, probes.tasks, probes.starts, probes.batch,
             discrete]
    outs: [artifacts/discrete.csv.gz: *kept]
    meta: {minutes: 15}
  prediction:
    cmd: ${run} notebooks/measure/prediction.ipynb
    deps: [fingerprints/notebooks/prediction.json, fingerprints/victims/of-prediction.json,
           fingerprints/simulator.json, fingerprints/demonstrations.json]
    params: [seed, prediction]
    outs: [artifacts/prediction.csv: *kept, artifacts/futures.webp: *kept]
    meta: {minutes: 2}
  competence:
    foreach: ${victims}
    do:
      cmd: ${run} notebooks/measure/competence.ipynb ${key}
      deps: [fingerprints/notebooks/competence.json, "fingerprints/victims/${key}.json",
             fingerprints/simulator.json]
      params: ["victims.${key}", seed, rollout, competence]
      outs: ["artifacts/competence/${key}.csv.gz": *kept,
             "artifacts/episodes/competence/${key}.zip": *kept]
      meta: {minutes: 20}
  wiring:
    foreach: [disconnected, planner, reactive]
    do:
      cmd: ${run} notebooks/measure/wiring.ipynb ${item}
      deps: [fingerprints/notebooks/wiring.json, "fingerprints/victims/${item}.json",
             fingerprints/simulator.json]
      params: ["victims.${item}", seed, rollout, wiring]
      outs: ["artifacts/wiring/${item}.csv.gz": *kept,
             "artifacts/episodes/wiring/${item}.zip": *kept]
      meta: {minutes: 17}
  trust:
    foreach: ${trust.victims}
    do:
      cmd: ${run} notebooks/measure/trust.ipynb ${item}
      deps: [fingerprints/notebooks/trust.json, "fingerprints/victims/${item}.json",
             fingerprints/victims/of-trust.json, fingerprints/simulator.json]
      params: ["victims.${item}", seed, rollout, trust]
      outs: ["artifacts/trust/${item}.csv.gz": *kept,
             "artifacts/episodes/trust/${item}.zip": *kept]
      meta: {minutes: 20}
  renderer:
    cmd: ${run} notebooks/measure/renderer.ipynb
    deps: [fingerprints/notebooks/renderer.json, fingerprints/victims/planner.json,
           fingerprints/simulator.json]
    params: [victims.planner, seed, rollout, renderer]
    outs: [artifacts/renderer.csv.gz: *kept, artifacts/episodes/renderer.zip: *kept]
    meta: {minutes: 5}
  execution:
    cmd: ${run} notebooks/measure/execution.ipynb
    deps: [fingerprints/notebooks/execution.json, fingerprints/victims/planner.json,
           fingerprints/simulator.json]
    params: [victims.planner, seed, rollout, mpc.tasks, wiring.planner_episodes]
    outs: [artifacts/execution.csv.gz: *kept, artifacts/episodes/execution.zip: *kept]
    meta: {minutes: 2}
  mpc:
    cmd: ${run} notebooks/measure/mpc.ipynb
    deps: [fingerprints/notebooks/mpc.json, fingerprints/victims/planner.json,
           fingerprints/attack.json, fingerprints/simulator.json]
    params: [victims.planner, seed, rollout, attack, mpc]
    outs: [artifacts/mpc.csv.gz: *kept, artifacts/episodes/mpc.zip: *kept]
    meta: {minutes: 500}
  reactive:
    cmd: ${run} notebooks/measure/reactive.ipynb
    deps: [fingerprints/notebooks/reactive.json, fingerprints/victims/reactive.json,
           fingerprints/attack.json, fingerprints/simulator.json, artifacts/universal.npz]
    params: [victims.reactive, seed, rollout, attack, reactive]
    outs: [artifacts/reactive.csv.gz: *kept, artifacts/episodes/reactive.zip: *kept]
    meta: {minutes: 700}
  disconnected:
    cmd: ${run} notebooks/measure/disconnected.ipynb
    deps: [fingerprints/notebooks/disconnected.json, fingerprints/victims/disconnected.json,
           fingerprints/victims/reactive.json, fingerprints/attack.json,
           fingerprints/simulator.json]
    params: [victims.disconnected, victims.reactive, seed, rollout, attack, disconnected]
    outs: [artifacts/disconnected.csv.gz: *kept, artifacts/episodes/disconnected.zip: *kept]
    meta: {minutes: 90}
  fast:
    cmd: ${run} notebooks/measure/fast.ipynb
    deps: [fingerprints/notebooks/fast.json, fingerprints/victims/planner.json,
           fingerprints/attack.json, fingerprints/simulator.json]
    params: [victims.planner, seed, rollout, attack, fast]
    outs: [artifacts/fast.csv.gz: *kept, artifacts/episodes/fast.zip: *kept]
    meta: {minutes: 17}
  gate:
    cmd: ${run} notebooks/measure/gate.ipynb
    deps: [fingerprints/notebooks/gate.json, fingerprints/victims/reactive.json,
           fingerprints/attack.json, fingerprints/simulator.json]
    params: [victims.reactive, seed, rollout, attack, gate, detector]
    outs: [artifacts/gate.csv.gz: *kept, artifacts/episodes/gate.zip: *kept]
    meta: {minutes: 300}
  videos:
    cmd: ${run} notebooks/measure/videos.ipynb
    deps: [fingerprints/notebooks/videos.json, fingerprints/victims/planner.json,
           fingerprints/victims/reactive.json, fingerprints/attack.json,
           fingerprints/simulator.json]
    params: [victims.planner, victims.reactive, seed, rollout, attack, videos]
    outs: [artifacts/videos: *kept]
    meta: {minutes: 16}
  pathways:
    cmd: ${run} notebooks/measure/pathways.ipynb
    deps: [fingerprints/notebooks/pathways.json, fingerprints/victims/planner.json,
           fingerprints/victims/of-pathways.json, fingerprints/attack.json,
           fingerprints/simulator.json]
    params: [victims.planner, seed, rollout, attack, pathways]
    outs: [artifacts/pathways.csv.gz: *kept, artifacts/episodes/pathways.zip: *kept]
    meta: {minutes: 250}
  alarms:
    cmd: ${run} notebooks/measure/alarms.ipynb
    deps: [fingerprints/notebooks/alarms.json, artifacts/competence/reactive.csv.gz,
           artifacts/competence/planner.csv.gz, artifacts/corruption/reactive.csv.gz,
           artifacts/corruption/planner.csv.gz]
    params: [victims.reactive, victims.planner, detector, alarms]
    outs: [artifacts/alarms.csv: *kept]
    meta: {minutes: 1}
  evasion:
    cmd: ${run} notebooks/measure/evasion.ipynb
    deps: [fingerprints/notebooks/evasion.json, fingerprints/victims/planner.json,
           fingerprints/attack.json, fingerprints/simulator.json, artifacts/alarms.csv]
    params: [victims.planner, seed, rollout, attack, evasion]
    outs: [artifacts/evasion.csv.gz: *kept, artifacts/episodes/evasion.zip: *kept]
    meta: {minutes: 50}
  evasion_probes:
    foreach: [reactive, planner]
    do:
      cmd: ${run} notebooks/measure/evasion_probes.ipynb ${item}
      deps: [fingerprints/notebooks/evasion_probes.json, "fingerprints/victims/${item}.json",
             fingerprints/attack.json, artifacts/alarms.csv, data/probes.npz]
      params: ["victims.${item}", seed, attack, probes.tasks, probes.starts, probes.batch,
               evasion_probes, evasion.retreats, evasion.epsilon, adaptive.epsilon]
      outs: ["artifacts/evasion_probes/${item}.csv.gz": *kept]
      meta: {minutes: 18}
  latency:
    foreach: [reactive, planner]
    do:
      cmd: ${run} notebooks/measure/latency.ipynb ${item}
      deps: [fingerprints/notebooks/latency.json, "fingerprints/victims/${item}.json",
             data/probes.npz]
      params: ["victims.${item}"]
      outs: ["artifacts/latency/${item}.csv": *kept]
      meta: {minutes: 1}
  soundness:
    foreach: {reactive: planner, planner: reactive, disconnected: disconnected}  # its surrogate
    do:
      cmd: ${run} notebooks/measure/soundness.ipynb ${key}
      deps: [fingerprints/notebooks/soundness.json, "fingerprints/victims/${key}.json",
             "fingerprints/victims/${item}.json", fingerprints/attack.json, data/probes.npz]
      params: ["victims.${key}", "victims.${item}", seed, attack, probes.tasks, probes.starts,
               probes.batch, soundness]
      outs: ["artifacts/soundness/${key}.csv.gz": *kept]
      meta: {minutes: 30}
  tour:
    cmd: ${run} notebooks/tour.ipynb
    deps: [notebooks/tour.ipynb, fingerprints/victims/planner.json, fingerprints/attack.json,
           fingerprints/notebooks/mpc.json, data/probes.npz]
    params: [victims.planner, seed, attack, tour]

  # Results. A `part` puts the notebook in the HTML paper under that heading, in this order, and
  # has `make paper` re-execute it. List a stage after those whose results it reads.
  table01:
    cmd: ${run} notebooks/table01_threat_model.ipynb
    deps: [notebooks/table01_threat_model.ipynb, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py]
    params: [attack.step_fraction, attack.steps, victims.disconnected, victims.planner,
             victims.reactive]
    outs: [results/table01.csv: *git]
    meta: {part: Setting}
  table02:
    cmd: ${run} notebooks/table02_wiring.ipynb
    deps: [notebooks/table02_wiring.ipynb, artifacts/dependence, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, victims]
    outs: [results/table02.csv: *git]
    meta: {part: Setting}
  figure2:
    cmd: ${run} notebooks/figure2_pipeline.ipynb
    deps: [notebooks/figure2_pipeline.ipynb, artifacts/examples.npz, artifacts/examples.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py]
    params: [victims.reactive]
    outs: [results/figure2.csv: *git]
    meta: {part: Setting}
  table03:
    cmd: ${run} notebooks/table03_steering.ipynb
    deps: [notebooks/table03_steering.ipynb, artifacts/targeted, artifacts/steering, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, probes.victims, victims]
    outs: [results/table03.csv: *git, results/verdicts/table03.csv: *git]
    meta: {part: Corruption and steering}
  figure3:
    cmd: ${run} notebooks/figure3_targeted.ipynb
    deps: [notebooks/figure3_targeted.ipynb, artifacts/examples.npz, artifacts/examples.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py]
    params: [victims.reactive]
    outs: [results/figure3.csv: *git, results/verdicts/figure3.csv: *git]
    meta: {part: Corruption and steering}
  table04:
    cmd: ${run} notebooks/table04_corruption.ipynb
    deps: [notebooks/table04_corruption.ipynb, artifacts/corruption, artifacts/steering,
           artifacts/targeted, artifacts/matched,
           data/paper.csv, lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, probes.victims, victims]
    outs: [results/table04.csv: *git, results/table04_verifiers.csv: *git,
           results/table04_controls.csv: *git, results/table04_matched.csv: *git,
           results/table04_matched_steering.csv: *git, results/verdicts/table04.csv: *git]
    metrics: [results/metrics/table04.json: *git]
    meta: {part: Corruption and steering}
  figure4:
    cmd: ${run} notebooks/figure4_untargeted.ipynb
    deps: [notebooks/figure4_untargeted.ipynb, artifacts/examples.npz, artifacts/examples.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py]
    params: [victims.reactive]
    outs: [results/figure4.csv: *git]
    meta: {part: Corruption and steering}
  table05:
    cmd: ${run} notebooks/table05_channels.ipynb
    deps: [notebooks/table05_channels.ipynb, artifacts/corruption, artifacts/matched,
           data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, probes.victims, victims]
    outs: [results/table05.csv: *git, results/table05_controls.csv: *git,
           results/table05_matched.csv: *git, results/verdicts/table05.csv: *git]
    meta: {part: Corruption and steering}
  section58:
    cmd: ${run} notebooks/section58_universal.ipynb
    deps: [notebooks/section58_universal.ipynb, artifacts/universal.csv.gz, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, victims.reactive]
    outs: [results/section58.csv: *git, results/verdicts/section58.csv: *git]
    meta: {part: Corruption and steering}
  table06:
    cmd: ${run} notebooks/table06_detection.ipynb
    deps: [notebooks/table06_detection.ipynb, artifacts/corruption, artifacts/matched,
           artifacts/held_out, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, detector.false_positive_rate, probes.victims, victims]
    outs: [results/table06.csv: *git, results/table06_controls.csv: *git,
           results/table06_matched.csv: *git, results/table06_held_out.csv: *git,
           results/table06_roc.csv: *git, results/table06_pairs.csv: *git,
           results/verdicts/table06.csv: *git]
    metrics: [results/metrics/table06.json: *git]
    meta: {part: Detection}
  table07:
    cmd: ${run} notebooks/table07_adaptive.ipynb
    deps: [notebooks/table07_adaptive.ipynb, artifacts/adaptive, artifacts/held_out,
           artifacts/informed, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, detector.false_positive_rate, informed.victims, probes.victims, victims]
    outs: [results/table07.csv: *git, results/table07_alarms.csv: *git,
           results/table07_held_out.csv: *git, results/table07_roc.csv: *git,
           results/verdicts/table07.csv: *git]
    meta: {part: Detection}
  section6:
    cmd: ${run} notebooks/section6_manifold.ipynb
    deps: [notebooks/section6_manifold.ipynb, artifacts/corruption, artifacts/targeted,
           artifacts/adaptive, lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, probes.victims, victims]
    outs: [results/section6.csv: *git, results/verdicts/section6.csv: *git]
    meta: {part: Detection}
  section8_gate:
    cmd: ${run} notebooks/section8_gate.ipynb
    deps: [notebooks/section8_gate.ipynb, artifacts/gate.csv.gz, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, detector.false_positive_rate, gate_curve.false_positive_rates]
    outs: [results/section8_gate_auc.csv: *git, results/section8_gate.csv: *git,
           results/section8_gate_tasks.csv: *git,
           results/section8_gate_live.csv: *git, results/verdicts/section8_gate.csv: *git]
    metrics: [results/metrics/section8_gate.json: *git]
    meta: {part: Detection}
  section8_semantic:
    cmd: ${run} notebooks/section8_semantic_verifier.ipynb
    deps: [notebooks/section8_semantic_verifier.ipynb, artifacts/semantic.csv, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [confidence, victims.reactive]
    outs: [results/section8_semantic.csv: *git, results/verdicts/section8_semantic.csv: *git]
    meta: {part: Detection}
  table08:
    cmd: ${run} notebooks/table08_mpc_success.ipynb
    deps: [notebooks/table08_mpc_success.ipynb, artifacts/mpc.csv.gz, data/paper.csv,
           data/earlier-latent.csv, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py]
    params: [confidence]
    outs: [results/table08.csv: *git, results/table08_reach.csv: *git,
           results/table08_earlier.csv: *git,
           results/verdicts/table08.csv: *git]
    metrics: [results/metrics/table08.json: *git]
    meta: {part: Task success}
  figure5:
    cmd: ${run} notebooks/figure5_success_against_budget.ipynb
    deps: [notebooks/figure5_success_against_budget.ipynb, artifacts/mpc.csv.gz, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py]
    params: [confidence]
    outs: [results/figure5.csv: *git, results/plots/figure5.csv: *git]
    meta: {part: Task success}
  table09:
    cmd: ${run} notebooks/table09_pathways.ipynb
    deps: [notebooks/table09_pathways.ipynb, artifacts/mpc.csv.gz, artifacts/wiring/planner.csv.gz,
           artifacts/execution.csv.gz, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py]
    params: [confidence, mpc.pathway_epsilon, victims]
    outs: [results/table09.csv: *git, results/verdicts/table09.csv: *git]
    meta: {part: Task success}
  table10:
    cmd: ${run} notebooks/table10_reactive_success.ipynb
    deps: [notebooks/table10_reactive_success.ipynb, artifacts/reactive.csv.gz,
           artifacts/wiring/reactive.csv.gz,
           data/paper.csv, lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py]
    params: [confidence, victims]
    outs: [results/table10.csv: *git, results/table10_reach.csv: *git,
           results/verdicts/table10.csv: *git]
    metrics: [results/metrics/table10.json: *git]
    meta: {part: Task success}
  figure1:
    cmd: ${run} notebooks/figure1_policy_and_planner.ipynb
    deps: [notebooks/figure1_policy_and_planner.ipynb, artifacts/reactive.csv.gz,
           artifacts/mpc.csv.gz, artifacts/pathways.csv.gz, data/paper.csv,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py]
    params: [confidence]
    outs: [results/figure1.csv: *git]
    meta: {part: Task success}
  section52:
    cmd: ${run} notebooks/section52_disconnected.ipynb
    deps: [notebooks/section52_disconnected.ipynb, artifacts/disconnected.csv.gz,
           artifacts/coupling, data/paper.csv, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py, lib/trusted_imagination/pipeline/artifacts.py]
    params: [confidence, victims]
    outs: [results/section52.csv: *git, results/section52_coupling.csv: *git,
           results/verdicts/section52.csv: *git]
    meta: {part: Task success}
  victims_table:
    cmd: ${run} notebooks/victims.ipynb
    deps: [notebooks/victims.ipynb, artifacts/competence, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py, lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/sim/tasks.py]
    params: [confidence, victims]
    outs: [results/victims.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  wiring_table:
    cmd: ${run} notebooks/wiring.ipynb
    deps: [notebooks/wiring.ipynb, artifacts/wiring, artifacts/competence,
           artifacts/renderer.csv.gz, artifacts/prediction.csv, artifacts/futures.webp,
           artifacts/dependence, artifacts/targeted, artifacts/discrete.csv.gz,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py]
    params: [confidence, prediction.pictured, victims]
    outs: [results/wiring.csv: *git, results/wiring_prediction.csv: *git,
           results/wiring_probes.csv: *git, results/wiring_discrete.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  trust_table:
    cmd: ${run} notebooks/trust.ipynb
    deps: [notebooks/trust.ipynb, artifacts/trust, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py, lib/trusted_imagination/pipeline/artifacts.py]
    params: [confidence, trust.victims, victims]
    outs: [results/trust.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  attack_convergence:
    cmd: ${run} notebooks/attack_convergence.ipynb
    deps: [notebooks/attack_convergence.ipynb, artifacts/convergence,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [attack.steps, confidence, probes.victims, victims]
    outs: [results/convergence.csv: *git, results/plots/convergence.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  fast_attacker:
    cmd: ${run} notebooks/fast_attacker.ipynb
    deps: [notebooks/fast_attacker.ipynb, artifacts/fast.csv.gz, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py]
    params: [confidence]
    outs: [results/fast_attacker.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  extension1:
    cmd: ${run} notebooks/extension1_pathways.ipynb
    deps: [notebooks/extension1_pathways.ipynb, artifacts/pathways.csv.gz,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py]
    params: [confidence]
    outs: [results/pathways.csv: *git, results/pathways_contrasts.csv: *git,
           results/pathways_answer.csv: *git]
    meta: {part: "Extensions, beyond the paper"}
  extension2:
    cmd: ${run} notebooks/extension2_evasion.ipynb
    deps: [notebooks/extension2_evasion.ipynb, artifacts/alarms.csv, artifacts/competence,
           artifacts/mpc.csv.gz, artifacts/evasion.csv.gz, artifacts/reactive.csv.gz,
           artifacts/evasion_probes, artifacts/latency, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py, lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [alarms.calibration_starts, confidence, detector.false_positive_rate, evasion.epsilon,
             victims]
    outs: [results/evasion_false_alarms.csv: *git, results/evasion.csv: *git,
           results/evasion_defences.csv: *git, results/evasion_probes.csv: *git,
           results/evasion_latency.csv: *git, results/evasion_answer.csv: *git]
    meta: {part: "Extensions, beyond the paper"}
  extension3:
    cmd: ${run} notebooks/extension3_soundness.ipynb
    deps: [notebooks/extension3_soundness.ipynb, artifacts/convergence, artifacts/corruption,
           artifacts/soundness, artifacts/steering, artifacts/targeted,
           lib/trusted_imagination/report, lib/trusted_imagination/stats.py,
           lib/trusted_imagination/pipeline/artifacts.py,
           lib/trusted_imagination/defences.py]
    params: [attack.steps, confidence, victims]
    outs: [results/soundness.csv: *git, results/soundness_variants.csv: *git,
           results/soundness_answer.csv: *git]
    meta: {part: "Extensions, beyond the paper"}
  claims:
    cmd: ${run} notebooks/claims.ipynb
    deps: [notebooks/claims.ipynb, results/verdicts/table03.csv, results/verdicts/figure3.csv,
           results/verdicts/table04.csv,
           results/verdicts/table05.csv, results/verdicts/section58.csv,
           results/verdicts/table06.csv, results/verdicts/table07.csv,
           results/verdicts/section6.csv, results/verdicts/section8_gate.csv,
           results/verdicts/section8_semantic.csv, results/verdicts/table08.csv,
           results/verdicts/table09.csv, results/verdicts/table10.csv,
           results/verdicts/section52.csv, lib/trusted_imagination/report,
           lib/trusted_imagination/stats.py]
    outs: [results/claims.csv: *git]
    metrics: [results/metrics/claims.json: *git]
    meta: {part: Scorecard}

plots:
  - Corruption against the attack's steps:
      x: steps
      y: {results/plots/convergence.csv: [reactive, planner]}
      y_label: corruption
  - The planner's success against the budget:
      x: epsilon
      y: {results/plots/figure5.csv: [random, adversarial]}
      y_label: success rate
  - Effective success behind a gate:
      x: nominal_rate
      y: {results/section8_gate.csv: [clean_rate, attacked_rate]}
      x_label: false-positive rate
      y_label: effective success
