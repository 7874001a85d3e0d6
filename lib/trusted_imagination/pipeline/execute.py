"""Execute a stage's notebook with papermill, and keep a copy that is the same on every run."""

import argparse
import sys
from pathlib import Path

from trusted_imagination._runtime import files
from trusted_imagination._runtime.choices import check_choice
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.kernel import BorrowedKernel, lend_kernel
from trusted_imagination.pipeline.project import open_project
from trusted_imagination.pipeline.stages import read_stages


def execute(source: Path, copy: Path) -> None:
    with lend_kernel():
        import nbformat  # while the kernel starts
        import papermill

        kernel = BorrowedKernel()
        try:
            notebook = papermill.execute_notebook(
                source,
                None,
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
            kernel.give_back()

    original = nbformat.read(source, as_version=4)
    for cell, executed in zip(original.cells, notebook.cells, strict=True):
        if cell.cell_type == "code":
            cell.execution_count = executed.execution_count
            cell.outputs = [out for out in executed.outputs if out.get("name") != "stderr"]
    with files.replacing(copy) as file:
        file.write(f"{nbformat.writes(original)}\n".encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebook", type=Path)
    source = parser.parse_args().notebook
    root = open_project().root  # a fault in params.yaml is then reported before a kernel starts
    stages = {str(stage.notebook): stage for stage in read_stages(root)}
    check_choice("notebook of a stage", str(source), stages)
    stage = stages[str(source)]
    if stage.minutes:
        print(
            f"From nothing, at the shipped parameters, `{stage.name}` takes about {stage.cost} "
            "on 2 CPU cores. docs/pipeline.md says how to measure on a GPU host.",
            flush=True,
        )
    # nbformat's jsonschema would spend 2 seconds on this grammar, for a format that it never uses.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    execute(root / stage.notebook, root / stage.executed)


if __name__ == "__main__":
    run_command(main)
