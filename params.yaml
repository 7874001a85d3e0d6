# Each value names its source in the paper, or is ours. docs/choices.md gives the reasons.
seed: 0                   # ours
confidence: 0.95          # Section 5

victims:
  planner: latent         # stands in for LaDi-WM

attack:
  steps: 10               # ours: the paper leaves T open
  step_fraction: 0.25     # ours: α over ε
  rule: constant          # Algorithm 1; `annealed` is a faster rule of ours
  start: uniform          # ours; Algorithm 1 starts at `zero`
  keep: best              # ours: which iterate is returned

mpc:
  task: 4                 # Table 8
  episodes: 20            # Table 8
  epsilons: [0.01]        # Table 8, which also has 0.03 and 0.06
  candidates: 4           # Section 5.9
  max_steps: 520          # ours
  platform: any           # use a platform that has every episode; `local` measures here

tour:
  probe: 2                # ours
  epsilon: 0.01           # Table 8
