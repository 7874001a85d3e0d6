"""One wording for every unknown name."""

import difflib
from collections.abc import Collection


def check_choice(kind: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        close = difflib.get_close_matches(str(name), known, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")
