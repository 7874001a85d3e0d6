"""What the pipeline's commands share."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


def run_command(main: Callable[[], None]) -> None:
    """Show a fault of input or set-up as its message alone."""
    try:
        main()
    except (ValueError, OSError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Run it again to go on from what was finished.")


def dvc(*arguments: str, cwd: Path, capture: bool = False) -> str:
    """Run DVC, which then has no terminal to ask whether it may overwrite a file."""
    output = subprocess.PIPE if capture else None
    command = [sys.executable, "-m", "dvc", *arguments]
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output, text=True
    )
    if done.returncode:
        raise RuntimeError(f"`dvc {arguments[0]}` failed. {done.stderr or ''}".strip())
    return done.stdout or ""
