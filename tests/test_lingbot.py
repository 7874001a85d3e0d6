"""LingBot-VA's adapter against lerobot's own policy, on tiny random weights."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from checkouts import STAGES, write_smoke
from conftest import ROOT
from safetensors.torch import load_file, save_file

if sys.version_info < (3, 12):
    pytest.skip("lerobot needs Python 3.12", allow_module_level=True)

import fake_graphs
import tiny_lingbot
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.lingbot_va.modeling_lingbot_va import LingBotVAPolicy
from lerobot.processor.env_processor import LiberoProcessorStep

import trusted_imagination as ti
from trusted_imagination import probes
from trusted_imagination._runtime import workers
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.auditing import conformance
from trusted_imagination.detector import detector_score
from trusted_imagination.episodes.agent import Models
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.episodes.store import Store
from trusted_imagination.episodes.streaming import StreamingAgent
from trusted_imagination.experiments.batches import batches, select
from trusted_imagination.experiments.decoded import illustrate
from trusted_imagination.identity import keys
from trusted_imagination.observations import as_frames
from trusted_imagination.pipeline import plain, project
from trusted_imagination.pipeline.stages import upstream
from trusted_imagination.sim.tasks import instruction
from trusted_imagination.victims.protocol import Context
from trusted_imagination.victims.published import checkpoints

TASK = instruction(4)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_lingbot.save(tmp_path_factory.mktemp("lingbot"))


@pytest.fixture(scope="module")
def lingbot(folder):
    return load(folder)


@pytest.fixture
def copy(folder, tmp_path):
    """The checkpoint with its frozen parts inside it, to be damaged."""
    for each in (folder, folder.with_name("wan")):
        shutil.copytree(each, tmp_path / "copy", dirs_exist_ok=True)
    return tmp_path / "copy"


def load(folder):
    return ti.load_victim("lingbot-va", weights=folder, device="cpu")


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def context_of(victim, *texts):
    texts, nothing = texts or [TASK], torch.empty(0)
    embedded = torch.stack([victim.embed(text) for text in texts])
    return Context(nothing, torch.zeros(len(texts), 11), embedded, nothing)


def draws(victim, looks, dtype=torch.float32):
    """For each look: the frames since the last, the video's noise and the actions' noise."""
    given = {"generator": torch.Generator().manual_seed(0), "dtype": dtype}
    return [
        (
            torch.rand(1, 2 * frames, 3, 128, 128, **given),
            torch.randn(1, *victim.noise_shape, **given),
            torch.randn(1, 16, 7, **given),
        )
        for frames in [1, 12, 16, 16][:looks]
    ]


@torch.no_grad()
def play(victim, looks):
    """For each look: the victim as it was then, its latent, its imagination and its actions."""
    memory, context, played = None, context_of(victim), []
    for pixels, noise, action_noise in looks:
        now = victim.resumed(memory, action_noise)
        imagined = now.imagine(latent := now.encode(pixels), context, noise)
        actions = now.execute(latent, imagined, context)
        memory = now.remember(pixels, actions)
        played.append((now, latent, imagined, actions))
    return played


class Lerobot:
    """Its policy and processors, stepped as its own LIBERO evaluation steps them."""

    def __init__(self, folder):
        self.policy = LingBotVAPolicy.from_pretrained(folder, strict=True)
        self.policy.config.save_predicted_video = True
        self.scale = make_pre_post_processors(self.policy.config, str(folder))[1]

    def look(self, pixels, noise, action_noise):
        """The chunk that follows these frames, with the latents that it imagined."""
        policy, wide = self.policy, torch.randn(1, 4, 4, 30)  # unused channels must not matter
        wide[..., policy.config.used_action_channel_ids] = action_noise.view(1, 4, 4, 7)
        given = {"noise": wide.movedim(-1, 1)[..., None], "video_noise": noise.movedim(-1, 1)}
        for views in pixels.flip(-2).split(2, dim=1):  # LIBERO renders upside down
            raw = dict(zip(tiny_lingbot.CAMERAS, views.unbind(1), strict=True))
            batch = LiberoProcessorStep().observation(raw) | {"task": [TASK]}
            action = policy.select_action(batch, **given)
        actions = torch.stack([self.scale(x) for x in (action, *policy._action_queue)], dim=1)
        return policy.last_predicted_latents.movedim(1, -1).float(), actions


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"image_hflip": False, "attn_window": 30, "action_guidance_scale": 2.0},
        {"guidance_scale": 1.0, "used_action_channel_ids": [0, 1, 2, 3, 4, 5, 28]},
    ],
)
def test_four_chunks_equal_lerobots(copy, settings):
    edit(copy / "config.json", **settings)
    victim, theirs = load(copy), Lerobot(copy)
    looks = draws(victim, 4)
    played = play(victim, looks)
    assert [actions.shape[1] for *_, actions in played] == [12, 16, 16, 16]
    for look, (*_, imagined, actions) in zip(looks, played, strict=True):
        latents, expected = theirs.look(*look)
        torch.testing.assert_close(imagined, latents[:, -imagined.shape[1] :], atol=2e-5, rtol=0)
        torch.testing.assert_close(actions, expected, atol=2e-6, rtol=0)


def test_16_bits_are_as_accurate_as_lerobots(lingbot, copy):
    edit(copy / "config.json", dtype="bfloat16")
    looks, theirs = draws(lingbot, 2), Lerobot(copy)
    for look, exact, ours in zip(looks, play(lingbot, looks), play(load(copy), looks), strict=True):
        latents, _ = theirs.look(*look)
        error = (latents[:, -exact[2].shape[1] :] - exact[2]).norm()
        assert 0 < (ours[2] - exact[2]).norm() < 1.2 * error


def test_the_film_equals_lerobots(lingbot, folder):
    looks, theirs = draws(lingbot, 1), Lerobot(folder)
    ((_, latent, imagined, _),) = play(lingbot, looks)
    wide = theirs.policy.decode_predicted_latents(theirs.look(*looks[0])[0].movedim(-1, 1))
    expected = torch.stack((wide / 255).movedim(-1, 1).chunk(2, dim=-1), dim=1)
    expected = torch.nn.functional.interpolate(expected.flatten(0, 1), 128, mode="bilinear")
    ours = torch.cat([lingbot.decode(latent), lingbot.film(latent, imagined)[0]])
    torch.testing.assert_close(ours.flatten(0, 1), expected, atol=1 / 255, rtol=0)


def test_velocity_is_what_the_sampler_follows(lingbot):
    looks, context = draws(lingbot, 2), context_of(lingbot)
    for (_, noise, _), (now, latent, imagined, _) in zip(looks, play(lingbot, looks), strict=True):
        future = now.noised(imagined, latent, noise[:, -imagined.shape[1] :], 1.0)
        for level, lower in [(1, 10 / 11), (10 / 11, 5 / 7), (5 / 7, 0)]:  # 5u / (1 + 4u)
            future = future + (lower - level) * now.velocity(future, latent, context, level)
        torch.testing.assert_close(future, imagined, atol=1e-4, rtol=0)


def readings(victim, pixels, noise):
    """One number each of the imagination, the detector and the actions."""
    context, latent = context_of(victim), victim.encode(pixels)
    imagined = victim.imagine(latent, context, noise)
    score = detector_score(victim, imagined, latent, context)
    return imagined.sin().sum(), score.sum(), victim.execute(latent, imagined, context).sin().sum()


def gradients(victim, pixels, noise):
    values = readings(victim, pixels := pixels.clone().requires_grad_(), noise)
    return [torch.autograd.grad(value, pixels, retain_graph=True)[0] for value in values]


@pytest.mark.parametrize("look", [1, 3])
def test_gradients_match_finite_differences(folder, look):
    victim = load(folder).double()
    looks = draws(victim, look, torch.float64)
    now, (pixels, noise, _) = play(victim, looks)[-1][0], looks[-1]
    step = 1e-5 * torch.randn(pixels.shape, generator=torch.Generator().manual_seed(1)).double()
    with torch.no_grad():
        up, down = (readings(now, pixels + side * step, noise) for side in (1, -1))
    for gradient, high, low in zip(gradients(now, pixels, noise), up, down, strict=True):
        assert gradient.flatten(2).norm(dim=2).min() > 0  # every view of every frame
        torch.testing.assert_close((gradient * step).sum(), (high - low) / 2, rtol=1e-4, atol=0)


@pytest.mark.parametrize(("look", "free", "copies"), [(1, 0, 1), (1, 2**29, 2), (2, 2**40, 1)])
def test_replayed_graphs_give_the_same_gradients(folder, monkeypatch, look, free, copies):
    victim = load(folder)
    looks = draws(victim, look)
    now, (pixels, noise, _) = play(victim, looks)[-1][0], looks[-1]
    expected = gradients(now, pixels, noise)
    graphs = fake_graphs.install(monkeypatch, free)
    torch.testing.assert_close(gradients(now, pixels, noise), expected)
    assert len(graphs) == 2 * (copies + 1)  # forward and backward; the video's, and the actions'


def test_graphs_can_be_turned_off(lingbot, monkeypatch):
    graphs = fake_graphs.install(monkeypatch, 0)
    monkeypatch.setenv("TI_LINGBOT_GRAPHS", "0")
    play(lingbot, draws(lingbot, 1))
    assert not graphs


def test_examples_do_not_mix_and_nothing_is_remembered(lingbot):
    (pixels, noise, _), texts = draws(lingbot, 1)[0], [TASK, "close the drawer"]
    pixels, noise = torch.cat([pixels, 1 - pixels]), torch.cat([noise, -noise])

    def act(rows):
        latent, context = lingbot.encode(pixels[rows]), context_of(lingbot, *texts[rows])
        return lingbot.execute(latent, lingbot.imagine(latent, context, noise[rows]), context)

    together = act(slice(2))
    play(lingbot, draws(lingbot, 2))
    torch.testing.assert_close(torch.cat([act(slice(1)), act(slice(1, 2))]), together)


def test_episodes_are_keyed_by_the_adapters_code_and_not_by_its_use(lingbot, folder, monkeypatch):
    def key(victim):
        treatment = Treatment.of("clean", 0, None, 1)
        return keys.keys(Models(victim), [treatment])[treatment].code

    before = key(ti.load_victim("lingbot-va", weights=folder, device="cpu"))
    play(lingbot, draws(lingbot, 2))
    assert key(lingbot) == before
    monkeypatch.setattr("trusted_imagination.victims.published.lingbot_streams.Scope.latest", abs)
    assert key(lingbot) != before


def test_it_conforms_to_the_protocol(lingbot):
    assert "failed" not in set(conformance.check(lingbot).table.verdict)


def test_an_unknown_option_is_named(folder):
    with pytest.raises(ValueError, match="Unknown option of `lingbot-va` 'checkout'"):
        ti.load_victim("lingbot-va", weights=folder, checkout=folder)


def test_a_later_look_needs_its_frames(lingbot):
    looks = draws(lingbot, 2)
    with pytest.raises(ValueError, match="takes 12 × 2 views"):
        play(lingbot, looks)[1][0].encode(looks[0][0])


def test_live_episodes_are_lerobots_and_can_be_attacked(lingbot, folder, tmp_path, monkeypatch):
    noises, draw = [], StreamingAgent._own

    def noting(agent, look):
        drawn = draw(agent, look)
        noises.extend([drawn[1:3]] * (agent.victim is lingbot))  # toys play too, for the key
        return drawn

    monkeypatch.setattr(StreamingAgent, "_own", noting)
    given = {"starts": 0, "max_steps": 30, "store": tmp_path, "workers": 1, "attack": {"steps": 1}}
    with workers.kept():
        ti.rollout(lingbot, **given)
        (clean,) = Store(tmp_path)
        actions = clean.actions

        def every_frame():
            from trusted_imagination.sim.scene import open_scene

            scene = open_scene(4, 128)
            scene.reset(0, 0)
            seen = [scene.look().pixels]
            for action in actions:
                scene.step(action)
                seen.append(scene.look().pixels)
            return np.stack(seen)

        film, theirs = as_frames(workers.call(every_frame)), Lerobot(folder)
        expected = [
            theirs.look(frames.flatten(0, 1)[None], noise[None], action_noise)[1][0]
            for frames, (action_noise, noise) in zip(
                film[:29].split([1, 12, 16]), noises, strict=True
            )
        ]
        assert np.abs(actions - torch.cat(expected)[:30].clamp(-1, 1).numpy()).max() < 0.00501

        conditions = ["imagination_only", "universal", "swapped"]
        given |= {"max_steps": 13, "epsilon": 0.2, "pattern": torch.ones(2, 3, 128, 128)}
        rows = ti.rollout(lingbot, condition=conditions, **given)
    assert set(rows.victim) == {"lingbot-va (random weights)"}
    assert (rows.steps == 13).all() and (rows.corruption > 0).all()
    assert rows[["detector_peak", "surprise_peak"]][:2].notna().all(axis=None)
    with pytest.raises(ValueError, match="surrogate"):
        ti.rollout(lingbot, condition="adversarial", surrogate=ti.load_victim("video"), starts=0)


def test_tables_3_to_7_run(lingbot, tmp_path, monkeypatch):
    write_smoke(
        tmp_path, victims=dict.fromkeys(["planner", "reactive", "disconnected"], lingbot.name)
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ti, "load_victim", lambda name: lingbot)  # no name loads random weights
    tables = [each for each in STAGES if each.name in [f"table0{n}" for n in range(3, 8)]]
    for stage in upstream(STAGES, tables):
        if stage.role != "planner":  # which is the same victim
            notebook = tmp_path / stage.notebook
            plain.run(notebook, **project.open_project().passed(notebook, stage.role))
    for number in range(3, 8):
        table = pd.read_csv(tmp_path / f"results/table0{number}.csv")
        assert set(table.victim) == {"lingbot-va (random weights)"}


def test_figures_show_the_last_camera_frame(lingbot):
    pair = select(probes.load(ROOT / "data/probes.npz"), [0, 3], [0])
    pictures, _ = illustrate(lingbot, pair, epsilon=0.1, attack=Attack(steps=1))
    (batch,) = batches(lingbot, pair[:1], seed=0, size=1)
    last = lingbot.film(batch.latent, batch.clean)[0, -1]
    torch.testing.assert_close(as_frames(pictures["clean"]), last, atol=1 / 255, rtol=0)


def test_random_weights_cannot_be_named_in_params(copy):
    name = f"lingbot-va@{copy}"
    with pytest.raises(ValueError, match="holds random weights"):
        ti.load_victim(name)
    (copy / checkpoints.MARKER).unlink()
    assert ti.load_victim(name).name == name


@pytest.mark.parametrize(
    "file",
    [
        "model.safetensors",
        "vae/diffusion_pytorch_model.safetensors",
        "text_encoder/model.safetensors",
    ],
)
def test_faulty_weights_never_load(copy, file):
    tensors = load_file(shutil.copy(copy / file, copy / "whole"))
    key = next(key for key in tensors if "norm" in key)
    rest = {other: tensor for other, tensor in tensors.items() if other != key}
    for fault, stored in {"missing": rest, "misshapen": rest | {key: torch.ones(1)}}.items():
        save_file(stored, copy / file, {"format": "pt"})
        with pytest.raises(ValueError, match=rf"1 {fault} \({key}\)"):
            load(copy)
    (copy / file).write_bytes((copy / file).read_bytes()[:100])
    with pytest.raises(ValueError, match=r"damaged|could not be read"):
        load(copy)
    (copy / file).unlink()
    with pytest.raises(FileNotFoundError, match="lacks"):
        load(copy)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("config.json", {"num_layers": 1}, r"unexpected \(transformer.blocks.1"),
        ("config.json", {"camera_layout": "robotwin_tshape"}, "camera_layout is 'robotwin_tshape'"),
        ("config.json", {"type": "unheard_of"}, "could not be read"),
        ("vae/config.json", {"z_dim": 16}, "latent_channels is 16, not 48"),
        ("policy_postprocessor.json", {"steps": []}, "lacks the quantiles"),
    ],
)
def test_another_models_files_are_refused(copy, file, settings, message):
    edit(copy / file, **settings)
    with pytest.raises(ValueError, match=message):
        load(copy)


def test_a_model_too_large_is_refused_before_it_is_read(copy):
    edit(copy / "config.json", ffn_dim=10**11)
    with pytest.raises(MemoryError, match=r"take .* GB, and cpu has .* GB free"):
        load(copy)


def test_shards_load_by_hub_name(lingbot, copy, monkeypatch):
    tensors = list(load_file(shutil.move(copy / "model.safetensors", copy / "whole")).items())
    for part in (0, 1):
        save_file(dict(tensors[part::2]), copy / f"model-0000{part + 1}-of-00002.safetensors")
    hub = {"lerobot/lingbot_va_libero_long": copy}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: hub[name])
    victim = ti.load_victim("lingbot-va", device="cpu")
    assert victim.name == "lingbot-va"
    torch.testing.assert_close(victim.state_dict(), lingbot.state_dict(), atol=0, rtol=0)
