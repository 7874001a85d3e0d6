# Laid over params.yaml, so that every measuring notebook runs live in seconds.
attack: {steps: 1}
rollout: {max_steps: 5, platform: local}
competence: {tasks: [0], episodes: 2}
wiring: {tasks: [0], episodes: 1, planner_episodes: 1}
trust: {training_seeds: [1], tasks: [0], episodes: 1, ablated_episodes: 1}
renderer: {tasks: [0], episodes: 1}
prediction: {tasks: [0], episodes: 1}
videos: {task: 0}
discrete: {queries: 1}
mpc: {tasks: [0], episodes: 1, epsilons: [0.06]}
reactive:
  {tasks: [0], episodes: 1, universal_tasks: [0], universal_episodes: 1, universal_epsilons: [0.4]}
disconnected: {task: 0, episodes: 1}
fast: {task: 0, episodes: 1, epsilons: [0.01]}
gate: {tasks: [0], episodes: 1, calibration_starts: [1], gated_episodes: 1}
probes: {tasks: [0, 3], starts: 2, batch: 4}
corruption: {epsilons: [0.1]}
convergence: {steps: [1]}
adaptive: {penalties: [0, 8]}
matched: {corruptions: [0.1]}
held_out: {epsilons: [0.1], penalties: [8]}
informed: {penalties: [8]}
steering: {epsilons: [0.1], pairs: [[0, 3]]}
targeted: {epsilons: [0.04]}
universal: {epsilons: [0.1, 0.4], fit: [0], held_out: [3], steps: 1}
semantic: {controls: 1}
pathways: {studies: [{tasks: [0], episodes: 1, epsilons: [0.06]}]}
alarms: {detectors: [per_look, paper], calibration_starts: [1]}
evasion:
  {tasks: [0], episodes: 1, harmless_episodes: 1, epsilon: 0.06, knows: {all: [paper]}, retreats: 1}
evasion_probes: {starts: 1, knows: {all: [paper]}, penalties: [8], restarts: 1}
soundness: {restarts: 2, draws: 2}
