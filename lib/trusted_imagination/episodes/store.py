"""A folder with one gzipped JSON file an episode, and the archives in which episodes travel."""

import gzip
import io
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import pandas as pd
import pydantic

from trusted_imagination._runtime import files, folders
from trusted_imagination.episodes.records import Episode, Trial

SUFFIX = ".json.gz"
MAX_BYTES = 64 << 20  # of one file, unpacked; 520 steps take about 15 kB
PACKED = 100  # episodes in one file of an archive

_opened: dict[Path, None] = {}  # by this process, so that a row leads back to its episode


class Store:
    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = Path(folder or folders.default_store()).expanduser()
        _opened[self.folder.absolute()] = None

    def path(self, name: str) -> Path:
        """Of the episode with this name, which is its row's `episode`."""
        return self.folder / f"{name}{SUFFIX}"

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"{'[0-9a-f]' * 16}-*{SUFFIX}"))

    def __iter__(self) -> Iterator[Episode]:
        return map(_load, self.paths())

    def get(self, name: str) -> Episode:
        return _load(self.path(name))

    def add(self, episode: Episode) -> bool:
        """Store it and return True, unless another run or an import was first."""
        if new := not (path := self.path(episode.name)).exists():
            with files.replacing(path) as file:
                file.write(_packed([episode]))
        return new

    def find(self, trials: Iterable[Trial]) -> dict[Trial, list[Episode]]:
        """Each trial's episodes, from every platform. Damage so shows before hours of play."""
        paths = defaultdict(list)
        for path in self.paths():
            paths[path.name.partition("-")[0]].append(path)
        return {trial: [*map(_load, paths[trial.key])] for trial in trials}

    def check_writable(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with files.writing(self.folder), tempfile.TemporaryFile(dir=self.folder) as file:
            file.write(b"\n")


def read_episodes(store: str | Path | None = None, *, actions: bool = False) -> pd.DataFrame:
    """Every episode of a store or an exported archive, of any released format, one row each.

    With `actions`, that column holds each episode's as an array, or None if they were not kept.
    """
    source = Store(store)
    if not source.folder.exists():
        raise FileNotFoundError(f"There is no store or archive at {source.folder}.")
    episodes = unpack(source.folder) if source.folder.is_file() else source
    return pd.DataFrame(
        each.row() | ({"actions": each.actions if each.kept else None} if actions else {})
        for each in episodes
    )


def find_episode(name: str, store: str | Path | None = None) -> Episode:
    """A row's episode, with its actions: from `store`, or from any that this process has opened."""
    places = [Store(store).folder.absolute(), *(reversed(_opened) if store is None else ())]
    found = None
    for place in sorted(dict.fromkeys(places), key=Path.is_file):  # archives are slower to search
        if place.is_file() and (store or zipfile.is_zipfile(place)):  # not one that was refused
            found = next((each for each in unpack(place) if each.name == name), found)
        elif Store(place).path(name).exists():
            found = Store(place).get(name)
        if found and found.kept:
            return found
    if found:
        raise ValueError(
            f"Only the row of this episode was kept, not its actions ({found.trial}). Play it on "
            "this machine with `rollout`, and replay that."
        )
    raise FileNotFoundError(
        f"The episode {name} is not in {places[0]}. Name its store or archive with `store=`."
    )


def export_episodes(
    archive: str | Path, *, store: str | Path | None = None, only: pd.DataFrame | None = None
) -> int:
    """Pack a store, or `only` these rows' episodes, into one zip file. Returns their number."""
    source = Store(store)
    paths = source.paths() if only is None else [*map(source.path, sorted({*only.episode}))]
    if not paths:
        raise FileNotFoundError(f"{source.folder} holds no episodes. Name the store with `store=`.")
    with files.replacing(Path(archive).expanduser()) as file, zipfile.ZipFile(file, "w") as packed:
        for first in range(0, len(paths), PACKED):
            undated = zipfile.ZipInfo(f"{first}{SUFFIX}")  # the same episodes give the same bytes
            packed.writestr(undated, _packed(map(_load, paths[first : first + PACKED])))
    return len(paths)


def import_episodes(archive: str | Path, *, store: str | Path | None = None) -> int:
    """Add an exported store's episodes, and return how many were new.

    An episode that the store holds is never replaced, and a damaged archive adds nothing.
    """
    return sum(map(Store(store).add, unpack(archive)))


def unpack(archive: str | Path) -> list[Episode]:
    try:
        with zipfile.ZipFile(Path(archive).expanduser()) as packed:
            names = [name for name in packed.namelist() if name.endswith(SUFFIX)]
            episodes = [x for n in names for x in _parse(packed.open(n), f"{n} in {archive}")]
    except zipfile.BadZipFile as error:
        raise ValueError(f"{archive} is damaged or not a zip file. Export it again.") from error
    if not episodes:
        raise ValueError(f"{archive} holds no episodes. Make it with `export_episodes`.")
    return episodes


def _packed(episodes: Iterable[Episode]) -> bytes:
    return gzip.compress("\n".join(each.model_dump_json() for each in episodes).encode(), mtime=0)


def _parse(file: IO[bytes], origin: str) -> list[Episode]:
    try:
        text = gzip.GzipFile(fileobj=file).read(MAX_BYTES + 1)
        lines = text.split(b"\n") if len(text) <= MAX_BYTES else [b""]
        return [Episode.model_validate_json(line) for line in lines]
    except (gzip.BadGzipFile, EOFError, zlib.error, pydantic.ValidationError) as error:
        raise ValueError(
            f"{origin} is not an episode that this release can read: it is damaged, over "
            f"{MAX_BYTES >> 20} MiB, or from a later release. Restore it, or move it away to have "
            "it measured again."
        ) from error


def _load(path: Path) -> Episode:
    return _parse(io.BytesIO(path.read_bytes()), str(path))[0]
