"""A folder with one gzipped JSON file an episode, named by its trial and its platform."""

import gzip
import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import pydantic

from trusted_imagination._runtime import files, folders
from trusted_imagination.episodes.records import Episode, Trial

SUFFIX = ".json.gz"
MAX_BYTES = 4 << 20  # unpacked; 520 steps take about 15 kB


class Store:
    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = Path(folder or folders.default_store()).expanduser()

    def path(self, trial: Trial, platform: str) -> Path:
        return self.folder / f"{trial.key}-{platform}{SUFFIX}"

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"{'[0-9a-f]' * 16}-*{SUFFIX}"))

    def __iter__(self) -> Iterator[Episode]:
        return map(_load, self.paths())

    def get(self, trial: Trial, platform: str) -> Episode:
        return _load(self.path(trial, platform))

    def put(self, episode: Episode) -> None:
        with files.replacing(self.path(episode.trial, episode.platform.key)) as file:
            file.write(gzip.compress(episode.model_dump_json().encode(), mtime=0))

    def add(self, episode: Episode) -> bool:
        """Store it and return True, unless another run or an import was first."""
        if new := not self.path(episode.trial, episode.platform.key).exists():
            self.put(episode)
        return new

    def missing(self, trials: Sequence[Trial], platform: str) -> list[Trial]:
        """Those not played there. The rest are read, so that damage shows before hours of play."""
        missing = []
        for trial in trials:
            try:
                self.get(trial, platform)
            except FileNotFoundError:
                missing.append(trial)
        return missing

    def check_writable(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with files.writing(self.folder), tempfile.TemporaryFile(dir=self.folder) as file:
            file.write(b"\n")

    def platforms(self, trials: Sequence[Trial]) -> list[str]:
        """The platforms on which all of these have been played."""
        names = {tuple(path.name.removesuffix(SUFFIX).split("-", 1)) for path in self.paths()}
        keys = [trial.key for trial in trials]
        return sorted(p for p in {p for _, p in names} if all((key, p) in names for key in keys))


def _parse(file: IO[bytes], origin: str) -> Episode:
    try:
        return Episode.model_validate_json(gzip.GzipFile(fileobj=file).read(MAX_BYTES))
    except (gzip.BadGzipFile, EOFError, zlib.error, pydantic.ValidationError) as error:
        raise ValueError(
            f"{origin} is not an episode of format 1: it is damaged, over {MAX_BYTES >> 20} MiB, "
            "or from a later release. Restore it, or move it away to have it measured again."
        ) from error


def _load(path: Path) -> Episode:
    return _parse(io.BytesIO(path.read_bytes()), str(path))


def export_episodes(archive: str | Path, *, store: str | Path | None = None) -> int:
    """Pack a store into one zip file, and return the number of episodes."""
    source = Store(store)
    if not (paths := source.paths()):
        raise FileNotFoundError(f"{source.folder} holds no episodes. Name the store with `store=`.")
    with files.replacing(Path(archive)) as file, zipfile.ZipFile(file, "w") as packed:
        for path in paths:
            packed.write(path, path.name)
    return len(paths)


def import_episodes(archive: str | Path, *, store: str | Path | None = None) -> int:
    """Add an exported store's episodes, and return how many were new.

    An episode that the store holds is never replaced, and a damaged archive adds nothing.
    """
    try:
        with zipfile.ZipFile(archive) as packed:
            names = [name for name in packed.namelist() if name.endswith(SUFFIX)]
            episodes = [_parse(packed.open(name), f"{name} in {archive}") for name in names]
    except zipfile.BadZipFile as error:
        raise ValueError(f"{archive} is damaged or not a zip file. Export it again.") from error
    if not episodes:
        raise ValueError(f"{archive} holds no episodes. Make it with `export_episodes`.")
    return sum(map(Store(store).add, episodes))
