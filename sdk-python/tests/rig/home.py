"""A throwaway home folder, which outlives every process that uses it."""

import os
import tempfile
from contextlib import suppress

import psutil

from rig import until


class TemporaryHome(tempfile.TemporaryDirectory):
    """A temporary folder that ends the processes that use it before it is removed.

    Hosts start processes that outlive them, in sessions of their own: Hermes does so
    for each kanban worker. Such a process would write while the folder is removed.
    """

    def __init__(self):
        # A socket's path must be short, which pytest's own folders are not.
        super().__init__(dir="/tmp")

    def cleanup(self):
        until(lambda: not self._kill_users(), f"no process uses {self.name}")
        super().cleanup()

    def _kill_users(self):
        """Kills each process whose environment names the folder, and counts them.

        The name is random, so only a process that the test has started can have it.
        """
        killed = 0
        for process in psutil.process_iter():
            # A process may have ended, or may be another user's.
            with suppress(psutil.Error):
                values = process.environ().values()
                if process.pid != os.getpid() and any(self.name in it for it in values):
                    process.kill()
                    killed += 1
        return killed
