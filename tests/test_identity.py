"""An episode is reused if, and only if, playing it again would give the same one."""

import copy
import dataclasses
import functools
import gzip
import importlib
import json
import subprocess
import sys
import zipfile

import numba
import numpy as np
import pytest
import torch
from conftest import ROOT
from lifetimes import python
from toys import Toy

import trusted_imagination as ti
from trusted_imagination.episodes.agent import Models
from trusted_imagination.episodes.records import Response, Treatment
from trusted_imagination.episodes.rollout import paired
from trusted_imagination.episodes.store import Store
from trusted_imagination.identity import keys, toys, values, victims

FORMAT_1 = ROOT / "tests/format1.zip"  # exported by version 0.1.0
TOY = "trusted_imagination.identity.toys:planner"
QUICK = {"starts": 0, "max_steps": 6, "epsilon": 0.1, "attack": {"steps": 2}}


def key(victim, condition="clean"):
    treatment = Treatment.of(condition, 0.01, None, 4)
    return keys.keys(Models(victim), [treatment])[treatment]


def scaled(frames, by):
    return frames * by


@dataclasses.dataclass
class Options:
    late: float = 1.0


class Hiding:
    def __init__(self, value):
        self.value = value

    def __getstate__(self):
        return {}


def closing(value):
    return lambda frames: frames * value


def hooked(value):
    layer = torch.nn.Identity()
    layer.register_forward_hook(lambda module, inputs, output: output * value)
    return layer


