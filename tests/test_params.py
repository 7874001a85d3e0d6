"""params.yaml as people type it."""

import operator
import re
import sys

import pandas as pd
import pytest
from conftest import ROOT

import trusted_imagination as ti
from trusted_imagination.pipeline import artifacts
from trusted_imagination.pipeline.project import open_project, read_params
from trusted_imagination.report import tables


@pytest.fixture
def typed(tmp_path):
    """params.yaml with the first value of this key, under this section, typed anew."""

    def write(section, key, value):
        line = rf"(?ms)(^{section}:.*?^  ){key}:.*?$"
        text, count = re.subn(line, rf"\g<1>{value}", (ROOT / "params.yaml").read_text(), count=1)
        assert count
        (tmp_path / "params.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return tmp_path / "params.yaml"

    return write


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("tour.epsilon", "1e-2", 0.01),
        ("tour.epsilon", "8/255", 8 / 255),
        ("tour.epsilon", "'0.5 / 255.0'", 0.5 / 255),
        ("attack.steps", "1e2", 100),
        ("corruption.epsilons", "8/255", [8 / 255]),
        ("corruption.epsilons", "[1E-2, .5, 4/255]", [0.01, 0.5, 4 / 255]),
        ("competence.tasks", "4", [4]),
        ("steering.pairs", "[0, 3]", [(0, 3)]),
        ("evasion.penalties", "", []),
        ("semantic.model", "runs/8", "runs/8"),
    ],
)
def test_a_value_reads_as_it_was_meant(name, text, value, typed):
    section, key = name.split(".")
    assert operator.attrgetter(name)(read_params(typed(section, key, f"{key}: {text}"))) == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epsilon: 0.1", "corruption: Unknown parameter 'epsilon'. Did you mean 'epsilons'"),
        ("epsilons: 0.1\n  epsilons: 0.2", 'duplicate key "epsilons"'),
        ("epsilons: 8/0", "corruption.epsilons.0: .* not '8/0'"),
        ("epsilons: 0,1", "corruption.epsilons.0: .* not '0,1'"),
        ("epsilons:\N{NO-BREAK SPACE}0.1", "no-break space"),
        ("epsilons: 8", "A budget of 8"),
        ("epsilons:", "at least 1 item"),
    ],
)
def test_a_fault_is_named(line, message, typed):
    with pytest.raises(ValueError, match=message) as caught:
        read_params(typed("corruption", "epsilons", line))
    assert "params.yaml" in str(caught.value) and "suppress" not in str(caught.value)


def test_a_fraction_finds_its_rows_in_an_artifact(tmp_path):
    artifacts.save_rows(pd.DataFrame({"epsilon": [8 / 255]}), tmp_path / "a.csv")
    assert tables.load_table(tmp_path / "a.csv").epsilon.item() == artifacts.as_saved(8 / 255)


def test_any_name_stays_text_in_latex(tmp_path):
    names = pd.DataFrame({"victim": ["my_module:make", r"lingbot-va@\input{a} $x$ 模"]})
    tables.publish(names, tmp_path / "a.csv", caption="Names")
    latex = (tmp_path / "a.tex").read_text("ascii")
    assert r"my\_module:make" in latex and r"\input" not in latex and "U+6A21" in latex


def test_a_victim_beside_the_file_is_found_from_a_notebooks_folder(typed, tmp_path, monkeypatch):
    typed("victims", "reactive", "reactive: beside:make")
    (tmp_path / "beside.py").write_text(
        "from latent_toys import Mirror\ndef make(training_seed=0): return Mirror(training_seed)"
    )
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.setattr(sys, "path", [*sys.path])
    victim = ti.load_victim(open_project().params.victims.reactive, training_seed=3)
    assert (victim.name, victim.jitter, victim.training) == ("beside:make", 3, False)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nowhere:make", "No module named 'nowhere'"),
        ("latent_toys:Miror", "has no attribute 'Miror'"),
        ("some/file.py:make", "Write `package.module:name`"),
        ("torch.nn:Identity", "gives a Identity. Subclass"),
    ],
)
def test_a_wrong_import_path_is_named(path, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ti.load_victim(path)
