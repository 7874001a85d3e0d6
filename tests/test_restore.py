"""`make data` on a small DVC project with a remote of its own."""

import gzip
import shutil

import pytest
from checkouts import edit, run

from trusted_imagination.pipeline.restore import restore

NAMES = ["kept.csv.gz", "cut.csv.gz", "old.csv.gz", "lost.csv.gz", "videos/a.mp4"]


def write(root, name, text):
    (root / "artifacts" / name).write_bytes(gzip.compress(text.encode(), mtime=0))


def read(root):
    return [gzip.decompress((root / "artifacts" / name).read_bytes()).decode() for name in NAMES]


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """Two versions of every artifact are in the remote, and dvc.lock names the second."""
    root = tmp_path_factory.mktemp("origin")
    for folder in ("artifacts/videos", ".dvc"):
        (root / folder).mkdir(parents=True)
    (root / ".dvc/config").write_text(
        "[core]\nno_scm = true\nanalytics = false\ncheck_update = false\nremote = here\n"
        "['remote \"here\"']\nurl = store\n"
    )
    outs = ", ".join(f"artifacts/{name.partition('/')[0]}" for name in NAMES)
    (root / "dvc.yaml").write_text(f"stages: {{all: {{cmd: 'false', outs: [{outs}]}}}}")
    for version in ("first", "second"):
        for name in NAMES:
            write(root, name, version)
        run("dvc", "commit", "--force", cwd=root)
        run("dvc", "push", cwd=root)
    return root


def test_what_is_missing_old_or_damaged_is_restored_and_a_new_measurement_is_kept(
    origin, tmp_path, capsys
):
    root = shutil.copytree(origin, tmp_path / "clone")
    write(root, "kept.csv.gz", "from a GPU host")
    write(root, "old.csv.gz", "first")  # as after `git pull`
    write(root, "videos/a.mp4", "first")
    (root / "artifacts/lost.csv.gz").unlink()
    cut = root / "artifacts/cut.csv.gz"
    cut.write_bytes(part := cut.read_bytes()[:15])
    restore(root)
    assert read(root) == ["from a GPU host", *["second"] * 4]
    assert (root / "artifacts/cut.csv.gz.damaged").read_bytes() == part
    assert "Kept artifacts/kept.csv.gz" in capsys.readouterr().out


def test_measurements_copied_into_a_clone_that_has_fetched_nothing_are_kept(origin, tmp_path):
    ignored = shutil.ignore_patterns("cache", "tmp", "*.gz", "videos")
    root = shutil.copytree(origin, tmp_path / "clone", ignore=ignored)
    edit(root / "dvc.yaml", "{all:", "{new: {cmd: 'false', outs: [artifacts/new.csv.gz]}, all:")
    for name in ("kept.csv.gz", "new.csv.gz"):
        write(root, name, "from a GPU host")
    restore(root)
    assert read(root) == ["from a GPU host", *["second"] * 4]
    assert gzip.decompress((root / "artifacts/new.csv.gz").read_bytes()) == b"from a GPU host"
