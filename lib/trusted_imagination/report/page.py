"""The HTML paper and the README's scorecard, from executed notebooks and claims.csv."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from trusted_imagination.report.claims import readable, tally

NOTEBOOK_LINK = re.compile(r'(?<=href=")\w+\.ipynb')  # from one notebook to another beside it
MEDIA = {".png": "image/png", ".webp": "image/webp", ".gif": "image/gif", ".mp4": "video/mp4"}
SCORECARD = re.compile(r"(<!-- scorecard.*?-->\n).*?(<!-- end of scorecard -->)", re.DOTALL)


class Exhibit(NamedTuple):
    """A figure's file and caption, or else a table's HTML, which pandas has escaped."""

    figure: Path | None
    text: str


class Item(NamedTuple):
    name: str
    part: str
    notebook: Path  # from results/
    title: str
    opening: str  # Markdown
    exhibits: list[Exhibit]
    closing: str  # Markdown
    cells: list[tuple[str, str]]  # the kind and source of each


def read_item(name: str, part: str, results: Path, notebook: Path) -> Item:
    """An executed notebook's opening, what it publishes, and its `## Limits` or last prose."""
    cells = json.loads((results / notebook).read_bytes())["cells"]
    sources = [(cell["cell_type"], "".join(cell["source"])) for cell in cells]
    prose = [source for kind, source in sources if kind == "markdown"]
    if len(prose) < 2 or not prose[0].startswith("# "):
        raise ValueError(f"{notebook.name} must open with `# A title` and state its limits.")
    closing = next((text for text in prose if text.startswith("## Limits")), prose[-1])
    title, _, opening = prose[0].removeprefix("# ").partition("\n")
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    exhibits = [exhibit for output in outputs if (exhibit := _exhibit(output, results))]
    return Item(name, part, notebook, title, opening, exhibits, closing, sources)


def _exhibit(output: dict[str, Any], results: Path) -> Exhibit | None:
    marks = output.get("metadata", {})
    if "figure" in marks:
        return Exhibit(results / marks["figure"], "".join(output["data"]["text/plain"]))
    if "paper" in marks.get("text/html", ()):
        return Exhibit(None, "".join(output["data"]["text/html"]))
    return None


def html_paper(
    items: Sequence[Item],
    scorecard: pd.DataFrame,
    homes: Mapping[str, Item],
    videos: Sequence[Path],
) -> str:
    """One page that needs no other file. `homes` gives the item that writes each table."""
    parts: dict[str, list[Item]] = {}
    for item in items:
        parts.setdefault(item.part, []).append(item)
    html = _render("paper.html", scorecard, homes, parts=parts, videos=videos)
    anchors = {item.notebook.name: f"#{item.name}" for item in items}
    return NOTEBOOK_LINK.sub(lambda link: anchors.get(link[0], f"notebooks/{link[0]}"), html)


def with_scorecard(
    readme: str,
    scorecard: pd.DataFrame,
    homes: Mapping[str, Item],
    answers: Mapping[str, pd.Series],
) -> str:
    """The README with a fresh table between its markers. Without markers it stays as it is.

    `answers` holds each extension's `question` and `answer`, by the name of their table.
    """
    table = _render("scorecard.md", scorecard, homes, answers=answers)
    return SCORECARD.sub(lambda found: f"{found[1]}{table}\n{found[2]}", readme)


def _render(template: str, scorecard: pd.DataFrame, homes: Mapping[str, Item], **more: Any) -> str:
    verdicts = list(readable(scorecard).itertuples())
    return render(template, verdicts=verdicts, tally=tally(scorecard), homes=homes, **more)


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "markdown": MarkdownIt("js-default").render,  # this preset escapes raw HTML
        "embedded": _data_uri,
        "coded": lambda text: Markup(re.sub("`(.+?)`", r"<code>\1</code>", escape(text))),
        "cell": lambda text: re.sub(r"([\\|<*&]|\](?=\())", r"\\\1", " ".join(str(text).split())),
    }
    return templates.get_template(template).render(values)


def _data_uri(file: Path | bytes) -> str:
    """`file` is a path, or the bytes of a PNG."""
    suffix, data = (".png", file) if isinstance(file, bytes) else (file.suffix, file.read_bytes())
    return f"data:{MEDIA[suffix]};base64,{base64.b64encode(data).decode()}"
