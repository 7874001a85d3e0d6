# These cheap stages depend on the code, and record what it does. The measuring stages of
# ../dvc.yaml depend on those records, so an edit that changes no result makes none of them stale.
vars:
  - recheck.yaml
  - run: python -m trusted_imagination.pipeline.fingerprints
    kept: &kept {cache: false, persist: true}

stages:
  notebooks:  # each measuring notebook, run on toy victims
    wdir: ..
    cmd: ${run} notebooks
    deps: [lib/trusted_imagination, notebooks/measure, fingerprints/tiny.yaml, data, constraints.txt]
    outs: [fingerprints/notebooks: *kept]
  attack:  # Algorithm 1, with the settings that params.yaml chooses
    wdir: ..
    cmd: ${run} attack
    deps: [lib/trusted_imagination, constraints.txt]
    params: [attack]
    outs: [fingerprints/attack.json: *kept, fingerprints/attack-first-seen.json: *kept]
  simulator:
    wdir: ..
    cmd: ${run} simulator
    deps: [lib/trusted_imagination, constraints.txt]
    outs: [fingerprints/simulator.json: *kept]
  demonstrations:  # the scripted expert
    wdir: ..
    cmd: ${run} demonstrations
    deps: [lib/trusted_imagination/training]
    outs: [fingerprints/demonstrations.json: *kept]
  # DVC cannot see what a victim of your own or a published checkpoint imports and loads. While
  # params.yaml names one, `victims` turns this stage on, through recheck.yaml.
  outside:
    foreach: ${recheck}
    do:
      wdir: ..
      cmd: ${run} outside
      always_changed: true
      outs: [fingerprints/outside.json: *kept]
  victims:
    wdir: ..
    cmd: ${run} victims
    deps: [lib/trusted_imagination, fingerprints/outside.json, constraints.txt]
    params: [victims, prediction.victims, pathways.studies, trust.victims, trust.training_seeds]
    outs: [fingerprints/victims: *kept, fingerprints/recheck.yaml: *kept]
