"""One Jupyter kernel for many notebooks.

DVC starts a process for each stage. A kernel of its own would spend longer importing pandas,
SciPy and seaborn than a result notebook spends computing, so stages can borrow a running one.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import psutil
from jupyter_client import AsyncKernelClient, AsyncKernelManager, KernelManager
from jupyter_client.provisioning import LocalProvisioner

LENT = "TI_LENT_KERNEL"  # "<process id> <connection file>"


@contextlib.contextmanager
def lend_kernel() -> Iterator[None]:
    """Keep a kernel for this process and its children, unless a parent already does."""
    if LENT in os.environ:
        yield
        return
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # the user may have a `python3` kernel elsewhere
    with tempfile.TemporaryDirectory() as private:  # sockets there, where TCP is open to all
        owner = KernelManager(
            transport="ipc", ip=f"{private}/kernel", connection_file=f"{private}/kernel.json"
        )
        # It would log its own shutdown as an error.
        owner.start_kernel(extra_arguments=["--log-level=CRITICAL", "--HistoryManager.enabled=0"])
        try:
            assert isinstance(owner.provisioner, LocalProvisioner)
            os.environ[LENT] = f"{owner.provisioner.pid} {owner.connection_file}"
            yield
        finally:
            os.environ.pop(LENT, None)
            owner.shutdown_kernel()


class BorrowedClient(AsyncKernelClient):
    async def is_alive(self) -> bool:
        """The lent kernel's process is asked, since a busy machine can miss a heartbeat."""
        try:
            process = psutil.Process(int(os.environ[LENT].split()[0]))
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class BorrowedKernel(AsyncKernelManager):
    """The lent kernel, as papermill's manager of a new one."""

    def __init__(self) -> None:
        super().__init__(owns_kernel=False)
        self.connected = BorrowedClient(parent=self)

    def start_kernel(self, *_: Any, **__: Any) -> Any:
        self.connected.load_connection_file(os.environ[LENT].split(" ", 1)[1])

    def client(self, **_: Any) -> Any:
        return self.connected

    async def forget(self, **_: Any) -> None:
        """Drop the names of the notebook before. Imported modules stay loaded."""
        await self.connected.execute("get_ipython().reset()", silent=True, reply=True)
