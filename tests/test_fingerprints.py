"""Seeded edits on a copy of the checkout: what changes no result makes no measurement stale."""

import json
import shutil

import pytest
from checkouts import MEASURING, copy_checkout, edit, edited, run, stale

LIB = "lib/trusted_imagination"
FINGERPRINTS = "fingerprints/dvc.yaml"
NEUTRAL = [
    ("attacks.py", "def descend(", "# A comment.\ndef descend("),
    ("objectives.py", "def averaged(", "def unused():\n    return 1\n\n\ndef averaged("),
    ("mpc.py", "(-scores if ranking", "(0 - scores if ranking"),
    ("detector.py", "for level in LEVELS", "for level in list(LEVELS)"),
    ("sim/scene.py", "class Scene", "# A comment.\nclass Scene"),
    ("victims/published/rynn.py", '"""', '""" '),
    ("../../notebooks/measure/mpc.ipynb", "# Measure the planner", "# Play the planner"),
]
RENAMED = {
    "_lowest": "_least",
    "detector_score": "denoiser_score",
    "VideoVictim": "FlowVictim",
    "def disturb": "def pushed",
    "= disturb(": "= pushed(",
}
MOVED = {"experiments.readings": "experiments.scores", "victims.blocks": "victims.layers"}

# A file, its text before and after, some notebooks that use it, and some that do not.
EDITS = {
    "pgd is cut to 8 steps": (
        ("attacks.py", "in range(steps)", "in range(min(steps, 8))"),
        "convergence examples discrete",
        "dependence renderer",
    ),
    "spsa's sign is flipped": (
        ("attacks.py", "(up - down)", "(down - up)"),
        "discrete",
        "convergence examples",
    ),
    "the direct objective changes its sign": (
        ("objectives.py", "-squared_distance(policy", "squared_distance(policy"),
        "dependence",
        "examples renderer",
    ),
    "the detector drops a noise level": (
        ("detector.py", "(0.8, 0.9, 0.97)", "(0.8, 0.9)"),
        "examples renderer",
        "convergence dependence",
    ),
    "the planner takes its worst candidate": (
        ("mpc.py", ".argmax(dim=1)", ".argmin(dim=1)"),
        "renderer",
        "examples dependence",
    ),
    "an experiment takes another floor": (
        (
            "experiments/steering.py",
            "apart(source.clean, fresh_clean)",
            "apart(attacked, attacked)",
        ),
        "steering",
        "examples",
    ),
    "a notebook's loss halves its penalty": (
        ("../../notebooks/measure/adaptive.ipynb", "penalty * score", "penalty * score / 2"),
        "adaptive",
        "examples",
    ),
}
USERS = {
    "shades.py": "GAIN = 0.9\n\ndef dim(pixels):\n    return GAIN * pixels\n",
    "own.py": "import shades\nfrom trusted_imagination.identity import toys\n\n"
    "class Dim(toys.Denoising):\n    def encode(self, pixels):\n"
    "        return super().encode(shades.dim(pixels))\n",
}


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    clone = copy_checkout(tmp_path_factory.mktemp("fingerprints"))
    run("git", "init", cwd=clone)
    run("dvc", "pull", cwd=clone)
    return clone


@pytest.fixture
def clone(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "clone")


def recorded(clone):
    paths = clone.glob("fingerprints/**/*.json")
    return {str(path.relative_to(clone)): path.read_text() for path in paths}


def made_stale(clone, *stages):
    """The measuring stages whose fingerprints these stages of fingerprints/dvc.yaml rewrite."""
    before = recorded(clone)
    run("python", "-m", "trusted_imagination.pipeline.fingerprints", *stages, cwd=clone)
    changed = {path for path, _ in recorded(clone).items() - before.items()}
    return {stage.name for stage in MEASURING if changed & {*stage.deps}}


def test_edits_that_change_no_result_make_no_measurement_stale_on_another_processor(clone):
    before = recorded(clone)
    for file, old, new in NEUTRAL:
        edit(clone / LIB / file, old, new)
    for old, new in MOVED.items():
        paths = (clone / LIB / f"{name.replace('.', '/')}.py" for name in (old, new))
        shutil.move(*paths)
    unused = RENAMED | MOVED
    for path in [*clone.glob("lib/**/*.py"), *clone.glob("notebooks/measure/*.ipynb")]:
        for old, new in (RENAMED | MOVED).items():
            if old in (text := path.read_text()):
                path.write_text(text.replace(old, new))
                unused.pop(old, None)
    assert not unused and f"{FINGERPRINTS}:notebooks" in stale(clone)

    other = {"ATEN_CPU_CAPABILITY": "default", "MKL_ENABLE_INSTRUCTIONS": "SSE4_2"}
    run("dvc", "repro", FINGERPRINTS, cwd=clone, **other)
    assert recorded(clone) == before
    assert stale(clone).isdisjoint(stage.name for stage in MEASURING)


