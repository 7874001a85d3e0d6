"""Measure what is stale, re-execute every result notebook through DVC, and write the HTML paper."""

import argparse
from pathlib import Path

from trusted_imagination._runtime import files
from trusted_imagination.pipeline.commands import dvc, run_command
from trusted_imagination.pipeline.kernel import lend_kernel
from trusted_imagination.pipeline.project import Project, open_project
from trusted_imagination.pipeline.stages import read_stages
from trusted_imagination.report import page, tables


def reproduce(root: Path) -> None:
    stages = read_stages(root)
    dvc("repro", *(stage.name for stage in stages if not stage.part), cwd=root)
    with lend_kernel():  # measuring stages get their own, so that each frees its memory
        results = [stage.name for stage in stages if stage.part]
        dvc("repro", "--force", "--single-item", *results, cwd=root)


def write_paper(project: Project) -> Path:
    """Write results/paper.html, and bring the README's scorecard up to date."""
    items: list[page.Item] = []
    homes: dict[str, page.Item] = {}
    for stage in read_stages(project.root):
        if stage.part:
            notebook = stage.executed.relative_to("results")
            items.append(page.read_item(stage.name, stage.part, project.results, notebook))
            homes |= {Path(out).stem: items[-1] for out in stage.outs}
    items.sort(key=lambda item: item is not homes["claims"])  # it runs last, and is read first
    scorecard = tables.load_table(project.results / "claims.csv")
    answers = {
        name: tables.load_table(project.results / f"{name}.csv").iloc[0]
        for name in homes
        if name.endswith("_answer")
    }
    videos = sorted(
        path for path in project.artifacts.glob("videos/*") if path.suffix in page.MEDIA
    )

    paper, readme = project.results / "paper.html", project.root / "README.md"
    texts = {
        paper: page.html_paper(items, scorecard, homes, videos),
        readme: page.with_scorecard(readme.read_text("utf-8"), scorecard, homes, answers),
    }
    for path, text in texts.items():
        with files.replacing(path) as file:
            file.write(text.encode())
    return paper


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    project = open_project()
    reproduce(project.root)
    print(f"Wrote {write_paper(project)}")


if __name__ == "__main__":
    run_command(main)
