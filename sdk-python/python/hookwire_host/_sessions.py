"""What the host remembers from one hook of a session to the next."""

import contextvars
import threading
import time
from collections.abc import Callable

from hookwire import Event
from hookwire_hermes._recent import Recent
from hookwire_host import _callback

MAX_SESSIONS = 4096
TURN_CLOSES = ("post_llm_call", "on_session_end")
SESSION_CLOSE = "on_session_finalize"


class Closes:
    """Hermes closes a turn once at most, so a plugin must not get both the broker's close and Hermes's own."""

    def __init__(self) -> None:
        self._was_synthetic: Recent[bool] = Recent(MAX_SESSIONS * len(TURN_CLOSES))

    def is_second(self, event: Event) -> bool:
        if event.late and event.hook in (*TURN_CLOSES, SESSION_CLOSE):
            return True
        if event.hook not in TURN_CLOSES or not event.turn_id:
            return False
        # A tracked close comes as a call, which does not pass the part of the broker that flags it as late.
        key = (event.hook, event.session_id, event.turn_id)
        if self._was_synthetic.get(key) not in (None, event.synthetic):
            return True
        self._was_synthetic.put(key, event.synthetic)
        return False


class Contexts:
    """Each session's context variables. In Hermes they last because a turn's hooks share a thread."""

    def __init__(self) -> None:
        self._at_load = contextvars.copy_context()
        self._sessions: Recent[_Context] = Recent(MAX_SESSIONS)
        self._lock = threading.Lock()

    def run(self, session: str, function: Callable[[], object]) -> object:
        context = self._take(session)
        try:
            return context.variables.run(function)
        finally:
            context.taken_at = None

    def forget(self, session: str) -> None:
        self._sessions.pop(session)

    def _take(self, session: str) -> "_Context":
        """The very same context where possible, since a variable can be reset only in the one where it was set."""
        with self._lock:
            context, now = self._sessions.get(session) or _Context(self._at_load), time.monotonic()
            if (taken_at := context.taken_at) is not None:
                # Only one thread can be in a context. The other gets a copy, as a parallel tool does in Hermes,
                # and the copy takes the place of a context whose holder is stuck.
                context = _Context(context.variables)
            if taken_at is None or now - taken_at >= _callback.PATIENCE:
                self._sessions.put(session, context)
            context.taken_at = now
            return context


class _Context:
    def __init__(self, copied: contextvars.Context) -> None:
        self.variables = copied.copy()
        self.taken_at: float | None = None
