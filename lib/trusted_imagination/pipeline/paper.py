"""Run what is stale, re-execute every other result notebook, and write the HTML paper."""

import argparse
from pathlib import Path

from trusted_imagination._runtime import files
from trusted_imagination.pipeline.commands import dvc, run_command
from trusted_imagination.pipeline.execute import run_stage
from trusted_imagination.pipeline.kernel import lend_kernel
from trusted_imagination.pipeline.project import Project, open_project
from trusted_imagination.pipeline.stages import Stage, read_stages
from trusted_imagination.report import page, tables


def reproduce(project: Project) -> None:
    """DVC runs what is stale. Forcing the rest through it would rewrite dvc.lock for each."""
    results = [stage for stage in read_stages(project.root) if stage.part]

    def written(stage: Stage) -> int | None:
        copy = project.root / stage.executed
        return copy.stat().st_mtime_ns if copy.exists() else None

    def outputs() -> list[bytes]:
        return [(project.root / out).read_bytes() for stage in results for out in stage.outs]

    before = [written(stage) for stage in results]
    with lend_kernel():
        dvc("repro", cwd=project.root)
        recorded = outputs()
        for stage, then in zip(results, before, strict=True):
            if written(stage) == then:
                print(f"Re-executing {stage.notebook}", flush=True)
                run_stage(project, stage)
        if outputs() != recorded:  # as under another version of a library
            dvc("repro", cwd=project.root)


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
    reproduce(project)
    print(f"Wrote {write_paper(project)}")


if __name__ == "__main__":
    run_command(main)
