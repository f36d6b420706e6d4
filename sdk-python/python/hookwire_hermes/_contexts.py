"""Remembers the context of each event about which a plugin may call back."""

from collections.abc import Iterator
from contextlib import contextmanager

from hookwire import Envelope
from hookwire._native import Client
from hookwire_hermes._compat.callbacks import Callback
from hookwire_hermes._compat.threads import SavedContext
from hookwire_hermes._lru import LruCache

MAX_SESSIONS = 1024


class SavedContexts:
    """The contexts of recent turns, and of the invocations that are under way.

    A context says which chat to ask for an approval, and holds the profile's secrets.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._by_session: LruCache[SavedContext] = LruCache(MAX_SESSIONS)
        self._by_call: dict[tuple[str, str, str], SavedContext] = {}

    def note_turn(self, turn: Envelope) -> None:
        """Saves the context of a turn that is beginning on this thread."""
        if turn.session_id and self._client.has_callbacks():
            self._by_session.put((turn.profile, turn.session_id), SavedContext())

    @contextmanager
    def during(self, invocation: Envelope) -> Iterator[None]:
        """Saves this thread's context while it waits for an invocation."""
        key = (invocation.profile, invocation.session_id, invocation.call_id)
        if self._client.has_callbacks():
            self._by_call[key] = SavedContext()
        try:
            yield
        finally:
            self._by_call.pop(key, None)

    def of(self, callback: Callback) -> SavedContext:
        """Returns the context of a callback's event, or else that of this thread."""
        session = (callback.profile, callback.session_id)
        saved = self._by_call.get((*session, callback.call_id))
        return saved or self._by_session.get(session) or SavedContext()
