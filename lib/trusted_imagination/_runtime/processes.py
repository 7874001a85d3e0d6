"""One worker process, from both ends of its line.

A worker is a new interpreter. So it inherits no OpenGL state, never re-runs the user's script,
and leaves the user's environment alone. With one thread each, their number changes no result.
"""

import contextlib
import ctypes
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "LP_NUM_THREADS": "0",  # Mesa then draws in the calling thread
}
SETUP_SECONDS = 120.0  # on top of the time-out, for the imports and the scene that begin a job
PR_SET_PDEATHSIG = 1

_driver: Connection  # set in a worker


class Lost(Exception):
    """The worker has died or hung, and is now ended. The message says which."""


class Process:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            program = f"import {__name__} as p; p._work({theirs.fileno()})"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the driver, which ends its workers
            )
        self._socket.setblocking(True)  # whatever the user's default time-out for sockets
        self.line = Connection(os.dup(self._socket.fileno()))
        self._timeout = self._deadline = 0.0

    def prepare(self, function: bytes, timeout: float) -> None:
        """Give it the pickled function for its jobs, and the seconds that it may stay silent."""
        self._timeout = timeout
        # A worker may also freeze halfway through a long message.
        limit = struct.pack("ll", int(min(timeout + SETUP_SECONDS + 1, 1e8)), 0)
        for direction in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            self._socket.setsockopt(socket.SOL_SOCKET, direction, limit)
        self._send(function)

    def warm_up(self, function: Callable[[], object]) -> None:
        """It runs this before its first job. An error is left for that job to meet again."""
        self._send(cloudpickle.dumps(_Function(function, at_once=True)))

    def start(self, job: Any) -> None:
        self._send(pickle.dumps(job), allowance=SETUP_SECONDS)

    def reply(self, answer: Any) -> None:
        self._send(pickle.dumps(answer))

    def _send(self, message: bytes, allowance: float = 0) -> None:
        try:
            self.line.send_bytes(message)
        except OSError:
            self._kill()  # `receive` then reports it
        self._deadline = time.monotonic() + self._timeout + allowance

    def receive(self) -> tuple[str, Any]:
        try:
            message = self.line.recv_bytes()
        except BlockingIOError:
            raise self._hung() from None
        except (EOFError, OSError):
            self.end()
            raise Lost(f"died (exit code {self._process.returncode})") from None
        self._deadline = time.monotonic() + self._timeout
        return pickle.loads(message)

    def check(self, silent_until: float) -> None:
        if silent_until > self._deadline:
            raise self._hung()

    def _hung(self) -> Lost:
        self.end()
        return Lost(f"hung (silent for over {self._timeout:g} s)")

    def _kill(self) -> None:
        if self._process.returncode is None:  # until it is waited for, its id is no one else's
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with all that it started

    def end(self) -> None:
        self._kill()
        self._process.wait()
        self.line.close()
        self._socket.close()


def ask(question: Any) -> Any:
    """In a worker: the driver's answer."""
    _driver.send(("question", question))
    return _driver.recv()


def tell(note: Any) -> None:
    """In a worker: pass a note to the driver."""
    _driver.send(("note", note))


def beat() -> None:
    """In a worker: show that the job is getting on, as every question and note does."""
    _driver.send(("beat", None))


def pack(function: Any) -> bytes:
    return cloudpickle.dumps(_Function(function))


class _Function:
    def __init__(self, call: Any, *, at_once: bool = False) -> None:
        self.call, self.at_once = call, at_once


def _work(descriptor: int) -> None:
    global _driver
    _driver = Connection(descriptor)
    # The kernel ends us with the driver, even in a C call that never lets a thread of ours run.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    hung_up = select.poll()
    hung_up.register(descriptor, select.POLLHUP)
    function: Any = None
    try:
        while not hung_up.poll(0):  # a driver killed before that may have left a job in the line
            message = _driver.recv()
            if not isinstance(message, _Function):
                _driver.send(("result", function(message)))
            elif message.at_once:
                with contextlib.suppress(Exception):
                    message.call()
            else:
                function = message.call
    except BaseException as error:
        with contextlib.suppress(OSError):  # the driver is gone
            _driver.send_bytes(_packed(error))
    os._exit(1)  # OpenGL's finalisers only make noise


def _packed(error: BaseException) -> bytes:
    """An error that cannot travel goes as text, so that it is never taken for a death."""
    where = f"In a worker:\n{''.join(traceback.format_tb(error.__traceback__))}"
    stand_in = RuntimeError(f"{type(error).__name__}: {error}")
    for each in (error, stand_in):
        each.add_note(where)
    if isinstance(error, Exception):  # a job's `sys.exit` must not end the driver in silence
        with contextlib.suppress(Exception):
            pickle.loads(message := cloudpickle.dumps(("error", error)))
            return message
    return pickle.dumps(("error", stand_in))
