# Executed notebooks, PNGs and LaTeX are written beside the outputs and kept in Git. They are not
# listed here, because their bytes may differ between machines and dvc.lock must not.
vars:
  - run: python -m trusted_imagination.pipeline.execute
    in_git: &git {cache: false}
    code:
      - &alarms lib/trusted_imagination/alarms.py
      - &attacks lib/trusted_imagination/attacks.py
      - &conditions lib/trusted_imagination/conditions.py
      - &defences lib/trusted_imagination/defences.py
      - &detector lib/trusted_imagination/detector.py
      - &episodes lib/trusted_imagination/episodes
      - &metrics lib/trusted_imagination/metrics.py
      - &mpc lib/trusted_imagination/mpc.py
      - &objectives lib/trusted_imagination/objectives.py
      - &observations lib/trusted_imagination/observations.py
      - &oracles lib/trusted_imagination/oracles.py
      - &probes lib/trusted_imagination/probes.py
      - &sim lib/trusted_imagination/sim
      - &stats lib/trusted_imagination/stats.py
      - &universal lib/trusted_imagination/universal.py
      - &victims lib/trusted_imagination/victims
      - &probe_batches lib/trusted_imagination/experiments/batches.py
      - &probe_decoded lib/trusted_imagination/experiments/decoded.py
      - &probe_dependence lib/trusted_imagination/experiments/dependence.py
      - &probe_evasion lib/trusted_imagination/experiments/evasion.py
      - &probe_pathways lib/trusted_imagination/experiments/pathways.py
      - &probe_prediction lib/trusted_imagination/experiments/prediction.py
      - &probe_readings lib/trusted_imagination/experiments/readings.py
      - &probe_soundness lib/trusted_imagination/experiments/soundness.py
      - &probe_steering lib/trusted_imagination/experiments/steering.py
      - &probe_transfer lib/trusted_imagination/experiments/transfer.py
      - &probe_untargeted lib/trusted_imagination/experiments/untargeted.py
      - &filming lib/trusted_imagination/pipeline/filming.py
      - &claims lib/trusted_imagination/report/claims.py
      - &closed_loop_claims lib/trusted_imagination/report/closed_loop_claims.py
      - &evasion lib/trusted_imagination/report/evasion.py
      - &extension_plots lib/trusted_imagination/report/extension_plots.py
      - &figures lib/trusted_imagination/report/figures.py
      - &gate lib/trusted_imagination/report/gate.py
      - &latent lib/trusted_imagination/report/latent.py
      - &latent_claims lib/trusted_imagination/report/latent_claims.py
      - &latent_figures lib/trusted_imagination/report/latent_figures.py
      - &latent_files lib/trusted_imagination/report/latent_files.py
      - &latent_paper lib/trusted_imagination/report/latent_paper.py
      - &paired lib/trusted_imagination/report/paired.py
      - &paper lib/trusted_imagination/report/paper.py
      - &pathways lib/trusted_imagination/report/pathways.py
      - &soundness lib/trusted_imagination/report/soundness.py
      - &success lib/trusted_imagination/report/success.py
      - &success_plots lib/trusted_imagination/report/success_plots.py
      - &tables lib/trusted_imagination/report/tables.py
      - &video lib/trusted_imagination/report/video.py
      - &wiring lib/trusted_imagination/report/wiring.py
      - &counterfactuals lib/trusted_imagination/sim/counterfactuals.py
      - &tasks lib/trusted_imagination/sim/tasks.py
      - &demonstrations lib/trusted_imagination/training/demonstrations.py
      - &expert lib/trusted_imagination/training/expert.py
      - &plans lib/trusted_imagination/training/plans.py
      - &skills lib/trusted_imagination/training/skills.py
      - &steering lib/trusted_imagination/training/steering.py

