"""Execute a notebook with papermill, and keep a copy that is the same on every run."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import nbformat
import papermill
from traitlets.config import Config

from trusted_imagination import files
from trusted_imagination.pipeline.commands import run_command
from trusted_imagination.pipeline.project import open_project


def execute(source: Path, copy: Path) -> None:
    open_project()  # a fault in params.yaml is then reported before a kernel starts
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # the user may have a `python3` kernel elsewhere
    try:
        with tempfile.TemporaryDirectory() as private:  # sockets there, where TCP is open to all
            notebook = papermill.execute_notebook(
                source,
                None,
                kernel_name="python3",
                progress_bar=False,
                stderr_file=sys.stderr,
                extra_arguments=["--log-level=CRITICAL"],  # it logs its own shutdown as an error
                config=Config(KernelManager={"transport": "ipc", "ip": f"{private}/kernel"}),
            )
    except papermill.PapermillExecutionError as error:
        raise RuntimeError(
            f"{source}, cell {error.exec_count}: {error.ename}: {error.evalue}"
        ) from None

    original = nbformat.read(source, as_version=4)
    for cell, executed in zip(original.cells, notebook.cells, strict=True):
        if cell.cell_type == "code":
            cell.execution_count = executed.execution_count
            cell.outputs = [out for out in executed.outputs if out.get("name") != "stderr"]
    with files.replacing(copy) as file:
        file.write(f"{nbformat.writes(original)}\n".encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    source = parser.parse_args().source
    execute(source, open_project().results / "notebooks" / source.name)


if __name__ == "__main__":
    run_command(main)
