"""The client through which a host sends its hooks to the broker.

A host that applies each decision as given needs only `Gateway.fire`. A host that may
overrule a decision takes the steps itself: `wants`, then `decide` and `settle` for an
event that must be decided, or `emit` for any other.
"""

import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from hookwire._native import Client, Decision

# How many callbacks have led to the code that runs in this context. The native client
# puts this on each event, so that the broker can end a loop of callbacks.
callback_depth: ContextVar[int] = ContextVar("hookwire_callback_depth", default=0)


class Envelope(NamedTuple):
    """An event's hook, profile and ids. Any of the ids may be empty."""

    # The native client reads these fields by position, so their order is fixed.
    hook: str
    profile: str
    session_id: str = ""
    turn_id: str = ""
    call_id: str = ""
    parent_session_id: str = ""
    tool: str = ""

    @classmethod
    def of(cls, hook: str, profile: str, payload: Mapping[str, Any]) -> "Envelope":
        """Builds an envelope from a payload that names its ids as Hermes does."""
        return cls(
            hook=hook,
            profile=profile,
            session_id=str(payload.get("session_id") or ""),
            turn_id=str(payload.get("turn_id") or ""),
            call_id=str(payload.get("tool_call_id") or ""),
            parent_session_id=str(payload.get("parent_session_id") or ""),
            tool=str(payload.get("tool_name") or ""),
        )


class Gateway:
    """One process's connection to the broker, which all its threads can share.

    The gateway reconnects by itself, even after a fork. Each method encodes the payload
    before it returns, so the caller is free to change the payload afterwards. Fields
    that no plugin wants are not encoded.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Creates a gateway, whether or not a broker is running.

        `home` is the broker's home folder, by default $HOOKWIRE_HOME or ~/.hookwire.
        Plugins see `labels` on every event from this gateway.
        """
        self._client = Client(home, dict(labels or {}))

    @property
    def is_live(self) -> bool:
        """Whether the broker is connected, and not known to be unresponsive."""
        return self._client.is_live()

    def ignores(self, hook: str) -> bool:
        """Returns True only if it is certain that no profile wants this hook.

        Ask this first if finding out an event's profile takes time.
        """
        return self._client.ignores(hook)

    def wants(self, envelope: Envelope) -> tuple[bool, bool]:
        """Returns whether the event must be decided, and whether it is observed."""
        return self._client.wants(envelope.profile, envelope.hook, envelope.tool)

    def fire(self, hook: str, profile: str, payload: dict[str, Any]) -> Decision:
        """Has an event decided if any plugin must decide it, and then publishes it.

        Observers are told that the decision was applied, so the host must apply it.
        """
        envelope = Envelope.of(hook, profile, payload)
        is_decided, _ = self.wants(envelope)
        decision = self.decide(envelope, payload)
        # The plan can change between the two calls above. Steps in the decision show
        # that plugins took part, whatever `wants` said.
        if is_decided or decision.steps:
            self.settle(decision, payload)
        else:
            self.emit(envelope, payload)
        return decision

    def decide(self, envelope: Envelope, payload: dict[str, Any]) -> Decision:
        """Asks the deciding plugins. Pass the outcome to `settle` afterwards.

        The call returns within the hook's budget, whatever the broker does.
        """
        return self._client.decide(envelope, payload)

    def probe(self, envelope: Envelope) -> str:
        """Tests the connection with an event that the broker always blocks.

        The broker asks no plugin and counts nothing. Returns the block's message, or
        raises ConnectionError if the broker does not answer.
        """
        return self._client.probe(envelope)

    def undecided(self, envelope: Envelope, why: str) -> Decision:
        """Applies the failure policy to an event that could not be passed to `decide`.

        The result is the decision that follows if every deciding plugin fails.
        """
        return self._client.undecided(envelope, why)

    def settle(self, applied: Decision, payload: dict[str, Any]) -> None:
        """Publishes a decided event, with the outcome that the host really applied."""
        closing_profile = self._client.settle(applied, payload)
        if closing_profile is not None:
            self._linger(closing_profile)

    def emit(self, envelope: Envelope, payload: dict[str, Any]) -> None:
        """Publishes an event to its observers, if any, without waiting for them."""
        is_closing_event = self._client.emit(envelope, payload)
        if is_closing_event:
            self._linger(envelope.profile)

    def flush(self, timeout: float = 5.0) -> bool:
        """Waits until the broker has every published event.

        Returns False if that takes longer than `timeout` seconds.
        """
        return self._client.flush(timeout)

    def close(self, timeout: float = 1.0) -> bool:
        """Flushes and disconnects, as also happens when the process exits.

        Returns False if some events were not sent. A later call connects again.
        """
        return self._client.close(timeout)

    def _linger(self, profile: str) -> None:
        """Gives the broker up to 50 ms to receive a closing event.

        A host may call `os._exit` right after such an event, which would skip the flush
        at exit. An event loop must never be stalled, so its thread does not wait.
        """
        if not is_on_event_loop():
            self._client.linger(profile)


def is_on_event_loop() -> bool:
    """Returns whether waiting on this thread would stall an asyncio loop."""
    # Importing asyncio is slow, and no loop can be running unless it has been imported.
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None
