"""Keeps this process in step with what plugins provide, and serves their callbacks.

One thread waits for both. It updates each profile's offers when the plan changes, and
starts a thread for each callback.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hookwire import Envelope
from hookwire._gateway import callback_depth
from hookwire._native import Client, Job, Listener, encode
from hookwire_hermes._compat import by_profile, callbacks, profiles, registries, threads
from hookwire_hermes._compat.callbacks import Callback
from hookwire_hermes._contexts import SavedContexts
from hookwire_hermes._offers import Offers
from hookwire_hermes._scopes import ScopeTracker

log = logging.getLogger("hookwire")


class _Served(NamedTuple):
    """A profile for which Hermes has loaded the bridge."""

    ctx: Any
    home: Path
    offers: Offers


class Providers:
    """The profiles of one process, with the provisions of each."""

    def __init__(self, client: Client, scopes: ScopeTracker) -> None:
        self._client = client
        self._scopes = scopes
        self._contexts = SavedContexts(client)
        self._served: dict[str, _Served] = {}
        # The bridge's context in each plugin manager that is loading another plugin.
        self._loading: list[Any] = []
        # The thread of each callback that is running, by its job's id.
        self._threads: dict[int, int] = {}
        self._listening_pid: int | None = None
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._replace_lock)

    def add(self, ctx: Any) -> None:
        """Offers, through `ctx`, the provisions of each profile that it serves."""
        homes = profiles.homes_of_process(with_others=by_profile.is_needed())
        added = {}
        for profile, home in homes.items():
            offers = Offers(self._client, self._scopes, self._contexts, ctx, profile)
            added[profile] = _Served(ctx, home, offers)
        added[profiles.home_profile()].offers.wait_for_plugins()

        with self._lock:
            for profile, served in added.items():
                if profile in self._served:
                    self._served[profile].offers.withdraw()
                self._served[profile] = served
            self._update()
        # A plugin that Hermes loads later must find its names free, and keep them.
        registries.around_plugin_loads(ctx, lambda: self._standing_aside(ctx))
        if hasattr(ctx, "on_unload"):
            ctx.on_unload(lambda: self._remove(ctx))
        self._listen()

    def problems(self, profile: str) -> dict[str, list[str]]:
        """Says, by plugin, what a profile is not offered. `doctor` calls this."""
        served = self._served.get(profile)
        return {} if served is None else served.offers.problems

    def note_turn(self, turn: Envelope) -> None:
        """Gets ready for callbacks about a turn that is beginning on this thread."""
        if self._served:
            self._listen()
            self._contexts.note_turn(turn)

    def _listen(self) -> None:
        """Starts the thread, unless this process has it. A fork's child has none."""
        if self._listening_pid == os.getpid():
            return
        with self._lock:
            if self._listening_pid != os.getpid():
                self._listening_pid = os.getpid()
                _start_thread("hookwire-plans", self._follow, self._client.listen())

    def _replace_lock(self) -> None:
        self._lock = threading.RLock()

    def _update(self) -> None:
        with self._lock:
            for profile, served in self._served.items():
                try:
                    if served.ctx not in self._loading:
                        served.offers.update()
                except Exception:
                    log.exception("cannot offer the provisions of profile %r", profile)

    @contextmanager
    def _standing_aside(self, ctx: Any) -> Iterator[None]:
        """Offers nothing through `ctx` meanwhile, even if the plan changes."""
        with self._lock:
            self._loading.append(ctx)
            self._withdraw(ctx)
        try:
            yield
        finally:
            with self._lock:
                self._loading.remove(ctx)
                self._update()

    def _withdraw(self, ctx: Any) -> None:
        with self._lock:
            for served in self._served.values():
                if served.ctx is ctx:
                    served.offers.withdraw()

    def _remove(self, ctx: Any) -> None:
        with self._lock:
            self._withdraw(ctx)
            served = self._served.items()
            self._served = {name: it for name, it in served if it.ctx is not ctx}

    def _follow(self, jobs: Listener) -> None:
        for job in jobs:
            if job.kind == "plan":
                self._update()
                job.finish("allow", "", None, [])
            elif job.kind == "cancel":
                self._interrupt(job.id)
            else:
                try:
                    _start_thread("hookwire-callback", self._serve, job)
                except RuntimeError as error:
                    _fail(job, error)

    def _interrupt(self, job_id: int) -> None:
        with self._lock:
            if job_id in self._threads:
                threads.set_interrupted(self._threads[job_id], is_on=True)

    def _serve(self, job: Job) -> None:
        self._threads[job.id] = threading.get_ident()
        try:
            if job.is_wanted:
                callback = Callback(**job.describe())
                result = self._contexts.of(callback).run(lambda: self._run(callback))
                job.finish("allow", "", encode(result), [])
        except BaseException as error:
            _fail(job, error)
        finally:
            with self._lock:
                # A later thread may get the same id.
                threads.set_interrupted(self._threads.pop(job.id), is_on=False)

    def _run(self, callback: Callback) -> object:
        served = self._served.get(callback.profile)
        if served is None:
            raise PermissionError("this process does not serve the event's profile")
        profiles.enter(callback.profile, served.home)
        callback_depth.set(callback.depth + 1)
        name = callback.host_id
        ctx = registries.context_for(served.ctx, name=name, key=name)
        return callbacks.run(ctx, callback)


def _start_thread(name: str, target: Any, argument: object) -> None:
    threading.Thread(target=target, args=[argument], name=name, daemon=True).start()


def _fail(job: Job, error: BaseException) -> None:
    job.finish("error", f"{type(error).__name__}: {error}", None, [])
