import errno
import gzip
import zipfile
from pathlib import Path

import pytest
from toys import toy_episode

import trusted_imagination as ti
from trusted_imagination._runtime import files
from trusted_imagination.episodes.records import Treatment
from trusted_imagination.episodes.store import MAX_BYTES, Store


def filled(folder, *episodes):
    store = Store(folder)
    for episode in episodes:
        store.add(episode)
    return store


def test_episodes_come_home_from_another_host(tmp_path):
    away = [toy_episode(start, "a GPU") for start in range(2)]
    filled(tmp_path / "away", *away)
    home = filled(tmp_path / "home", toy_episode(0))
    assert ti.export_episodes(tmp_path / "all.zip", store=tmp_path / "away") == 2
    assert ti.import_episodes(tmp_path / "all.zip", store=home.folder) == 2
    assert ti.import_episodes(tmp_path / "all.zip", store=home.folder) == 0
    assert [home.get(each.name) for each in away] == away
    for source in (tmp_path / "all.zip", tmp_path / "away"):
        rows = ti.read_episodes(source, actions=True).sort_values("start")
        assert rows.episode.tolist() == [each.name for each in away]
        assert rows.actions.iloc[0].tolist() == away[0].actions.tolist()


def test_an_archive_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    ti.export_episodes("~/all.zip", store=filled(tmp_path / "away", toy_episode()).folder)
    assert (tmp_path / "home/all.zip").exists() and not (tmp_path / "~").exists()
    assert ti.import_episodes("~/all.zip", store=tmp_path / "other") == 1


def test_an_export_of_some_rows_holds_those_alone_and_is_the_same_every_time(tmp_path):
    store = filled(tmp_path / "store", *map(toy_episode, range(3)))
    rows = ti.read_episodes(store.folder).query("start != 1")
    for name, some in [("a.zip", rows), ("b.zip", rows[::-1])]:
        assert ti.export_episodes(tmp_path / name, store=store.folder, only=some) == 2
    assert (tmp_path / "a.zip").read_bytes() == (tmp_path / "b.zip").read_bytes()
    assert set(ti.read_episodes(tmp_path / "a.zip").start) == {0, 2}
    with pytest.raises(FileNotFoundError, match="no store or archive"):
        ti.read_episodes(tmp_path / "absent")


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:-9],
        lambda whole: b"",
        lambda whole: gzip.compress(gzip.decompress(whole).replace(b'"format":2', b'"format":3')),
        lambda whole: gzip.compress(b" " * MAX_BYTES + gzip.decompress(whole)),
    ],
)
def test_a_damaged_episode_is_an_error_and_imports_nothing(tmp_path, damage):
    store = filled(tmp_path / "away", toy_episode(0), toy_episode(1))
    path = store.paths()[-1]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=path.name):
        list(store)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for each in store.paths():
            archive.write(each, each.name)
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


def test_an_episode_is_stored_once_and_another_result_of_its_trial_beside_it(tmp_path):
    store, first = Store(tmp_path), toy_episode()
    assert store.add(first) and not store.add(first.model_copy(update={"provenance": {}}))
    assert list(store) == [first]
    assert store.add(first.model_copy(update={"success": False})) and store.get(first.name) == first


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
