"""Start processes, hang them, and see them end."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import psutil

PATIENCE = 180  # seconds; only a failing test waits that long


def hang(sign):
    """Leave this process's id in `sign`, and sleep."""
    sign.with_suffix(".new").write_text(str(os.getpid()))
    sign.with_suffix(".new").rename(sign)
    time.sleep(10 * PATIENCE)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)


def ended(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


@contextlib.contextmanager
def python(*arguments, env=None, **options):
    """Python, in a process group of its own, that can import the tests' modules."""
    ours = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(path for path in sys.path if "stand_in" not in path),
    }
    command = [sys.executable, *map(str, arguments)]
    # A background job ignores Ctrl-C, and so would its children.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = psutil.Popen(
        command, env=os.environ | ours | (env or {}), process_group=0, text=True, **options
    )
    signal.signal(signal.SIGINT, before)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()
