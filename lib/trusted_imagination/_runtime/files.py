"""Write files whole, and name things by their content."""

import ast
import contextlib
import errno
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

PACKAGE = Path(__file__).parent.parent
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Say where the room ran out, which a failed write does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        raise OSError(
            error.errno,
            f"No room to write {path} ({os.strerror(error.errno)}). Make some, and run this "
            "again: what was written before is whole.",
        ) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def pulled(path: Path) -> Path:
    """The path of a file that DVC or Git should have brought."""
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing. Restore it with `dvc pull` or `make paper`.")
    return path


def digest(parts: Iterable[str | bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return total.hexdigest()[:16]


def tensor_bytes(tensor: Any) -> bytes:
    import torch

    return bytes(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())


def code_hash(modules: Iterable[str]) -> str:
    """A digest of these files of the package that ignores comments, docstrings and layout."""
    return digest(_without_prose((PACKAGE / module).read_bytes()) for module in modules)


def _without_prose(source: bytes) -> str:
    return repr(_canonical(ast.parse(source)))


def _canonical(node: object) -> object:
    """A tree that every Python agrees on, which `ast.dump` and `ast.unparse` do not give.

    Versions differ in their empty fields, and in empty strings inside f-strings.
    """
    if isinstance(node, list):
        return [_canonical(each) for each in node if not _is_prose(each)]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.JoinedStr):
        node.values = [x for x in node.values if getattr(x, "value", None) != ""]
    fields = ((name, _canonical(value)) for name, value in ast.iter_fields(node))
    return type(node).__name__, [(name, x) for name, x in fields if x not in (None, [])]


def _is_prose(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)
