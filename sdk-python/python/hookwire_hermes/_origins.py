"""Remembers who asked for each turn, and through which platform.

Hermes says so only when a turn begins. Guards need it for each of the turn's calls,
even if they were started after that.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from hookwire import Envelope
from hookwire_hermes._lru import LruCache
from hookwire_hermes._scopes import CACHE_CAPACITY

# The hooks that tell a turn's origin.
ORIGIN_HOOKS = ("pre_llm_call", "subagent_start")
# The hooks about model requests, to whose payloads the bridge adds `sender_id`.
REQUEST_HOOKS = ("llm_request", "post_api_request", "post_auxiliary_call")

_UNKNOWN = {"sender_id": "", "platform": ""}


class OriginTracker:
    """The origins of the most recent turns. All threads share one tracker."""

    def __init__(self) -> None:
        self._origins: LruCache[Mapping[str, Any]] = LruCache(CACHE_CAPACITY)

    def note(self, envelope: Envelope, arguments: Mapping[str, Any]) -> None:
        """Takes in one of the `ORIGIN_HOOKS`."""
        if envelope.hook == "subagent_start":
            # A subagent works for whoever asked its parent.
            child = (envelope.profile, arguments.get("child_session_id"))
            self._origins.put(child, self.of(envelope))
            return

        origin = None
        if arguments.get("platform") == "subagent":
            origin = self._origins.get((envelope.profile, envelope.session_id))
        if origin is None:
            origin = {name: arguments.get(name) or "" for name in _UNKNOWN}
        self._origins.put(turn_key(envelope), origin)

    def of(self, envelope: Envelope) -> Mapping[str, Any]:
        """Returns the `sender_id` and the `platform` of an event's turn."""
        return self._origins.get(turn_key(envelope)) or _UNKNOWN


def turn_key(envelope: Envelope) -> Hashable:
    """Returns a key for an event's turn."""
    # Early versions of Hermes have no ids for turns.
    return (envelope.profile, envelope.turn_id or envelope.session_id)
