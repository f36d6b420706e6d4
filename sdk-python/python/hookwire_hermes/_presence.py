"""Shows `hookwire doctor` in which profiles this process has loaded the bridge.

The file `data/hermes.loaded/PID` lists them, one on each line. The process keeps the file locked, so that a file left
by an earlier process with the same id proves nothing.
"""

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path

log = logging.getLogger("hookwire")

# A younger file may be one that its process is about to lock.
ABANDONED_AFTER_SECONDS = 60


class Presence:
    def __init__(self) -> None:
        home = Path(os.environ.get("HOOKWIRE_HOME") or "~/.hookwire").expanduser()
        self._folder = home / "data" / "hermes.loaded"
        self._descriptor: int | None = None
        self._profiles: list[str] = []

    def add(self, profile: str) -> None:
        self._profiles.append(profile)
        self._write()

    def remove(self, profile: str) -> None:
        self._profiles.remove(profile)
        self._write()

    def _write(self) -> None:
        try:
            if self._descriptor is None:
                self._descriptor = self._open()
            os.ftruncate(self._descriptor, 0)
            os.pwrite(self._descriptor, "".join(f"{profile}\n" for profile in self._profiles).encode(), 0)
        except OSError as error:
            log.warning("`hookwire doctor` will not see that this process is guarded: %s", error)

    def _open(self) -> int:
        """The descriptor stays open, and the file locked, until the process ends."""
        for folder in (self._folder.parents[1], self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._remove_abandoned()
        descriptor = os.open(self._folder / str(os.getpid()), os.O_WRONLY | os.O_CREAT, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor

    def _remove_abandoned(self) -> None:
        for path in self._folder.iterdir():
            # The lock fails while the file's process lives, and another process may remove the file first.
            with contextlib.suppress(OSError), path.open() as file:
                if time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
