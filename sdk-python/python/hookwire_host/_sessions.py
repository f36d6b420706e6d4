"""The state that makes a session look the same to a plugin as it would in Hermes.

A plugin sees each turn close once, and keeps its context variables from one hook of a
session to the next. Only the most recent sessions are remembered.
"""

import contextvars
import threading
import time
from collections.abc import Callable

from hookwire import Event
from hookwire_hermes._lru import LruCache
from hookwire_host import _callback

MAX_SESSIONS = 4096
TURN_CLOSING_HOOKS = ("post_llm_call", "on_session_end")
SESSION_CLOSING_HOOK = "on_session_finalize"
CLOSING_HOOKS = (*TURN_CLOSING_HOOKS, SESSION_CLOSING_HOOK)


class CloseDeduplicator:
    """Detects the second of two closing events for the same turn or session.

    The broker makes a synthetic closing event when Hermes sends none, and Hermes's own
    may still arrive after that. Plugins that were written for Hermes expect only one.
    """

    def __init__(self) -> None:
        # Whether the first close of each turn was synthetic, by hook, session and turn.
        self._first_was_synthetic: LruCache[bool] = LruCache(
            MAX_SESSIONS * len(TURN_CLOSING_HOOKS)
        )

    def is_duplicate(self, event: Event) -> bool:
        """Returns whether to drop the event, and remembers a turn's first close."""
        if event.late and event.hook in CLOSING_HOOKS:
            return True
        if event.hook not in TURN_CLOSING_HOOKS or not event.turn_id:
            return False

        # The broker marks only observed events as late. A tracked close arrives as a
        # call, so it is compared with the turn's first close here.
        key = (event.hook, event.session_id, event.turn_id)
        first_was_synthetic = self._first_was_synthetic.get(key)
        if first_was_synthetic is not None and first_was_synthetic != event.synthetic:
            return True
        self._first_was_synthetic.put(key, event.synthetic)
        return False


class _SessionContext:
    """A set of context variables, which one thread at a time can use."""

    def __init__(self, copy_of: contextvars.Context) -> None:
        self.variables = copy_of.copy()
        self.in_use_since: float | None = None


class SessionContexts:
    """Keeps the context variables of each session.

    In Hermes the variables last because a turn's hooks share a thread. In a sidecar,
    each hook may run on a different thread.
    """

    def __init__(self) -> None:
        self._initial_variables = contextvars.Context()
        self._contexts: LruCache[_SessionContext] = LruCache(MAX_SESSIONS)
        # The lock keeps two threads from both finding a context free, and entering it.
        self._lock = threading.Lock()

    def start_from_here(self) -> None:
        """Starts each session with the variables that the plugin has set so far."""
        self._initial_variables = contextvars.copy_context()

    def run(self, session_id: str, function: Callable[[], object]) -> object:
        """Calls the function with the session's context variables."""
        context = self._acquire(session_id)
        try:
            return context.variables.run(function)
        finally:
            # Only the thread that acquired the context writes this, so no lock is
            # needed.
            context.in_use_since = None

    def forget(self, session_id: str) -> None:
        self._contexts.pop(session_id)

    def _acquire(self, session_id: str) -> _SessionContext:
        """Returns the session's own context if it is free, and otherwise a copy.

        A copy will not always do, because a variable can be reset only in the very
        context in which it was set.
        """
        with self._lock:
            now = time.monotonic()
            context = self._contexts.get(session_id)
            if context is None:
                context = _SessionContext(copy_of=self._initial_variables)

            # The holder clears this field without the lock, so it is read only once.
            in_use_since = context.in_use_since
            if in_use_since is None:
                self._contexts.put(session_id, context)
            else:
                # A parallel tool gets a copy in Hermes too. The copy is thrown away
                # afterwards, unless the holder is stuck and may never let go.
                context = _SessionContext(copy_of=context.variables)
                if now - in_use_since >= _callback.STUCK_AFTER_SECONDS:
                    self._contexts.put(session_id, context)
            context.in_use_since = now
            return context
