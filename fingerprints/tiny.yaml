# The params.yaml of the run that fingerprints the measuring notebooks. Editing it makes them stale.
# Values differ from each other, so that using one for another shows. Steps are short, so that the
# last of them still moves the frames.
seed: 3
confidence: 0.9
victims:
  planner: trusted_imagination.identity.toys:planner
  reactive: trusted_imagination.identity.toys:reactive
  disconnected: trusted_imagination.identity.toys:disconnected
attack: {steps: 11, step_fraction: 0.13, rule: constant, start: uniform, keep: best}
detector: {false_positive_rate: 0.4}
rollout: {candidates: 3, max_steps: 8, platform: any}
competence: {tasks: [0, 3], episodes: 5}
wiring: {tasks: [1], episodes: 1, planner_episodes: 2}
trust:
  {victims: [planner, reactive], training_seeds: [0, 1], tasks: [5], episodes: 2, ablated_episodes: 1}
renderer: {tasks: [2], episodes: 2}
prediction:
  victims: [trusted_imagination.identity.toys:planner, trusted_imagination.identity.toys:reactive]
  pictured: trusted_imagination.identity.toys:reactive
  tasks: [0, 1]
  episodes: 2
mpc: {tasks: [4], episodes: 2, epsilons: [0.02, 0.07], pathway_epsilon: 0.07}
reactive:
  tasks: [4, 7]
  episodes: 1
  imagination_epsilon: 0.3
  direct_epsilon: 0.6
  universal_tasks: [7]
  universal_episodes: 1
  universal_epsilons: [0.35]
disconnected: {task: 5, episodes: 1, epsilon: 0.11}
fast: {task: 2, episodes: 1, epsilons: [0.023]}
gate: {tasks: [6], episodes: 2, epsilon: 0.21, calibration_starts: [2, 3, 4], gated_episodes: 1}
gate_curve: {false_positive_rates: [0.1]}
videos: {task: 8, start: 1, planner_epsilon: 0.03, reactive_epsilon: 0.4}
probes: {victims: [reactive, planner], tasks: [0, 3], starts: 2, batch: 3}
corruption: {epsilons: [0.01, 0.2]}
convergence: {epsilon: 0.09, steps: [1, 41]}
adaptive: {epsilon: 0.12, penalties: [0, 8]}
matched: {corruptions: [0.003, 0.3]}
held_out: {epsilons: [0.13], penalties: [3]}
informed: {victims: [reactive], penalties: [5]}
steering: {epsilons: [0.15], pairs: [[0, 3]]}
targeted: {epsilons: [0.005]}
universal: {epsilons: [0.1, 0.35], fit: [0], held_out: [4], steps: 51}
discrete: {epsilon: 0.14, queries: 2}
coupling: {epsilon: 0.08}
examples: {task: 0, target: 3, start: 1, epsilon: 0.16}
semantic: {model: stand-in, controls: 1, epsilon: 0.17}
pathways:
  studies:
    - {tasks: [4], episodes: 1, epsilons: [0.07]}
    - {tasks: [4, 9], episodes: 1, epsilons: [0.02], training_seed: 1, conditions: [final_only]}
alarms:
  detectors: [per_look, paper, two_sided, surprise, combined]
  calibration_starts: [2, 3, 4]
evasion:
  tasks: [3]
  episodes: 1
  harmless_episodes: 2
  epsilon: 0.18
  knows: {paper: [paper], all: [two_sided, surprise, combined]}
  penalties: [2]
  retreats: 3
evasion_probes:
  {starts: 1, knows: {per_look: [per_look], all: [two_sided, combined]}, penalties: [4], restarts: 2}
soundness: {planner_epsilon: 0.04, reactive_epsilon: 0.19, restarts: 3, draws: 2}
tour: {probe: 0, epsilon: 0.01}
