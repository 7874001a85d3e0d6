"""Run the measuring notebooks on toy victims, and summarise all that each writes.

The toys compute in 64 bits and artifacts keep four digits, so every machine gets the same summary.
"""

import contextlib
import io
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import imageio.v3 as iio
import numpy as np
import pandas as pd
import torch
from jaxtyping import Shaped

import trusted_imagination as ti
from trusted_imagination import attacks, probes
from trusted_imagination._runtime import files, workers
from trusted_imagination._runtime.settings import Attack
from trusted_imagination.experiments.soundness import SETTINGS
from trusted_imagination.identity import toys
from trusted_imagination.pipeline import plain
from trusted_imagination.pipeline.artifacts import load_arrays
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.pipeline.stages import read_stages, upstream
from trusted_imagination.report.film import Film
from trusted_imagination.training import demonstrations
from trusted_imagination.victims.protocol import Frames, PerExample

PROVENANCE = {"commit", "weights", "episode", "platform", "device", "renderer"}
TIMINGS = {"latency": {"imagination", "detector", "surprise"}}

Summary = dict[str, dict[str, str]]  # a digest for each column or array of each file


def summaries(root: Path, only: Collection[str] = ()) -> dict[str, Summary]:
    """By the name of each notebook, or of `only` some."""
    found: dict[str, Summary] = {}
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
        shutil.copy(root / "fingerprints" / "tiny.yaml", "params.yaml")
        for name in ("dvc.yaml", "data"):
            Path(name).symlink_to(root / name)
        project = open_project()
        stages = read_stages(project.root)
        asked = [
            stage
            for stage in stages
            if f"fingerprints/notebooks/{stage.notebook.stem}.json" in stage.deps
            if stage.notebook.stem in only or not only
        ]
        with _stand_ins(probes.load(project.probes)):
            for stage in upstream(stages, asked):
                name, notebook = stage.notebook.stem, root / stage.notebook
                # Sums and normal draws in 32 bits depend on the processor. Episodes keep none.
                torch.set_default_dtype(
                    torch.float32 if "rollout" in stage.params else torch.float64
                )
                try:
                    plain.run(notebook, **project.passed(notebook, stage.role))
                except Exception as error:
                    error.add_note(
                        f"`{stage.name}` failed at the values of fingerprints/tiny.yaml."
                    )
                    raise
                finally:
                    torch.set_default_dtype(torch.float32)
                summary = found.setdefault(name, {})
                for path in (x for out in map(Path, stage.outs) for x in _files(out)):
                    summary[_short(str(path))] = _summary(path, TIMINGS.get(name, set()))
    if "soundness" in found:  # in place of the rows that `_summary` leaves out
        found["soundness"]["zero_start"] = {
            "frames": attacked(Attack.checked(SETTINGS["zero_start"]))
        }
    return found


def attacked(settings: Attack) -> str:
    """A digest of every frame that Algorithm 1 tries, on a loss with many local minima."""
    generator, tried = attacks.seeded(0), set()
    pixels, draw, weights = torch.rand(3, 2, 2, 3, 16, 16, generator=generator, dtype=torch.float64)

    def loss(frames: Frames) -> PerExample:
        tried.add(_digest(frames.detach().numpy()))
        return (40 * weights * frames).sin().flatten(1).mean(dim=1).sin()

    found = attacks.pgd(loss, pixels, epsilon=0.1, draw=2 * draw - 1, **settings.model_dump())
    return files.digest([*sorted(tried), _digest(found.numpy())])


def _digest(values: Shaped[np.ndarray, "..."]) -> str:
    if values.dtype.kind == "f":  # what should be 0 is left with a machine's own rounding
        values = values.round(8) + 0.0
    content = values.tobytes() if values.dtype.kind in "bfiu" else _short(repr(values.tolist()))
    return files.digest([str(values.shape), content])


def _files(out: Path) -> list[Path]:
    return sorted(out.iterdir()) if out.is_dir() else [out]


def _short(text: str) -> str:
    return text.replace(toys.__name__, "toys")


def _summary(path: Path, timings: set[str]) -> dict[str, str]:
    if path.suffix == ".zip":
        actions = [_digest(each) for each in ti.read_episodes(path, actions=True).actions]
        arrays = {"actions": np.sort(actions)}  # they are packed in the order of their keys
    elif path.suffix in (".npz", ".mp4"):
        arrays = load_arrays(path)
    elif path.suffix in (".csv", ".gz"):
        table = pd.read_csv(path, usecols=lambda column: column not in PROVENANCE | timings)
        if "variant" in table:  # at the clean frame the untargeted gradient is rounding noise
            table = table[table.variant != "zero_start"]
        arrays = {name: column.to_numpy() for name, column in table.items()}
    else:
        arrays = {"picture": iio.imread(path)}
    return {_short(name): _digest(values) for name, values in arrays.items()}


@contextlib.contextmanager
def _stand_ins(frozen: list[probes.Probe]) -> Iterator[None]:
    """For what needs a simulator or a download, and for videos, whose fonts and bytes vary."""

    def demonstrate(instruction: str, seed: int) -> demonstrations.Demonstration:
        some = frozen[len(instruction) + seed :][:5]
        parts = zip(*((x.pixels[-1], x.proprio, x.actions) for x in some), strict=True)
        return dict(zip(["pixels", "proprio", "executed"], map(np.stack, parts), strict=True))

    def save_video(film: Film, path: Path) -> Path:
        shown: dict[str, Any] = {}
        for each in film.episodes:  # numbered, so that rewording a caption changes nothing
            for values in (*each.pictures.values(), *each.scores.values()):
                shown[f"{each.condition} {len(shown)}"] = values
        with files.replacing(path) as file:
            np.savez(file, **shown)
        return path

    with (
        mock.patch.object(demonstrations, "demonstrate", demonstrate),
        mock.patch.object(workers, "ordered", lambda work, jobs, **_: [*map(work, jobs)]),
        mock.patch.object(Film, "save", save_video),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        sys.modules["transformers"] = _siglip()
        try:
            yield
        finally:
            del sys.modules["transformers"]


def _siglip() -> mock.MagicMock:
    """The `transformers` of a SigLIP that embeds by sampling its input."""

    def embed(values: torch.Tensor) -> mock.Mock:
        flat = values.flatten(1).double()
        return mock.Mock(pooler_output=flat[:, :: flat.shape[1] // 16][:, :16].mul(0.1).sin())

    def tokenize(texts: list[str], max_length: int, **_: Any) -> dict[str, list[list[int]]]:
        return {"input_ids": [[*text.encode().ljust(max_length)[:max_length]] for text in texts]}

    library = mock.MagicMock()
    model = library.SiglipModel.from_pretrained.return_value.eval.return_value
    model.text_model = model.vision_model = embed
    model.config.text_config.max_position_embeddings = 96
    library.AutoTokenizer.from_pretrained.return_value = tokenize
    library.AutoImageProcessor.from_pretrained.return_value = lambda pictures, **_: {
        "pixel_values": torch.tensor(np.stack(pictures))
    }
    return library
