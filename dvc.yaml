# Executed notebooks and PNGs are written beside the outputs and kept in Git. They are not listed
# here, because their bytes may differ between machines and dvc.lock must not.
stages:
  mpc:
    cmd: python -m trusted_imagination.pipeline.execute notebooks/measure/mpc.ipynb
    deps:
      - notebooks/measure/mpc.ipynb
      - lib/trusted_imagination/attacks.py
      - lib/trusted_imagination/conditions.py
      - lib/trusted_imagination/detector.py
      - lib/trusted_imagination/episodes
      - lib/trusted_imagination/metrics.py
      - lib/trusted_imagination/mpc.py
      - lib/trusted_imagination/objectives.py
      - lib/trusted_imagination/observations.py
      - lib/trusted_imagination/sim
      - lib/trusted_imagination/victims
    params: [seed, victims.planner, attack, mpc]
    outs:
      - artifacts/mpc.csv

  table08:
    cmd: python -m trusted_imagination.pipeline.execute notebooks/table08_mpc_success.ipynb
    deps:
      - notebooks/table08_mpc_success.ipynb
      - artifacts/mpc.csv
      - lib/trusted_imagination/report/paper.py
      - lib/trusted_imagination/report/tables.py
      - lib/trusted_imagination/stats.py
    params: [confidence]
    outs:
      - results/table08.csv:
          cache: false

  figure5:
    cmd: python -m trusted_imagination.pipeline.execute notebooks/figure5_success_against_budget.ipynb
    deps:
      - notebooks/figure5_success_against_budget.ipynb
      - artifacts/mpc.csv
      - lib/trusted_imagination/report/figures.py
      - lib/trusted_imagination/report/paper.py
      - lib/trusted_imagination/report/tables.py
      - lib/trusted_imagination/stats.py
    params: [confidence]
    outs:
      - results/figure5.csv:
          cache: false

  tour:
    cmd: python -m trusted_imagination.pipeline.execute notebooks/tour.ipynb
    deps:
      - notebooks/tour.ipynb
      - data
      - lib/trusted_imagination/attacks.py
      - lib/trusted_imagination/detector.py
      - lib/trusted_imagination/metrics.py
      - lib/trusted_imagination/objectives.py
      - lib/trusted_imagination/observations.py
      - lib/trusted_imagination/victims
    params: [seed, victims.planner, attack, tour.probe, tour.epsilon]
