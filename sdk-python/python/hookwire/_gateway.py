"""A host's client of the broker."""

import os
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from hookwire._native import Client, Decision


class Envelope(NamedTuple):
    """Where an event belongs. Any of the ids may be empty."""

    hook: str
    profile: str
    session_id: str = ""
    turn_id: str = ""
    call_id: str = ""
    parent_session_id: str = ""
    tool: str = ""

    @classmethod
    def of(cls, hook: str, profile: str, payload: Mapping[str, Any]) -> "Envelope":
        """Takes the ids from the payload fields in which Hermes has them."""
        fields = ("session_id", "turn_id", "tool_call_id", "parent_session_id", "tool_name")
        return cls(hook, profile, *[str(payload.get(field) or "") for field in fields])


class Gateway:
    """One process's connection to the broker, for all its threads. It reconnects by itself, also after a fork.

    A payload is encoded during the call that is given it, and only as far as somebody wants it.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, labels: Mapping[str, str] | None = None) -> None:
        """`home` is $HOOKWIRE_HOME or ~/.hookwire by default. No broker need be running."""
        self._client = Client(home, dict(labels or {}))

    @property
    def is_live(self) -> bool:
        """Whether the broker is connected, and not known to be unresponsive."""
        return self._client.is_live()

    def ignores(self, hook: str) -> bool:
        """Whether it is certain that no profile wants this hook. Ask first if finding an event's profile has a cost."""
        return self._client.ignores(hook)

    def wants(self, envelope: Envelope) -> tuple[bool, bool]:
        """Whether the event must be decided, and whether it is observed."""
        return self._client.wants(envelope.profile, envelope.hook, envelope.tool)

    def fire(self, hook: str, profile: str, payload: dict[str, Any]) -> Decision:
        """Decides an event if anyone must, and publishes it. For a host that applies every decision as given."""
        envelope = Envelope.of(hook, profile, payload)
        decided, _ = self.wants(envelope)
        decision = self.decide(envelope, payload)
        if decided or decision.steps:
            self.settle(decision, payload)
        else:
            self.emit(envelope, payload)
        return decision

    def decide(self, envelope: Envelope, payload: dict[str, Any]) -> Decision:
        """Asks the deciders, within the hook's budget whatever the broker does. Afterwards `settle` it."""
        return self._client.decide(envelope, payload)

    def probe(self, envelope: Envelope) -> str:
        """Tests the way to the broker, which blocks the event without asking a plugin or counting anything.

        Returns the block's message, and raises ConnectionError if the broker does not answer.
        """
        return self._client.probe(envelope)

    def undecided(self, envelope: Envelope, why: str) -> Decision:
        """The verdict for an event that the host could not put to `decide`: each decider has failed."""
        return self._client.undecided(envelope, why)

    def settle(self, applied: Decision, payload: dict[str, Any]) -> None:
        """Publishes a decided event, with the outcome that the host really applied."""
        self._linger_if(self._client.settle(applied, payload))

    def emit(self, envelope: Envelope, payload: dict[str, Any]) -> None:
        """Publishes an event to its observers, if it has any. It never waits for them."""
        self._linger_if(self._client.emit(envelope, payload))

    def flush(self, timeout: float = 5.0) -> bool:
        """Waits until the broker has all that was published. False if that takes too long."""
        return self._client.flush(timeout)

    def close(self, timeout: float = 1.0) -> bool:
        """Flushes and says goodbye, as happens at exit. False if events were left over. A later call connects anew."""
        return self._client.close(timeout)

    def _linger_if(self, is_closing: bool) -> None:
        # A host may leave by os._exit right after a closing event, so give the broker up to 50 ms to take it.
        if is_closing and not on_event_loop():
            self._client.linger()


def on_event_loop() -> bool:
    """Whether waiting on this thread would stall an asyncio loop."""
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None
