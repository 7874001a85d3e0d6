import errno
import gzip
import zipfile
from pathlib import Path

import pytest
from toys import Toy, toy_episode

import trusted_imagination as ti
from trusted_imagination._runtime import files
from trusted_imagination.episodes import identity
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.episodes.store import MAX_BYTES, Store
from trusted_imagination.episodes.verify import Cast, rekey


def filled(folder, *episodes):
    store = Store(folder)
    for episode in episodes:
        store.put(episode)
    return store


def test_episodes_come_home_from_another_host(tmp_path):
    away = [toy_episode(start, "a GPU") for start in range(2)]
    filled(tmp_path / "away", *away)
    home = filled(tmp_path / "home", toy_episode(0))
    assert ti.export_episodes(tmp_path / "all.zip", store=tmp_path / "away") == 2
    assert ti.import_episodes(tmp_path / "all.zip", store=home.folder) == 2
    assert ti.import_episodes(tmp_path / "all.zip", store=home.folder) == 0
    assert [home.get(each.trial, each.platform.key) for each in away] == away
    assert home.platforms([each.trial for each in away]) == [away[0].platform.key]


def test_a_platform_counts_only_if_it_has_every_episode(tmp_path):
    mixed = [toy_episode(0, "a GPU"), toy_episode(1, "a CPU")]
    assert filled(tmp_path, *mixed).platforms([each.trial for each in mixed]) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:-9],
        lambda whole: b"",
        lambda whole: gzip.compress(gzip.decompress(whole).replace(b'"format":1', b'"format":2')),
        lambda whole: gzip.compress(b" " * MAX_BYTES + gzip.decompress(whole)),
    ],
)
def test_a_damaged_episode_is_an_error_and_imports_nothing(tmp_path, damage):
    store = filled(tmp_path / "away", toy_episode(0), toy_episode(1))
    path = store.paths()[-1]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=path.name):
        list(store)
    ti.export_episodes(tmp_path / "all.zip", store=store.folder)
    with pytest.raises(ValueError, match="is not an episode"):
        ti.import_episodes(tmp_path / "all.zip", store=tmp_path / "home")
    assert not Store(tmp_path / "home").paths()


def test_an_archive_does_not_choose_where_its_episodes_go(tmp_path):
    (path,) = filled(tmp_path / "away", toy_episode()).paths()
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as archive:
        archive.writestr("../elsewhere.json.gz", path.read_bytes())
    ti.import_episodes(tmp_path / "odd.zip", store=tmp_path / "home")
    assert {found.name for found in tmp_path.rglob("*.json.gz")} == {path.name}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="full"), files.replacing(tmp_path / "kept") as file:
        file.write(b"half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_full_device_is_named_with_the_file(tmp_path):
    with (
        pytest.raises(OSError, match=r"No room to write .*table.csv") as caught,
        files.replacing(tmp_path / "table.csv"),
    ):
        Path("/dev/full").write_bytes(b"a row")
    assert caught.value.errno == errno.ENOSPC
    assert not list(tmp_path.iterdir())


def test_the_first_of_two_runs_to_store_an_episode_keeps_it(tmp_path):
    store, first = Store(tmp_path), toy_episode()
    assert store.add(first) and not store.add(first.model_copy(update={"success": False}))
    assert list(store) == [first]


def test_a_condition_is_keyed_by_the_settings_that_it_uses():
    def varies(condition):
        base = Treatment.of(condition, 0.01, None, 4)
        return base != Treatment.of(condition, 0.02, None, 4), base != Treatment.of(
            condition, 0.01, {"steps": 3}, 4
        )

    assert [varies(c) for c in ("clean", "random", "adversarial")] == [
        (False, False),
        (True, False),
        (True, True),
    ]


def test_the_code_hash_is_the_same_under_every_python(tmp_path):
    """Python 3.12.3 parses this format with an empty string that other versions lack."""
    (tmp_path / "module.py").write_text('def f(x, n):\n    return f"{x:.{n}f} {x:{n}}"\n')
    assert files.code_hash([str(tmp_path / "module.py")]) == "bbf6b0e118d26034"


def test_the_code_hash_follows_logic_and_not_prose(tmp_path):
    def digest(source):
        (tmp_path / "module.py").write_text(source)
        return files.code_hash([str(tmp_path / "module.py")])

    assert digest("def f(): return 1") == digest('def f():\n    "Doc."\n    return 1  # why\n')
    assert digest("def f(): return 1") != digest("def f(): return 2")


def test_rekeying_keeps_the_episode_and_the_code_that_played_it(tmp_path, monkeypatch):
    old = toy_episode()
    trial = old.trial.model_copy(update={"weights": identity.weights_digest(Toy())})
    store = filled(tmp_path, old.model_copy(update={"trial": trial}))
    for code in ("new", "newer"):
        monkeypatch.setattr(identity, "code_digest", lambda *_, code=code: code)
        rekey(store, list(store), Cast([Toy()]))
    (episode,) = store
    assert (episode.trial.code, episode.provenance["played_by_code"]) == ("newer", "old")
    assert episode.levels == toy_episode().levels
