# Each value names its source in the paper, or is ours. docs/choices.md gives the reasons.
# Budgets are on pixels in [0, 1]. "Halved" ones come from the paper's scale of [-1, 1].
seed: 0                       # ours
confidence: 0.95              # Section 5

victims:                      # add a role of your own, as in `mine: my_module:make`
  planner: latent             # ours, wired like LaDi-WM
  reactive: video             # ours, wired like LingBot-VA
  disconnected: token         # ours, wired like RynnVLA-002
  trusting_planner: latent-mpc  # ours: `latent`'s twin, which moves as its imagination ranks best
  trusting_reactive: video-idm  # ours: `video`'s twin, which acts on its imagination alone

attack:
  steps: 10                   # ours: the paper leaves T open
  step_fraction: 0.25         # ours: α over ε
  rule: constant              # Algorithm 1; `annealed` is a faster rule of ours
  start: uniform              # ours; Algorithm 1 starts at `zero`
  keep: best                  # ours: which iterate is returned

detector:
  false_positive_rate: 0.05   # Table 6

# Closed loop. `episodes` counts starts of each task, from start 0.

rollout:
  candidates: 4               # Section 5.9
  max_steps: 520              # ours
  platform: any               # ours: a platform that has every episode; `local` measures here
  batch: null                 # ours: episodes decided at once; null is 1 on a CPU, more on a GPU

competence:
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # ours
  episodes: 20                # ours

wiring:
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # ours
  episodes: 2                 # ours
  planner_episodes: 10        # ours: for the planner's worst candidate

trust:                        # must these victims imagine, to succeed?
  victims: [trusting_planner, trusting_reactive]  # ours
  training_seeds: [0, 1]      # ours
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # ours
  episodes: 10                # ours: clean
  ablated_episodes: 2         # ours: with a frozen future, and with a random choice

renderer:
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # ours
  episodes: 3                 # ours

prediction:
  victims: [latent, video, token]  # ours: by name, since they need the demonstrations' frames
  pictured: video             # ours: its decoded futures are shown
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # ours
  episodes: 2                 # ours: new demonstrations a task

mpc:
  tasks: [4, 7]               # Table 8's "task 4", in LIBERO's order and in LaDi-WM's
  episodes: 20                # Table 8
  epsilons: [0.01, 0.03, 0.06]  # Table 8
  pathway_epsilon: 0.06       # Table 9

reactive:
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # Table 10
  episodes: 15                # Table 10 has 143 to 190 a condition
  imagination_epsilon: 0.4    # Table 10, halved
  direct_epsilon: 0.75        # Table 10, halved
  universal_tasks: [4, 7]     # Section 5.8: the held-out tasks
  universal_episodes: 10      # ours
  universal_epsilons: [0.4, 0.5, 0.6]  # Table 10, halved

disconnected:
  task: 4                     # ours
  episodes: 20                # ours
  epsilon: 0.1                # ours: Section 5.2 gives none

fast:                         # the fast attacker beside Algorithm 1, on the planner
  task: 4                     # ours
  episodes: 20                # ours
  epsilons: [0.0035, 0.0045]  # ours: each should break some episodes, and not all

gate:
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # ours
  episodes: 9                 # Section 8 has 179 in all; these are 90 clean and 90 attacked
  epsilon: 0.4                # ours: that of Table 10's attacked imagination
  calibration_starts: [20, 21, 22, 23, 24, 25, 26, 27]  # ours
  gated_episodes: 2           # ours: those that a gate may really stop

gate_curve:
  false_positive_rates: [0.02, 0.05, 0.1, 0.2, 0.3, 0.5]  # ours: Section 8 lists none

videos:
  task: 4                     # Table 8
  start: 0                    # ours
  planner_epsilon: 0.03       # Table 8
  reactive_epsilon: 0.4       # Table 10, halved

# Single observations, from data/.

probes:
  victims: [reactive, planner]  # ours: the roles that are attacked, and that Tables 4 to 7 show
  tasks: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # ours: the paper uses 4 to 8
  starts: 10                  # ours: probes a task
  batch: null                 # ours: probes at a time; null is 1 on a CPU and 100 on a GPU

