"""An audit's findings, in Jupyter and as files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from trusted_imagination._runtime import files, folders
from trusted_imagination.auditing.conformance import Conformance
from trusted_imagination.auditing.intervals import CONFIDENCE
from trusted_imagination.report import page, summaries
from trusted_imagination.report.tables import save_table

MANIFEST = "audit.json"


class Section(NamedTuple):
    name: str
    question: str
    finding: str  # one sentence, from the numbers
    reading: str
    rows: pd.DataFrame  # one an observation, or an episode, and condition
    table: pd.DataFrame | None = None  # one row an estimate
    shown: pd.DataFrame | None = None
    figure: bytes | None = None  # a PNG

    @property
    def files(self) -> dict[str, pd.DataFrame]:
        tables = {f"{self.name}.csv": self.table, f"{self.name}_rows.csv": self.rows}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def size(self) -> int:
        return summaries.size(self.rows)


@dataclass(frozen=True, repr=False, eq=False)
class Audit:
    conformance: Conformance
    sections: Sequence[Section]
    skipped: Mapping[str, str]  # each test that did not run, and why
    notes: Sequence[str]  # what was assumed about the observations
    settings: Mapping[str, Any]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each test's estimates."""
        return {each.name: each.table for each in self.sections if each.table is not None}

    @property
    def rows(self) -> dict[str, pd.DataFrame]:
        """The measurements behind them."""
        return {each.name: each.rows for each in self.sections}

    def save(self, folder: str | Path) -> Path:
        """Write the CSVs and index.html, which needs no other file, and return the latter's path.

        An earlier audit in the folder is replaced. Any other file of the same name is refused.
        """
        folder = Path(folder).expanduser()
        tables = {"conformance.csv": self.conformance.table}
        tables |= {name: table for each in self.sections for name, table in each.files.items()}
        names, earlier = {"index.html", *tables}, _earlier(folder)
        if foreign := sorted(name for name in names - earlier if (folder / name).exists()):
            raise FileExistsError(f"{folder / foreign[0]} is not an audit's. Name another folder.")
        # The list goes first and is cut last, so that an interrupted save can be repeated.
        self._list(folder, names | earlier)
        for name, table in tables.items():
            save_table(_as_text(table), folder / name)
        with files.replacing(folder / "index.html") as file:
            file.write(self._html("audit.html", linked=True).encode())
        for name in earlier - names:
            (folder / name).unlink(missing_ok=True)
        self._list(folder, names)
        return folder / "index.html"

    def __repr__(self) -> str:
        lines = [f"Audit of {self.conformance.victim}"]
        lines += [f"{each.name}: {each.finding}" for each in self.sections]
        lines += [f"{test}: Not run. {why}" for test, why in self.skipped.items()]
        return "\n".join([*lines, *self.notes])

    def _repr_html_(self) -> str:
        return self._html("audit_body.html", linked=False)

    def _html(self, template: str, *, linked: bool) -> str:
        return page.render(template, audit=self, confidence=CONFIDENCE, linked=linked)

    def _list(self, folder: Path, names: set[str]) -> None:
        about = {"victim": self.conformance.victim, "version": version(folders.NAME)}
        with files.replacing(folder / MANIFEST) as file:
            listed = about | {"settings": self.settings, "files": sorted(names)}
            file.write(json.dumps(listed, indent=2).encode())


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet would run a name or an instruction that begins like a formula."""
    return table.replace(r"^(?=\s*[=+\-@])", "'", regex=True)


def _earlier(folder: Path) -> set[str]:
    """The files of the audit that the folder holds."""
    if not (path := folder / MANIFEST).exists():
        return set()
    try:
        return set(json.loads(path.read_bytes())["files"]) & {x.name for x in folder.iterdir()}
    except (ValueError, KeyError, TypeError):
        raise FileExistsError(f"{path} is not an audit's. Name another folder.") from None
