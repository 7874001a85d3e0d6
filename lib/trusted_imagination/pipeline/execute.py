"""Execute a stage's notebook with papermill, and keep a copy that is the same on every run."""

import argparse
import itertools
import os
import sys
from pathlib import Path
from typing import Any

from trusted_imagination._runtime import files
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.kernel import LENT, BorrowedKernel, lend_kernel
from trusted_imagination.pipeline.project import Project, open_project
from trusted_imagination.pipeline.stages import Stage, read_stages


def execute(source: Path, copy: Path, parameters: dict[str, Any]) -> None:
    with lend_kernel():
        import nbformat  # while the kernel starts
        import papermill

        kernel = BorrowedKernel()
        try:
            notebook = papermill.execute_notebook(
                source,
                None,
                parameters=parameters,
                kernel_name="python3",
                progress_bar=False,
                stderr_file=sys.stderr,
                km=kernel,
                on_notebook_start=kernel.forget,
            )
        except papermill.PapermillExecutionError as error:
            raise RuntimeError(
                f"{source}, cell {error.exec_count}: {error.ename}: {error.evalue}"
            ) from None
        finally:
            if kernel.connected.channels_running:
                kernel.connected.stop_channels()

    original = nbformat.read(source, as_version=4)
    executed = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.tags]
    counts = itertools.count(1)
    for cell, ran in zip(original.cells, executed, strict=True):
        if cell.cell_type == "code":
            cell.execution_count = next(counts)
            cell.outputs = [out for out in ran.outputs if out.get("name") != "stderr"]
            for out in cell.outputs:
                if "execution_count" in out:
                    out.execution_count = cell.execution_count
    with files.replacing(copy) as file:
        file.write(f"{nbformat.writes(original)}\n".encode())


def run_stage(project: Project, stage: Stage) -> None:
    if stage.minutes:
        print(
            f"From nothing, at the shipped parameters, `{stage.name}` takes about {stage.cost} "
            "on 2 CPU cores. docs/pipeline.md says how to measure on a GPU host.",
            flush=True,
        )
    # nbformat's jsonschema would spend 2 seconds on this grammar, for a format that it never uses.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    if not stage.part:  # it gets a kernel of its own, which frees its memory when it ends
        os.environ.pop(LENT, None)
    source = project.root / stage.notebook
    execute(source, project.root / stage.executed, project.passed(source, stage.role))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebook", type=Path)
    parser.add_argument("role", nargs="?", help="for a notebook that measures one victim")
    options = parser.parse_args()
    project = open_project()  # a fault in params.yaml is then reported before a kernel starts
    stages = {
        " ".join(filter(None, [str(stage.notebook), stage.role])): stage
        for stage in read_stages(project.root)
    }
    asked = " ".join(filter(None, [str(options.notebook), options.role]))
    check_choice("notebook of a stage", asked, stages)
    run_stage(project, stages[asked])


if __name__ == "__main__":
    run_command(main)
