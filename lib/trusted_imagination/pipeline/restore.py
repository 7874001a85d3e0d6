"""Bring data/ and artifacts/ up to dvc.lock, and keep every file that only you have."""

import argparse
import gzip
import json
import zipfile
import zlib
from pathlib import Path

from trusted_imagination.pipeline.commands import dvc, run_command


def restore(root: Path) -> None:
    """`dvc pull` alone stops at a file that is in no cache, and advises discarding it."""
    if _pulled(root):
        return
    for path in [*root.glob("artifacts/**/*"), *root.glob("data/*")]:
        if _damaged(path):
            aside = path.replace(path.with_name(f"{path.name}.damaged"))
            print(f"Moved a damaged file to {aside}.")
    status = json.loads(dvc("data", "status", "--json", "--granular", cwd=root, capture=True))
    changes = status.get("uncommitted", {})
    # A file that was never fetched is listed as not in the cache, whatever its state.
    missing = [
        path
        for path in {*changes.get("deleted", []), *status.get("not_in_cache", [])}
        if not (root / path).exists()
    ]
    if missing:
        dvc("pull", "--allow-missing", *sorted(missing), cwd=root)
    for path in changes.get("modified", []):
        if (root / path).is_file() and not _pulled(root, path):
            print(f"Kept {path}, which differs from what DVC recorded and is in no cache.")


def _pulled(root: Path, *targets: str) -> bool:
    # --allow-missing: a user's own results are in the cache, and not in the bundled remote.
    try:
        dvc("pull", "--allow-missing", *targets, cwd=root, capture=True)
    except RuntimeError as error:
        if "--force" not in str(error):  # it failed for another cause than an unsaved file
            raise
        return False
    return True


def _damaged(path: Path) -> bool:
    """Whether a compressed file fails its own checksum."""
    try:
        if path.suffix == ".gz":
            return not gzip.decompress(path.read_bytes())
        if path.suffix in (".zip", ".npz"):
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is not None
    except (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile):
        return True
    return False


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    restore(Path.cwd())


if __name__ == "__main__":
    run_command(main)
