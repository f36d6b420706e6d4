"""Shows `hookwire doctor` in which profiles this process has loaded the bridge.

The marker file, `data/hermes.loaded/PID` in hookwire's home, lists one profile on each
line. The process holds a lock on the file for as long as it lives. So a file that is
not locked was left by a process that has ended, even if its id has been reused.
"""

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path

log = logging.getLogger("hookwire")

# A process creates its file before it locks it, so a new file without a lock may still
# be in use.
STALE_AFTER_SECONDS = 60


def hookwire_home() -> Path:
    return Path(os.environ.get("HOOKWIRE_HOME") or "~/.hookwire").expanduser()


class MarkerFile:
    """This process's marker file. A failure to write it is only logged."""

    def __init__(self) -> None:
        self._home = hookwire_home()
        self._folder = self._home / "data" / "hermes.loaded"
        self._descriptor: int | None = None
        # A profile that is loaded twice is listed twice, and stays after one removal.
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
                self._descriptor = self._create_and_lock()
            # The lock belongs to this very file, so the file is rewritten in place.
            content = "".join(f"{profile}\n" for profile in self._profiles)
            os.ftruncate(self._descriptor, 0)
            os.pwrite(self._descriptor, content.encode(), 0)
        except OSError as error:
            log.warning(
                "`hookwire doctor` will not see that this process is guarded: %s", error
            )

    def _create_and_lock(self) -> int:
        """Returns the file's descriptor, which stays open until the process ends."""
        # `mkdir(parents=True)` would not make the parent folders private.
        for folder in (self._home, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._remove_stale_files()
        path = self._folder / str(os.getpid())
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor

    def _remove_stale_files(self) -> None:
        for path in self._folder.iterdir():
            # Two errors are expected: the lock fails while the file's process lives,
            # and another process may remove the file first.
            with contextlib.suppress(OSError), path.open() as file:
                age = time.time() - path.stat().st_mtime
                if age > STALE_AFTER_SECONDS:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
