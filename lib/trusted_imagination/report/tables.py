"""Read, write and show tables."""

import gzip
import html
import io
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from trusted_imagination._runtime import files

DIGESTS = ("platform", "weights", "code", "commit", "episode")  # text, even if all digits
WIDEST = 34  # characters in a line of a LaTeX cell
SHRINK = "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"


class Published(NamedTuple):
    """A table as readers see it. The HTML paper takes each one that a notebook displays."""

    shown: pd.DataFrame
    caption: str

    def __repr__(self) -> str:
        return f"{self.caption}\n{self.shown.to_string(index=False)}"

    def _repr_html_(self) -> tuple[str, dict[str, Any]]:
        table = self.shown.to_html(index=False, border=0, justify="left")
        table = re.sub(r"(\[\S+,) (\S+\])", r"\1&nbsp;\2", table)  # an interval stays on one line
        return f"<p>{html.escape(self.caption)}</p>\n{table}", {"paper": "table"}


class Conclusion(NamedTuple):
    """A computed sentence, which the HTML paper takes as it does a table."""

    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> tuple[str, dict[str, Any]]:
        return f"<p><strong>{html.escape(self.text)}</strong></p>", {"paper": "conclusion"}


def load_table(path: Path) -> pd.DataFrame:
    stored = files.pulled(path).read_bytes()
    try:
        text = gzip.decompress(stored) if path.suffix == ".gz" else stored
    except (EOFError, gzip.BadGzipFile, zlib.error):
        text = b""
    if not text.endswith(b"\n"):  # pandas would fill a row that is cut short
        raise ValueError(f"{path} is damaged. Restore it with `make paper`, or from Git.")
    return pd.read_csv(io.BytesIO(text), dtype=dict.fromkeys(DIGESTS, str))


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Six digits, so that the last bits of a library's arithmetic never change the file."""
    with files.replacing(path) as file:
        table.to_csv(file, index=False, float_format="%.6g", lineterminator="\n")


def save_metrics(metrics: Mapping[str, float], path: Path) -> None:
    """Headline numbers as JSON, for `dvc exp show`. One that was not measured is left out."""
    known = pd.Series(metrics, dtype=float).dropna()
    rounded = {name: json.loads(f"{value:.4g}") for name, value in known.items()}
    with files.replacing(path) as file:
        file.write(f"{json.dumps(rounded, indent=2)}\n".encode())


def publish(
    table: pd.DataFrame, path: Path, *, caption: str, shown: pd.DataFrame | None = None
) -> Published:
    """Write `table` as CSV, and its readable form `shown` as LaTeX. No index is kept."""
    shown = (table if shown is None else shown).rename_axis(columns=None)
    readable = Published(shown.astype(object).map(_text), caption)
    save_table(table, path)
    with files.replacing(path.with_suffix(".tex")) as file:
        file.write(_latex(readable, label=path.stem).encode())
    return readable


def beside_paper(ours: pd.DataFrame, theirs: pd.DataFrame, on: Sequence[str]) -> pd.DataFrame:
    """Add the paper's other columns as `paper_…`, in the rows that it has too."""
    whole: Mapping[str, str] = dict.fromkeys(theirs.select_dtypes("integer"), "Int64")
    columns = theirs.astype(whole).set_index(list(on)).add_prefix("paper_")
    return ours.join(columns, on=list(on), validate="many_to_one")


def with_interval(value: float, low: float, high: float, digits: int = 2) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def _text(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _latex(table: Published, label: str) -> str:
    # Imported here because a host that only measures need not have it.
    from pylatexenc.latexencode import unicode_to_latex

    def escape(text: object) -> str:
        escaped = unicode_to_latex(str(text), unknown_char_policy="unihex")
        # LaTeX would read a leading [ or * as an option of the previous row's line break.
        return "{}" + escaped if escaped.startswith(("[", "*")) else escaped

    style = table.shown.style.hide().format(escape).format_index(escape, axis="columns")
    latex = style.to_latex(
        caption=escape(table.caption),
        label=f"tab:{label}",
        column_format="".join(_column(cells) for _, cells in table.shown.items()),
        hrules=True,
    )
    return latex.replace(r"\begin{tabular}", SHRINK + r"\begin{tabular}").replace(
        r"\end{tabular}", r"\end{tabular}}"
    )


def _column(cells: pd.Series) -> str:
    """The LaTeX column type: it wraps long text, and a heading that is wider than its cells."""
    words = [word for text in (str(cells.name), *cells) for word in text.split()]
    width = max([min(max(map(len, cells), default=0), WIDEST), *map(len, words)])
    if max(map(len, [str(cells.name), *cells])) <= width:
        return "l"
    return rf">{{\raggedright\arraybackslash}}p{{{width / 2 + 0.5:g}em}}"
