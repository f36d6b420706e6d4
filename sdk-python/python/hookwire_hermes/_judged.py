"""Keeps what runs the same as what was judged.

Where `tool_execution` middleware runs after `pre_tool_call`, another plugin's wrapper can still change a call's
arguments. So each verdict is noted here, and looked up again in the innermost wrapper, just before the tool runs.
"""

import hashlib
import json
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hookwire import Envelope
from hookwire_hermes._recent import Recent

REMEMBERED_CALLS = 8192
# Some models give the same id to every call of a batch.
CALLS_PER_ID = 64
ANY_ARGUMENTS = b""

_past_the_check: ContextVar[Hashable] = ContextVar("hookwire_past_the_check", default=None)


def fingerprint(args: object) -> bytes:
    return hashlib.sha256(json.dumps(args, sort_keys=True, default=repr).encode()).digest()


def _key(call: Envelope) -> Hashable:
    # A call from `execute_code` has no id, but is judged and run on one thread.
    return (call.profile, call.session_id, call.tool, call.call_id or threading.get_ident())


class Judged:
    def __init__(self) -> None:
        # For each call, by the fingerprint of its arguments: the message of its block, or the empty string.
        self._verdicts: Recent[dict[bytes, str]] = Recent(REMEMBERED_CALLS)
        self._refusals: Recent[str] = Recent(REMEMBERED_CALLS)

    def note_unguarded(self, call: Envelope) -> None:
        if _past_the_check.get() != _key(call):
            self._verdicts.put(_key(call), {ANY_ARGUMENTS: ""})

    def note(self, call: Envelope, args: object, block: str) -> None:
        def add(verdicts: dict[bytes, str] | None) -> dict[bytes, str]:
            earlier = [it for it in (verdicts or {}).items() if it[0] != ANY_ARGUMENTS][-CALLS_PER_ID:]
            return dict([*earlier, (judged, block)])

        if _past_the_check.get() != _key(call):
            judged = fingerprint(args)
            self._verdicts.update(_key(call), add)

    @contextmanager
    def past_the_check(self, call: Envelope) -> Iterator[None]:
        """A verdict that comes after the check is not noted, or a later call with the same id would be held to it."""
        token = _past_the_check.set(_key(call))
        try:
            yield
        finally:
            _past_the_check.reset(token)

    def objection(self, call: Envelope, args: object) -> str | None:
        """Why the call must not run with these arguments; the empty string if it may; None if it was never judged."""
        verdicts = self._verdicts.get(_key(call))
        if verdicts is None:
            return None
        if ANY_ARGUMENTS in verdicts:
            return ""
        changed = (
            "Blocked by hookwire because the arguments changed after its guards judged them. "
            "Move the in-process plugin that changes them behind the broker, or to `tool_request`."
        )
        return verdicts.get(fingerprint(args), changed)

    def refuse_later(self, call: Envelope, reason: str) -> None:
        """`tool_request` cannot block, so its block waits for the `pre_tool_call` that follows."""
        self._refusals.put(_key(call), reason)

    def take_refusal(self, call: Envelope) -> str | None:
        return self._refusals.pop(_key(call))