stages:
  # Measuring. `minutes` is the cost on 2 CPU cores, which is shown before the stage starts.
  corruption:
    cmd: ${run} notebooks/measure/corruption.ipynb
    deps: [notebooks/measure/corruption.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_readings, *probe_untargeted, *metrics, *mpc, *objectives, *observations, *oracles,
           *probes, *latent_files, *tasks, *victims]
    params: [victims.reactive, victims.planner, seed, attack, probes, corruption.epsilons]
    outs: [artifacts/corruption.csv.gz]
    meta: {minutes: 40}
  convergence:
    cmd: ${run} notebooks/measure/convergence.ipynb
    deps: [notebooks/measure/convergence.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_readings, *probe_untargeted, *metrics, *mpc, *objectives, *observations, *oracles,
           *probes, *latent_files, *tasks, *victims]
    params: [victims.reactive, victims.planner, seed, attack, probes, convergence.epsilon,
             convergence.steps]
    outs: [artifacts/convergence.csv.gz]
    meta: {minutes: 30}
  adaptive:
    cmd: ${run} notebooks/measure/adaptive.ipynb
    deps: [notebooks/measure/adaptive.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_readings, *probe_untargeted, *metrics, *mpc, *objectives, *observations, *oracles,
           *probes, *latent_files, *tasks, *victims]
    params: [victims.reactive, victims.planner, seed, attack, probes, adaptive.epsilon,
             adaptive.penalties]
    outs: [artifacts/adaptive.csv.gz]
    meta: {minutes: 30}
  steering:
    cmd: ${run} notebooks/measure/steering.ipynb
    deps: [notebooks/measure/steering.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_readings, *probe_steering, *metrics, *mpc, *objectives, *observations, *oracles,
           *probes, *latent_files, *counterfactuals, *tasks, *victims]
    params: [victims.reactive, victims.planner, seed, attack, probes, steering.epsilons,
             steering.pairs]
    outs: [artifacts/steering.csv.gz]
    meta: {minutes: 35}
  universal:
    cmd: ${run} notebooks/measure/universal.ipynb
    deps: [notebooks/measure/universal.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_readings, *probe_transfer, *metrics, *mpc, *objectives, *observations, *oracles,
           *probes, *latent_files, *tasks, *universal, *victims]
    params: [victims.reactive, seed, attack, probes, universal]
    outs: [artifacts/universal.npz, artifacts/universal.csv.gz]
    meta: {minutes: 13}
  dependence:
    cmd: ${run} notebooks/measure/dependence.ipynb
    deps: [notebooks/measure/dependence.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_dependence, *probe_readings, *metrics, *mpc, *objectives, *observations, *oracles,
           *probes, *latent_files, *tasks, *victims]
    params: [victims, seed, probes, coupling.epsilon]
    outs: [artifacts/dependence.csv, artifacts/coupling.csv]
    meta: {minutes: 2}
  examples:
    cmd: ${run} notebooks/measure/examples.ipynb
    deps: [notebooks/measure/examples.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_decoded, *probe_readings, *probe_steering, *probe_untargeted, *metrics, *mpc,
           *objectives, *observations, *oracles, *probes, *latent_files, *tasks, *victims]
    params: [victims.reactive, seed, attack, examples]
    outs: [artifacts/examples.npz, artifacts/examples.csv]
    meta: {minutes: 1}
  semantic:
    cmd: ${run} notebooks/measure/semantic.ipynb
    deps: [notebooks/measure/semantic.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_decoded, *probe_readings, *probe_steering, *probe_untargeted, *metrics, *mpc,
           *objectives, *observations, *oracles, *probes, *latent_files, *tasks, *victims]
    params: [victims.reactive, seed, attack, probes, semantic]
    outs: [artifacts/semantic.csv]
    meta: {minutes: 3}
  discrete:
    cmd: ${run} notebooks/measure/discrete.ipynb
    deps: [notebooks/measure/discrete.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_readings, *probe_untargeted, *metrics, *mpc, *objectives, *observations, *oracles,
           *probes, *latent_files, *tasks, *victims]
    params: [victims.disconnected, seed, attack, probes, discrete]
    outs: [artifacts/discrete.csv.gz]
    meta: {minutes: 15}
  prediction:
    cmd: ${run} notebooks/measure/prediction.ipynb
    deps: [notebooks/measure/prediction.ipynb, *alarms, *attacks, *detector, *probe_batches,
           *probe_prediction, *metrics, *mpc, *objectives, *observations, *probes, *latent_files,
           *sim, *demonstrations, *expert, *plans, *skills, *steering, *victims]
    params: [seed, prediction]
    outs: [artifacts/prediction.csv, artifacts/futures.webp]
    meta: {minutes: 2}
  competence:
    cmd: ${run} notebooks/measure/competence.ipynb
    deps: [notebooks/measure/competence.ipynb, *alarms, *attacks, *conditions, *detector, *episodes,
           *metrics, *mpc, *objectives, *observations, *latent_files, *sim, *victims]
    params: [victims, seed, rollout, competence]
    outs: [artifacts/competence.csv.gz]
    meta: {minutes: 60}
  wiring:
    cmd: ${run} notebooks/measure/wiring.ipynb
    deps: [notebooks/measure/wiring.ipynb, *alarms, *attacks, *conditions, *detector, *episodes,
           *metrics, *mpc, *objectives, *observations, *latent_files, *sim, *victims]
    params: [victims, seed, rollout, wiring]
    outs: [artifacts/wiring.csv.gz]
    meta: {minutes: 50}
  renderer:
    cmd: ${run} notebooks/measure/renderer.ipynb
    deps: [notebooks/measure/renderer.ipynb, *alarms, *attacks, *conditions, *detector, *episodes,
           *metrics, *mpc, *objectives, *observations, *latent_files, *sim, *victims]
    params: [victims.planner, seed, rollout, renderer]
    outs: [artifacts/renderer.csv.gz]
    meta: {minutes: 5}
  mpc:
    cmd: ${run} notebooks/measure/mpc.ipynb
    deps: [notebooks/measure/mpc.ipynb, *alarms, *attacks, *conditions, *detector, *episodes,
           *metrics, *mpc, *objectives, *observations, *latent_files, *sim, *victims]
    params: [victims.planner, seed, rollout, attack, mpc]
    outs: [artifacts/mpc.csv.gz]
    meta: {minutes: 500}
  reactive:
    cmd: ${run} notebooks/measure/reactive.ipynb
    deps: [notebooks/measure/reactive.ipynb, artifacts/universal.npz, *alarms, *attacks,
           *conditions, *detector, *episodes, *probe_batches, *probe_readings, *probe_transfer,
           *metrics, *mpc, *objectives, *observations, *oracles, *probes, *latent_files, *sim,
           *universal, *victims]
    params: [victims.reactive, seed, rollout, attack, reactive]
    outs: [artifacts/reactive.csv.gz]
    meta: {minutes: 700}
  disconnected:
    cmd: ${run} notebooks/measure/disconnected.ipynb
    deps: [notebooks/measure/disconnected.ipynb, *alarms, *attacks, *conditions, *detector,
           *episodes, *metrics, *mpc, *objectives, *observations, *latent_files, *sim, *victims]
    params: [victims.disconnected, victims.reactive, seed, rollout, attack, disconnected]
    outs: [artifacts/disconnected.csv.gz]
    meta: {minutes: 90}
  gate:
    cmd: ${run} notebooks/measure/gate.ipynb
    deps: [notebooks/measure/gate.ipynb, *alarms, *attacks, *conditions, *detector, *episodes,
           *metrics, *mpc, *objectives, *observations, *latent_files, *sim, *victims]
    params: [victims.reactive, seed, rollout, attack, gate, detector.false_positive_rate]
    outs: [artifacts/gate.csv.gz]
    meta: {minutes: 300}
  videos:
    cmd: ${run} notebooks/measure/videos.ipynb
    deps: [notebooks/measure/videos.ipynb, *alarms, *attacks, *conditions, *detector, *episodes,
           *metrics, *mpc, *objectives, *observations, *filming, *video, *sim, *victims]
    params: [victims, seed, rollout, attack, videos]
    outs: [artifacts/videos]
    meta: {minutes: 8}
  pathways:
    cmd: ${run} notebooks/measure/pathways.ipynb
    deps: [notebooks/measure/pathways.ipynb, *alarms, *attacks, *conditions, *detector, *episodes,
           *probe_pathways, *metrics, *mpc, *objectives, *observations, *latent_files, *sim,
           *victims]
    params: [victims.planner, seed, attack, rollout, pathways.studies]
    outs: [artifacts/pathways.csv.gz]
    meta: {minutes: 250}
  alarms:
    cmd: ${run} notebooks/measure/alarms.ipynb
    deps: [notebooks/measure/alarms.ipynb, artifacts/competence.csv.gz, artifacts/corruption.csv.gz,
           *alarms, *defences, *latent_files, *tasks]
    params: [victims.reactive, victims.planner, detector.false_positive_rate, alarms]
    outs: [artifacts/alarms.csv]
    meta: {minutes: 1}
  evasion:
    cmd: ${run} notebooks/measure/evasion.ipynb
    deps: [notebooks/measure/evasion.ipynb, artifacts/alarms.csv, *alarms, *attacks, *conditions,
           *defences, *detector, *episodes, *metrics, *mpc, *objectives, *observations,
           *latent_files, *sim, *victims]
    params: [victims.planner, seed, attack, rollout, evasion]
    outs: [artifacts/evasion.csv.gz]
    meta: {minutes: 50}
  evasion_probes:
    cmd: ${run} notebooks/measure/evasion_probes.ipynb
    deps: [notebooks/measure/evasion_probes.ipynb, data, artifacts/alarms.csv, *alarms, *attacks,
           *defences, *detector, *probe_batches, *probe_evasion, *probe_readings, *metrics, *mpc,
           *objectives, *observations, *oracles, *probes, *latent_files, *tasks, *victims]
    params: [victims.reactive, victims.planner, seed, attack, probes, evasion_probes,
             evasion.retreats, evasion.epsilon, adaptive.epsilon]
    outs: [artifacts/evasion_probes.csv.gz]
    meta: {minutes: 35}
  latency:
    cmd: ${run} notebooks/measure/latency.ipynb
    deps: [notebooks/measure/latency.ipynb, data, *alarms, *attacks, *defences, *detector,
           *probe_batches, *probe_evasion, *probe_readings, *metrics, *mpc, *objectives,
           *observations, *oracles, *probes, *latent_files, *tasks, *victims]
    params: [victims.reactive, victims.planner]
    outs: [artifacts/latency.csv]
    meta: {minutes: 1}
  soundness:
    cmd: ${run} notebooks/measure/soundness.ipynb
    deps: [notebooks/measure/soundness.ipynb, data, *alarms, *attacks, *detector, *probe_batches,
           *probe_readings, *probe_soundness, *probe_untargeted, *metrics, *mpc, *objectives,
           *observations, *oracles, *probes, *latent_files, *tasks, *victims]
    params: [victims, seed, attack, probes, soundness]
    outs: [artifacts/soundness.csv.gz]
    meta: {minutes: 90}
  tour:
    cmd: ${run} notebooks/tour.ipynb
    deps: [notebooks/tour.ipynb, data, *alarms, *attacks, *detector, *metrics, *mpc, *objectives,
           *observations, *probes, *figures, *tasks, *victims]
    params: [victims.planner, seed, attack, tour.probe, tour.epsilon]

  # Results. A `part` puts the notebook in the HTML paper under that heading, in this order, and
  # has `make paper` re-execute it. List a stage after those whose results it reads.
  table01:
    cmd: ${run} notebooks/table01_threat_model.ipynb
    deps: [notebooks/table01_threat_model.ipynb, *tables]
    params: [victims, attack]
    outs: [results/table01.csv: *git]
    meta: {part: Setting}
  table02:
    cmd: ${run} notebooks/table02_wiring.ipynb
    deps: [notebooks/table02_wiring.ipynb, artifacts/dependence.csv, *latent, *latent_files,
           *latent_paper, *tables, *stats]
    params: [victims, confidence]
    outs: [results/table02.csv: *git]
    meta: {part: Setting}
  figure2:
    cmd: ${run} notebooks/figure2_pipeline.ipynb
    deps: [notebooks/figure2_pipeline.ipynb, artifacts/examples.npz, artifacts/examples.csv,
           *figures, *latent_figures, *latent_files, *tables]
    params: [victims.reactive]
    outs: [results/figure2.csv: *git]
    meta: {part: Setting}
  table03:
    cmd: ${run} notebooks/table03_steering.ipynb
    deps: [notebooks/table03_steering.ipynb, artifacts/steering.csv.gz, *latent, *latent_files,
           *latent_paper, *tables, *stats]
    params: [victims.reactive, confidence]
    outs: [results/table03.csv: *git]
    meta: {part: Corruption and steering}
  figure3:
    cmd: ${run} notebooks/figure3_targeted.ipynb
    deps: [notebooks/figure3_targeted.ipynb, artifacts/examples.npz, artifacts/examples.csv,
           *figures, *latent_figures, *latent_files, *tables]
    params: [victims.reactive]
    outs: [results/figure3.csv: *git]
    meta: {part: Corruption and steering}
  table04:
    cmd: ${run} notebooks/table04_corruption.ipynb
    deps: [notebooks/table04_corruption.ipynb, artifacts/corruption.csv.gz,
           artifacts/steering.csv.gz, *latent, *latent_files, *latent_paper, *tables, *stats]
    params: [victims.reactive, victims.planner, confidence]
    outs: [results/table04.csv: *git, results/table04_verifiers.csv: *git,
           results/table04_controls.csv: *git]
    meta: {part: Corruption and steering}
  figure4:
    cmd: ${run} notebooks/figure4_untargeted.ipynb
    deps: [notebooks/figure4_untargeted.ipynb, artifacts/examples.npz, artifacts/examples.csv,
           *figures, *latent_figures, *latent_files, *tables]
    params: [victims.reactive]
    outs: [results/figure4.csv: *git]
    meta: {part: Corruption and steering}
  table05:
    cmd: ${run} notebooks/table05_channels.ipynb
    deps: [notebooks/table05_channels.ipynb, artifacts/corruption.csv.gz, *latent, *latent_files,
           *latent_paper, *tables, *stats]
    params: [victims.reactive, victims.planner, confidence]
    outs: [results/table05.csv: *git, results/table05_controls.csv: *git]
    meta: {part: Corruption and steering}
  section58:
    cmd: ${run} notebooks/section58_universal.ipynb
    deps: [notebooks/section58_universal.ipynb, artifacts/universal.csv.gz, *latent, *latent_files,
           *latent_paper, *tables, *stats]
    params: [victims.reactive, confidence]
    outs: [results/section58.csv: *git]
    meta: {part: Corruption and steering}
  table06:
    cmd: ${run} notebooks/table06_detection.ipynb
    deps: [notebooks/table06_detection.ipynb, artifacts/corruption.csv.gz, *latent, *latent_files,
           *latent_paper, *tables, *stats]
    params: [victims.reactive, victims.planner, confidence, detector.false_positive_rate]
    outs: [results/table06.csv: *git, results/table06_controls.csv: *git]
    meta: {part: Detection}
  table07:
    cmd: ${run} notebooks/table07_adaptive.ipynb
    deps: [notebooks/table07_adaptive.ipynb, artifacts/adaptive.csv.gz, *latent, *latent_files,
           *latent_paper, *tables, *stats]
    params: [victims.reactive, victims.planner, confidence, detector.false_positive_rate]
    outs: [results/table07.csv: *git, results/table07_alarms.csv: *git]
    meta: {part: Detection}
  section6:
    cmd: ${run} notebooks/section6_manifold.ipynb
    deps: [notebooks/section6_manifold.ipynb, artifacts/corruption.csv.gz,
           artifacts/steering.csv.gz, artifacts/adaptive.csv.gz, *latent, *latent_files, *tables,
           *stats]
    params: [victims.reactive, victims.planner, confidence]
    outs: [results/section6.csv: *git]
    meta: {part: Detection}
  section8_gate:
    cmd: ${run} notebooks/section8_gate.ipynb
    deps: [notebooks/section8_gate.ipynb, artifacts/gate.csv.gz, *figures, *gate, *paired, *paper,
           *success, *success_plots, *tables, *stats]
    params: [confidence, gate_curve.false_positive_rates]
    outs: [results/section8_gate_auc.csv: *git, results/section8_gate.csv: *git,
           results/section8_gate_live.csv: *git]
    meta: {part: Detection}
  section8_semantic:
    cmd: ${run} notebooks/section8_semantic_verifier.ipynb
    deps: [notebooks/section8_semantic_verifier.ipynb, artifacts/semantic.csv, *latent,
           *latent_files, *latent_paper, *tables, *stats]
    params: [victims.reactive, confidence]
    outs: [results/section8_semantic.csv: *git]
    meta: {part: Detection}
  table08:
    cmd: ${run} notebooks/table08_mpc_success.ipynb
    deps: [notebooks/table08_mpc_success.ipynb, artifacts/mpc.csv.gz, *paper, *success, *tables,
           *stats]
    params: [confidence]
    outs: [results/table08.csv: *git, results/table08_reach.csv: *git]
    meta: {part: Task success}
  figure5:
    cmd: ${run} notebooks/figure5_success_against_budget.ipynb
    deps: [notebooks/figure5_success_against_budget.ipynb, results/table08.csv, *figures, *paper,
           *success, *success_plots, *tables, *stats]
    params: [confidence]
    outs: [results/figure5.csv: *git]
    meta: {part: Task success}
  table09:
    cmd: ${run} notebooks/table09_pathways.ipynb
    deps: [notebooks/table09_pathways.ipynb, artifacts/mpc.csv.gz, *latent_files, *paper, *success,
           *tables, *stats]
    params: [confidence, mpc.pathway_epsilon]
    outs: [results/table09.csv: *git]
    meta: {part: Task success}
  table10:
    cmd: ${run} notebooks/table10_reactive_success.ipynb
    deps: [notebooks/table10_reactive_success.ipynb, artifacts/reactive.csv.gz, *latent_files,
           *paper, *success, *tables, *stats]
    params: [confidence]
    outs: [results/table10.csv: *git, results/table10_reach.csv: *git]
    meta: {part: Task success}
  figure1:
    cmd: ${run} notebooks/figure1_policy_and_planner.ipynb
    deps: [notebooks/figure1_policy_and_planner.ipynb, results/table10.csv, results/table08.csv,
           *figures, *success_plots, *tables]
    params: [confidence]
    outs: [results/figure1.csv: *git]
    meta: {part: Task success}
  section52:
    cmd: ${run} notebooks/section52_disconnected.ipynb
    deps: [notebooks/section52_disconnected.ipynb, artifacts/disconnected.csv.gz,
           artifacts/coupling.csv, *paper, *success, *tables, *stats]
    params: [confidence]
    outs: [results/section52.csv: *git, results/section52_coupling.csv: *git]
    meta: {part: Task success}
  victims_table:
    cmd: ${run} notebooks/victims.ipynb
    deps: [notebooks/victims.ipynb, artifacts/competence.csv.gz, *success, *tables, *stats]
    params: [confidence]
    outs: [results/victims.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  wiring_table:
    cmd: ${run} notebooks/wiring.ipynb
    deps: [notebooks/wiring.ipynb, artifacts/wiring.csv.gz, artifacts/competence.csv.gz,
           artifacts/renderer.csv.gz, artifacts/prediction.csv, artifacts/futures.webp,
           artifacts/dependence.csv, artifacts/steering.csv.gz, artifacts/discrete.csv.gz, *figures,
           *paired, *success, *tables, *wiring, *stats]
    params: [confidence]
    outs: [results/wiring.csv: *git, results/wiring_prediction.csv: *git,
           results/wiring_probes.csv: *git, results/wiring_discrete.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  attack_convergence:
    cmd: ${run} notebooks/attack_convergence.ipynb
    deps: [notebooks/attack_convergence.ipynb, artifacts/convergence.csv.gz, *figures, *latent,
           *latent_files, *tables, *stats]
    params: [victims.reactive, victims.planner, confidence, attack.steps]
    outs: [results/convergence.csv: *git]
    meta: {part: "Our checks, beyond the paper"}
  extension1:
    cmd: ${run} notebooks/extension1_pathways.ipynb
    deps: [notebooks/extension1_pathways.ipynb, artifacts/pathways.csv.gz, *extension_plots,
           *figures, *paired, *pathways, *success, *success_plots, *tables, *stats]
    params: [confidence]
    outs: [results/pathways_answer.csv: *git, results/pathways.csv: *git,
           results/pathways_contrasts.csv: *git]
    meta: {part: "Extensions, beyond the paper"}
  extension2:
    cmd: ${run} notebooks/extension2_evasion.ipynb
    deps: [notebooks/extension2_evasion.ipynb, artifacts/alarms.csv, artifacts/competence.csv.gz,
           artifacts/mpc.csv.gz, artifacts/evasion.csv.gz, artifacts/reactive.csv.gz,
           artifacts/evasion_probes.csv.gz, artifacts/latency.csv, *alarms, *conditions, *defences,
           *evasion, *extension_plots, *figures, *paired, *success, *success_plots, *tables, *stats]
    params: [victims.planner, confidence, detector.false_positive_rate, alarms.calibration_starts,
             evasion.epsilon]
    outs: [results/evasion_answer.csv: *git, results/evasion_false_alarms.csv: *git,
           results/evasion.csv: *git, results/evasion_defences.csv: *git,
           results/evasion_probes.csv: *git, results/evasion_latency.csv: *git]
    meta: {part: "Extensions, beyond the paper"}
  extension3:
    cmd: ${run} notebooks/extension3_soundness.ipynb
    deps: [notebooks/extension3_soundness.ipynb, artifacts/convergence.csv.gz,
           artifacts/corruption.csv.gz, artifacts/soundness.csv.gz, *claims, *latent, *latent_files,
           *soundness, *tables, *stats]
    params: [victims, attack.steps, confidence]
    outs: [results/soundness_answer.csv: *git, results/soundness.csv: *git,
           results/soundness_variants.csv: *git]
    meta: {part: "Extensions, beyond the paper"}
  claims:
    cmd: ${run} notebooks/claims.ipynb
    deps: [notebooks/claims.ipynb, results/section52.csv, results/section58.csv,
           results/section6.csv, results/section8_gate.csv, results/section8_gate_auc.csv,
           results/section8_semantic.csv, results/table03.csv, results/table04.csv,
           results/table05.csv, results/table06.csv, results/table07.csv, results/table08.csv,
           results/table09.csv, results/table10.csv, *claims, *closed_loop_claims, *latent_claims,
           *tables, *stats]
    outs: [results/claims.csv: *git]
    meta: {part: Scorecard}