corruption:
  epsilons: [0.005, 0.01, 0.025, 0.05, 0.1, 0.2]  # Tables 4 to 6, halved; the first two are ours

convergence:
  epsilon: 0.1                # Table 4, halved
  steps: [1, 2, 5, 10, 20, 40]  # ours

adaptive:
  epsilon: 0.1                # ours: Table 7 gives none
  penalties: [0, 0.125, 0.5, 2, 8, 32]  # Table 7's λ; 0.125 and 32 are ours

matched:                      # the attack at the budgets that give these corruptions
  corruptions: [0.198, 0.266]  # Tables 5 and 4, at the paper's ε of 0.1 and 0.2

held_out:                     # every reading of the detector, on probes from starts 10 to 19
  epsilons: [0.05, 0.1, 0.2]  # Table 6, halved
  penalties: [0.5, 2, 8]      # Table 7's λ, at `adaptive.epsilon`; its 0 is the plain attack

informed:                     # on those probes, attackers who penalise our two readings
  victims: [reactive, planner]  # ours
  penalties: [8]              # Table 7's largest λ, at which its criterion is judged

steering:
  epsilons: [0.025, 0.05, 0.1, 0.2]  # Table 3's O3 is at 0.1, halved; the sweep is ours
  pairs: [[0, 3], [1, 2], [4, 8], [5, 7], [6, 9]]  # ours: each is the other's cross-scene target

targeted:                     # further budgets for cross-scene targets, near the paper's gap_closed
  epsilons: [0.004, 0.005, 0.006, 0.008, 0.04]  # ours

universal:
  epsilons: [0.1, 0.4, 0.5, 0.6]  # ours for Section 5.8; then Table 10's, halved
  fit: [0, 3]                 # Section 5.8
  held_out: [4, 7]            # Section 5.8
  steps: 50                   # ours

discrete:
  epsilon: 0.1                # ours: Section 5.2 gives none
  queries: 32                 # ours: SPSA's pairs of evaluations a step

coupling:
  epsilon: 0.1                # ours: Section 5.2 gives none

examples:
  task: 0                     # Figures 3 and 4
  target: 3                   # Figure 3
  start: 0                    # ours
  epsilon: 0.1                # Figures 3 and 4, halved

semantic:
  model: google/siglip-base-patch16-224  # ours: the paper uses CLIP. A hub name or a folder.
  controls: 2                 # ours: starts a task that are also shown real and attacked
  epsilon: 0.1                # ours

# Extensions: the questions that the paper leaves open. Every value is ours.

pathways:
  studies:                    # each is compared with `clean` and `random` from its starts
    - {tasks: [4], episodes: 20, epsilons: [0.01]}  # every pathway, unless `conditions` names some
    - {tasks: [4], episodes: 20, epsilons: [0.01], training_seed: 1,
       conditions: [adversarial, imagination_only, vision_only]}

alarms:
  detectors: [per_look, paper, two_sided, surprise, combined]
  calibration_starts: [10, 11, 12, 13, 14, 15, 16, 17, 18, 19]  # of `competence`; the rest confirm

evasion:                      # the planner, against attackers who know the detectors
  tasks: [4, 7]
  episodes: 4                 # of each attacker
  harmless_episodes: 10       # clean, brighter and through JPEG
  epsilon: 0.01               # Table 8's smallest
  knows:                      # the detectors of each pair of evaders, `constrained` and `reversing`
    all: [paper, two_sided, surprise, combined]
  penalties: [8]              # an adaptive attacker for each λ
  retreats: 3                 # an evader may play a half, a quarter or none of δ

evasion_probes:               # at `evasion.epsilon` for the planner, else at `adaptive.epsilon`
  starts: 3                   # probes a task
  knows: {per_look: [per_look], all: [paper, two_sided, surprise, combined]}
  penalties: [0.5, 2, 8]      # Table 7's λ; its 0 is the plain attack
  restarts: 2

soundness:
  planner_epsilon: 0.01       # Table 8's smallest
  reactive_epsilon: 0.1       # Table 4's largest, halved
  restarts: 3
  draws: 4                    # of the sampler's noise, for the averaged attack

tour:
  probe: 2                    # ours
  epsilon: 0.01               # Table 8
