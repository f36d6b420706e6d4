"""Gives a plugin's code the surroundings of the Hermes process that sent the event.

Inside Hermes, a plugin reads the working directory and a kanban worker's variables from
its own process. One sidecar serves many such processes at once, so here both belong to
the call, and not to the process.
"""

import ctypes
import functools
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from hookwire import Event, HostError
from hookwire_hermes._labels import WORKER_VARIABLES
from hookwire_host._sessions import SessionContexts

# The flag of `unshare` that gives a thread a working directory of its own, on Linux.
CLONE_FS = 0x200

_event: ContextVar[Event | None] = ContextVar("hookwire_event", default=None)


class Surroundings:
    """With `follows_folder`, each call runs in the folder of its event's source."""

    def __init__(self, *, follows_folder: bool) -> None:
        self._follows_folder = follows_folder
        self.sessions = SessionContexts()
        self._first_folder = os.getcwd()
        self.latest_event: Event | None = None
        # The event that each thread is handling.
        self._events: dict[int, Event] = {}
        self._thread = threading.local()
        # The folder of each call that has to share the process's working directory.
        self._shared_folders: dict[int, str] = {}

    def event(self) -> Event | None:
        """Returns the event being handled.

        A plugin's own thread has none. It most likely works for a call that is under
        way, and otherwise gets the latest event. Raises `HostError` if it could be
        working for either of two sessions.
        """
        if event := _event.get():
            return event
        under_way = list(self._events.copy().values())
        if len({(event.profile, event.session_id) for event in under_way}) > 1:
            raise HostError(
                "a thread of the plugin's own has called back while the plugin serves "
                "several sessions; start the thread with `contextvars.copy_context`"
            )
        return under_way[-1] if under_way else self.latest_event

    def run(self, event: Event, function: Callable[[], object]) -> object:
        """Calls the function as Hermes would have for `event`."""
        return self.sessions.run(event.session_id, lambda: self._run(event, function))

    def _run(self, event: Event, function: Callable[[], object]) -> object:
        self.latest_event = self._events[threading.get_ident()] = event
        token = _event.set(event)
        try:
            if "kanban_task" in event.labels:
                _show_worker_variables()
            if self._follows_folder:
                self._enter_folder(event)
            return function()
        finally:
            self._shared_folders.pop(threading.get_ident(), None)
            self._events.pop(threading.get_ident(), None)
            _event.reset(token)

    def _enter_folder(self, event: Event) -> None:
        folder = event.cwd or self._first_folder
        if not hasattr(self._thread, "has_own_folder"):
            unshare = getattr(ctypes.CDLL(None), "unshare", None)
            self._thread.has_own_folder = unshare is not None and unshare(CLONE_FS) == 0
        if not self._thread.has_own_folder:
            self._shared_folders[threading.get_ident()] = folder
            if len(set(self._shared_folders.copy().values())) > 1:
                event.report_problem(
                    "calls from two folders have overlapped, and this system gives a "
                    "process one working directory; if the plugin judges by that, "
                    "allow the system call `unshare`, or leave the plugin in Hermes"
                )
        try:
            os.chdir(folder)
        except OSError as error:
            raise OSError(
                f"the gateway's working directory, {folder}, cannot be entered here; "
                "mount it, or remove `cwd: event`"
            ) from error


def worker_variables() -> dict[str, str]:
    """Returns the variables of the kanban worker whose event is being handled."""
    event = _event.get()
    labels = {} if event is None else event.labels
    names = [name for name in WORKER_VARIABLES if f"env.{name}" in labels]
    return {name: labels[f"env.{name}"] for name in names}


@functools.cache
def _show_worker_variables() -> None:
    """Adds each call's `worker_variables` to `os.environ` and to child processes."""

    class Environment(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, name: str) -> Any:
            return worker_variables().get(name) or super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            return iter({**dict.fromkeys(super().__iter__()), **worker_variables()})

        def __len__(self) -> int:
            return sum(1 for _ in self)

    os.environ.__class__ = Environment
    start_process = subprocess.Popen.__init__

    @functools.wraps(start_process)
    def start_with_variables(*args: Any, **keywords: Any) -> None:
        if keywords.get("env") is None and worker_variables():
            keywords["env"] = dict(os.environ)
        start_process(*args, **keywords)

    subprocess.Popen.__init__ = start_with_variables  # type: ignore[method-assign]