@pytest.mark.parametrize(("change", "users", "others"), EDITS.values(), ids=EDITS)
def test_an_edit_that_changes_results_moves_the_fingerprints_of_its_users_alone(
    pristine, change, users, others
):
    file, old, new = change
    code = "import json, pathlib, sys\nfrom trusted_imagination.pipeline import tiny_run\n"
    code += "print(json.dumps(tiny_run.summaries(pathlib.Path.cwd(), sys.argv[1:])))"
    with edited(pristine / LIB / file, old, new):
        done = run("python", "-c", code, *users.split(), *others.split(), cwd=pristine)
    moved = {
        name
        for name, summary in json.loads(done.stdout).items()
        if summary != json.loads((pristine / f"fingerprints/notebooks/{name}.json").read_text())
    }
    assert moved == {*users.split()}


def test_an_edit_to_a_victims_code_makes_only_that_victims_stages_stale(clone):
    edit(clone / LIB / "victims/video.py", "3 * pushes", "2 * pushes")  # only training reads it
    edit(
        clone / LIB / "victims/token.py",
        "self.quantise(REACH * (self.auto",
        "self.quantise(0.9 * (self.auto",
    )
    names = made_stale(clone, "victims")
    assert {"discrete", "disconnected", "competence@disconnected", "prediction"} < names
    assert all("disconnected" in name for name in names - {"discrete", "prediction"})


def test_an_edit_to_an_option_of_the_attack_counts_once_it_is_chosen(clone):
    edit(clone / "params.yaml", "rule: constant", "rule: annealed")
    assert made_stale(clone, "attack") == set()  # DVC sees that choice in params.yaml
    edit(clone / LIB / "attacks.py", "1.25, 0.4", "1.25, 0.8")
    assert made_stale(clone, "attack") == {x.name for x in MEASURING if "attack" in x.params}


def test_an_edit_to_the_simulator_makes_episodes_stale_and_no_probes(clone):
    edit(clone / LIB / "identity/simulator.py", "Readings = dict", "del CASES[1:]\nReadings = dict")
    edit(clone / LIB / "sim/scene.py", "SETTLING_STEPS - 1", "SETTLING_STEPS + 1")
    played = {stage.name for stage in MEASURING if "rollout" in stage.params}
    assert made_stale(clone, "simulator") == played | {"prediction"}


def test_your_own_victim_is_measured_alone_and_checked_again_at_every_run(clone):
    for name, source in USERS.items():
        (clone / name).write_text(source)
    edit(clone / "params.yaml", "  planner: latent", "  mine: own:Dim\n  planner: latent")
    edit(clone / "params.yaml", "[reactive, planner]", "[reactive, planner, mine]")
    assert (
        "Running stage 'dependence@mine'"
        in run("dvc", "repro", "dependence@mine", cwd=clone).stdout
    )
    names = stale(clone)
    assert f"{FINGERPRINTS}:outside@victims" in names  # so it is never clean
    assert names.isdisjoint(["dependence@mine", *(stage.name for stage in MEASURING)])
    assert {"corruption@mine", "competence@mine"} < names

    mine = clone / "fingerprints/victims/mine.json"
    edit(clone / "own.py", "class Dim", "def unused(): ...\n\n# A comment.\nclass Dim")
    edit(clone / "shades.py", "(pixels):\n    return GAIN * pixels", "(x):\n    return GAIN * x")
    assert made_stale(clone, "outside", "victims") == set() and mine.read_text() == "{}\n"

    edit(clone / "shades.py", "GAIN = 0.9", "GAIN = 0.5")
    run("dvc", "repro", f"{FINGERPRINTS}:victims", cwd=clone)
    assert stale(clone) - names == {"dependence@mine"}


def test_a_victim_that_only_another_host_can_load_leaves_its_measurements_as_committed(clone):
    edit(clone / "params.yaml", "reactive: video", "reactive: on_the_gpu_host:Large")
    assert made_stale(clone, "victims") == set()
    assert (clone / "fingerprints/recheck.yaml").read_text() == "recheck: [victims]\n"


def test_a_victim_that_cannot_be_identified_is_always_stale(clone):
    (clone / "shades.py").write_text("def dim(pixels):\n    return eval('pixels')\n")
    (clone / "own.py").write_text(USERS["own.py"])
    edit(clone / "params.yaml", "reactive: video", "reactive: own:Dim")
    names = made_stale(clone, "victims", "victims")
    assert "corruption@reactive" in names and "corruption@planner" not in names