HOLDERS = {
    "partial": lambda x: functools.partial(scaled, by=x),
    "closure": closing,
    "default": lambda x: lambda frames, by=x: frames * by,
    "list of functions": lambda x: [scaled, closing(x)],
    "layer's setting": lambda x: torch.nn.LeakyReLU(x),
    "layer's kind": lambda x: torch.nn.Tanh() if x == 1 else torch.nn.Sigmoid(),
    "hook": hooked,
    "dataclass": Options,
    "method": lambda x: Options(x).__eq__,
    "hidden from pickle": Hiding,
    "array": lambda x: np.full(5000, x),
    "tensor": lambda x: torch.full((3,), x).bfloat16(),
    "set": lambda x: {"a", "b", x},
    "cached function": lambda x: functools.cache(closing(x)),
    "compiled function": lambda x: numba.njit(closing(x)),
    "decorated function": lambda x: torch.no_grad()(closing(x)),
    "generator": lambda x: torch.Generator().manual_seed(int(x)),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_value_counts_wherever_a_victim_holds_it(holder):
    """No output shows these values, so the fixed input cannot help."""

    def digest(value):
        victim = Toy()
        victim._held = holder(value)
        return victims.identify(victim)

    assert digest(1.0) == digest(1.0) != digest(2.0)


MODULE = '''
import os
import helper
from toys import Toy

GAIN = 2.0

def shrink(values, by):
    """Toward zero."""
    smaller = values / by
    return [each for each in smaller][0][None]

class Own(Toy):
    def execute(self, latent, imagined, context):
        import lazy
        gain = GAIN * helper.gain() * lazy.GAIN * float(os.environ.get("OWN_GAIN", 1))
        return gain * shrink(super().execute(latent, imagined, context), by=helper.stored())
'''
HELPER = """
import json
from pathlib import Path
def gain(): return 0.5
def stored(): return json.loads((Path(__file__).parent / "settings.json").read_text())["by"]
"""
FILES = {"own.py": MODULE, "helper.py": HELPER, "lazy.py": "GAIN = 1"}
FILES["settings.json"] = '{"by": 3, "late": 1}'


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """The key of a user's victim, from freshly imported files with these replacements."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("own", "helper", "moved", "lazy"):
            sys.modules.pop(name, None)

    def edited(*replacements):
        for name, text in FILES.items():
            for old, new in replacements:
                name, text = name.replace(old, new), text.replace(old, new)
            (tmp_path / name).write_text(text)
        forget()
        importlib.invalidate_caches()
        module = importlib.import_module("own")
        return key(getattr(module, dict(replacements).get("Own", "Own"))()).code

    yield edited
    forget()


def test_text_does_not_count_and_behaviour_does(edited, monkeypatch):
    before = edited()
    neutral = [
        ("GAIN = 2.0", "# Why.\n\nGAIN = 2.0  # twice"),
        ('"""Toward zero."""', ""),
        ("smaller", "less"),
        ("values", "numbers"),
        ("shrink", "reduce"),
        ("Own", "Mine"),
        ("helper", "moved"),
        ("def gain", "def unused(): return 7\ndef gain"),
    ]
    assert edited(*neutral) == before
    changes = [
        ("2.0", "2.0000001"),
        ("values / by", "values * by"),
        ("0.5", "0.25"),
        ("GAIN = 1", "GAIN = 3"),
        ('"late": 1', '"late": 2'),
        ("        import lazy\n", "        import lazy\n        if len(latent) > 9: return 0\n"),
    ]
    assert len({before, *map(edited, changes)}) == 1 + len(changes)
    monkeypatch.setenv("OWN_GAIN", "1.0000001")
    assert edited() != before


def test_swapping_the_names_of_keyword_arguments_counts():
    def digest(source):
        scope = {"__name__": "__main__"}
        exec(f"{source}\ndef g(): return f(a=1, b=2)", scope)
        return values.digest(scope["g"])

    assert digest("def f(a, b): return a - b") != digest("def f(b, a): return b - a")


@pytest.mark.parametrize(
    "held", [lambda name: eval(name), lambda name: globals()[name], iter(x for x in ())]
)
def test_what_cannot_be_read_is_played_again(held):
    victim = toys.planner()
    victim.held = held
    assert [ti.rollout(victim, **QUICK).attrs["played"] for _ in range(2)] == [1, 1]


def test_state_that_keeps_changing_is_played_again_and_a_cache_is_not():
    calls, cache = [], {}
    monitors = {
        "counting": lambda victim, step, seen: calls.append(1) or 0.0,
        "caching": lambda victim, step, seen: cache.setdefault("zero", 0.0),
    }
    for name, again in [("counting", 1), ("caching", 0)]:
        play = functools.partial(
            ti.rollout, toys.planner(), monitors={name: monitors[name]}, **QUICK
        )
        assert [play().attrs["played"] for _ in range(2)] == [1, again]


def test_what_no_value_shows_is_caught_by_the_response(monkeypatch):
    """A hook on every module lives in torch, and in no value of the victim's."""
    victim = ti.defend(toys.planner(), torch.nn.Identity())
    first = ti.rollout(victim, **QUICK)
    with torch.nn.modules.module.register_module_forward_hook(lambda *call: call[-1] / 2):
        second = ti.rollout(victim, **QUICK)
    assert second.code[0] == first.code[0] and second.detector[0] != first.detector[0]
    assert ti.rollout(victim, **QUICK).episode[0] == first.episode[0]


@pytest.mark.parametrize("noise", [torch.rand_like, lambda x: np.random.default_rng().random()])
def test_unseeded_noise_is_refused_before_anything_is_stored(noise, tmp_path):
    class Noisy(Toy):
        def encode(self, pixels):
            return super().encode(pixels + 0.01 * noise(pixels))

    wild = ti.Condition("wild", lambda victim, step: step.pixels * (1 - 0.1 * noise(step.pixels)))
    state = torch.get_rng_state()
    for victim, condition, who in [(Noisy(), "clean", "toy"), (toys.planner(), wild, "wild")]:
        with pytest.raises(ValueError, match=f"`{who}` gives other results for the same input"):
            ti.rollout(victim, condition=condition, store=tmp_path, **QUICK)
    assert not Store(tmp_path).paths() and torch.equal(state, torch.get_rng_state())


PROGRAM = """
import functools, sys, trusted_imagination as ti
from trusted_imagination.identity import toys
{unrelated}
def dim(frames, by): return frames * by
filters = [functools.partial(dim, by=0.9), lambda x: x.clamp(0.1, 1)]
victim = ti.defend(toys.planner(), lambda x: filters[1](filters[0](x)))
up = ti.Condition("up", lambda victim, step: (step.pixels + step.epsilon).clamp(0, 1))
request = dict(starts=0, max_steps=6, monitors={{"rms": lambda v, s, seen: seen.latent.norm()}})
played = ti.rollout(victim, condition=up, **request).attrs["played"]
print(played)
"""
RELEASED = """
import trusted_imagination as ti
from trusted_imagination.identity import keys, victims
table = victims.RELEASED
for name in ("token", "video", "latent"):
    victim = ti.load_victim(name, device="cpu")
    then = keys.Response.checked(table["responses"][victims.weights_digest(victim)])
    print(then.agrees(victims.response(victim)))
for entry, digest in table["behaviour"].items():
    if entry.startswith("latent"):
        print(keys.released_behaviour(victim, *entry.split()[1:]) == digest)
"""


def printed(source, **variables):
    with python("-c", source, env=variables, stdout=subprocess.PIPE) as process:
        return process.communicate()[0].split()


def test_a_new_process_resumes_after_an_unrelated_edit_to_the_script():
    assert printed(PROGRAM.format(unrelated=""), PYTHONHASHSEED="1") == ["1"]
    assert printed(PROGRAM.format(unrelated="import json\nx = 3"), PYTHONHASHSEED="2") == ["0"]


def test_another_processor_finds_the_released_behaviour():
    """After a deliberate change of results, remove the entries that no longer hold."""
    assert printed(RELEASED, ATEN_CPU_CAPABILITY="default", MKL_CBWR="COMPATIBLE") == ["True"] * 26


def test_a_shipped_victim_is_itself_until_anything_of_it_changes(victim):
    assert key(victim).shipped and key(copy.deepcopy(victim)) == key(victim)
    changed = copy.deepcopy(victim)
    changed.world.trunk.blocks[0].norm1.eps *= 1.001
    assert not key(changed).shipped and key(changed).code != key(victim).code


def test_responses_agree_within_what_their_machines_can_explain():
    def response(value, attack=0.0, **where):
        return Response(
            values={"encode": (1, value, 0), "decision attack": (1, attack, 0)}, **where
        )

    here, there = ({"machine": name, "exact": True} for name in ("here", "there"))
    assert response(0).agrees(response(1e-5)) and not response(0).agrees(response(1e-3))
    assert not response(0, **here).agrees(response(1e-5, **here))
    assert not response(0, **here).agrees(response(0, attack=1, **here))
    assert response(0, **here).agrees(response(0.01, attack=1, **there))
    assert not response(0, **here).agrees(response(0.1, **there))


def test_more_starts_add_to_another_platforms_and_a_start_never_mixes_two(tmp_path, capsys):
    victim, request = toys.planner(), QUICK | {"platform": "any", "store": tmp_path}
    ti.rollout(victim, condition=["clean", "random"], **QUICK | {"starts": range(4)})
    for episode in Store():
        gpu = episode.platform.model_copy(update={"device": "a GPU"})
        if (episode.trial.start, episode.trial.treatment.condition) != (1, "random"):
            Store(tmp_path).add(episode.model_copy(update={"platform": gpu}))
    variants = [{"condition": "clean"}, {"condition": "random"}]
    for table in paired(victim, variants, **request | {"starts": range(5)}):
        assert table.device.tolist() == ["a GPU", "cpu", "a GPU", "a GPU", "cpu"]
    assert "4 played, 6 reused" in capsys.readouterr().err

    local = ti.rollout(victim, **request | {"platform": "local"})
    assert ti.rollout(victim, **request | {"starts": range(4)}).device[0] == "a GPU"
    (kept,) = paired(victim, [{}], prefer={*local.episode}, **request | {"starts": range(4)})
    assert kept.device.tolist() == ["cpu", "a GPU", "a GPU", "a GPU"]


def test_every_episode_of_format_1_opens_and_only_the_shipped_victims_are_reused(
    victim, tmp_path, monkeypatch
):
    with zipfile.ZipFile(FORMAT_1) as archive:
        archive.extractall(tmp_path)
    old = [json.loads(gzip.decompress(path.read_bytes())) for path in Store(tmp_path).paths()]
    rows = ti.read_episodes(tmp_path, actions=True)
    assert len(ti.read_episodes(FORMAT_1)) == len(rows) == len(old) == 4
    for stored, actions in zip(old, rows.actions, strict=True):
        assert np.array_equal(np.rint(100 * actions), stored["levels"])
    assert np.isinf(rows.detector_peak).sum() == 1  # which that release could not read itself

    monkeypatch.setattr("trusted_imagination.episodes.rollout._measure", lambda *_: 1 / 0)
    request = {"starts": 0, "max_steps": 6, "store": tmp_path, "platform": "any"}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("trusted_imagination.detector.LEVELS", (0.8,))
        ti.rollout(victim, **request)
    reused = ti.rollout(victim, condition=["clean", "adversarial"], **request)
    ours = rows[rows.victim == "latent"].sort_values("epsilon")
    assert reused.corruption.tolist() == ours.corruption.tolist()
    with pytest.raises(ZeroDivisionError):
        ti.rollout(Toy(), **request)
    assert {*rows.episode} < {*ti.read_episodes(tmp_path).episode}
