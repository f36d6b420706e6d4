"""Remembers each tool call's verdict, so that what runs is what the guards judged.

Where `tool_execution` middleware runs after `pre_tool_call`, another plugin's wrapper
can still change a call's arguments. So the bridge records each verdict with a hash of
the arguments, and looks it up in the innermost wrapper, just before the tool runs.
"""

import hashlib
import json
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from hookwire import Envelope
from hookwire_hermes._lru import LruCache

MAX_CALLS = 8192
# Some models give the same id to every call of a batch, so one id can have many
# verdicts. This is how many earlier ones are kept when another is recorded.
MAX_EARLIER_VERDICTS = 64
# This takes the place of a fingerprint when the verdict holds for any arguments.
ANY_ARGUMENTS = b""


class Verdict(NamedTuple):
    """Whether a tool may run."""

    block_message: str | None
    """The reason why the tool must not run, or None if it may."""


ALLOWED = Verdict(block_message=None)
ARGUMENTS_CHANGED = Verdict(
    "Blocked by hookwire because the arguments changed after its guards judged them. "
    "Move the in-process plugin that changes them behind the broker, "
    "or to `tool_request`."
)

# The key of the call that has passed the innermost wrapper's check in this context.
_executing_call: ContextVar[Hashable] = ContextVar(
    "hookwire_executing_call", default=None
)

_sorted_json = json.JSONEncoder(sort_keys=True, default=repr).encode


def fingerprint(args: object) -> bytes:
    """Returns a hash of a tool's arguments that ignores the order of their keys."""
    return hashlib.sha256(_sorted_json(args).encode()).digest()


def _call_key(call: Envelope) -> Hashable:
    # A call from `execute_code` has no id, but is judged and run on one thread.
    call_id = call.call_id or threading.get_ident()
    return (call.profile, call.session_id, call.tool, call_id)


def executing_call_id() -> str:
    """Returns the id of the tool call that runs in this context, if it has one."""
    key = _executing_call.get()
    return key[-1] if isinstance(key, tuple) and isinstance(key[-1], str) else ""


class VerdictCache:
    """The verdicts of the most recent tool calls. All threads share one cache."""

    def __init__(self) -> None:
        # Each call's verdicts, by the fingerprint of the arguments that were judged.
        # `lookup` reads the inner dicts without a lock, so they are never modified.
        self._verdicts: LruCache[dict[bytes, Verdict]] = LruCache(MAX_CALLS)
        self._deferred_blocks: LruCache[str] = LruCache(MAX_CALLS)

    def record_unguarded(self, call: Envelope) -> None:
        """Records that no guard judged the call, which may run with any arguments."""
        key = _call_key(call)
        if _executing_call.get() != key:
            self._verdicts.put(key, {ANY_ARGUMENTS: ALLOWED})

    def record_allowed(self, call: Envelope, args: object) -> None:
        """Records that the call may run with exactly these arguments."""
        self._record(call, args, ALLOWED)

    def record_blocked(self, call: Envelope, args: object, message: str) -> None:
        """Records that the call must not run with these arguments."""
        self._record(call, args, Verdict(block_message=message))

    def _record(self, call: Envelope, args: object, verdict: Verdict) -> None:
        key = _call_key(call)
        if _executing_call.get() == key:
            return
        args_fingerprint = fingerprint(args)

        def add_verdict(old: dict[bytes, Verdict] | None) -> dict[bytes, Verdict]:
            # An earlier unguarded call with the same id must not exempt this one.
            verdicts = {} if old is None or ANY_ARGUMENTS in old else old.copy()
            if len(verdicts) > MAX_EARLIER_VERDICTS:
                del verdicts[next(iter(verdicts))]
            verdicts[args_fingerprint] = verdict
            return verdicts

        self._verdicts.update(key, add_verdict)

    def lookup(self, call: Envelope, args: object) -> Verdict | None:
        """Returns the verdict on running with `args`, or None for an unknown call."""
        verdicts = self._verdicts.get(_call_key(call))
        if verdicts is None:
            return None
        if ANY_ARGUMENTS in verdicts:
            return ALLOWED
        return verdicts.get(fingerprint(args), ARGUMENTS_CHANGED)

    @contextmanager
    def executing(self, call: Envelope) -> Iterator[None]:
        """Records no verdicts for a call while it runs inside the innermost wrapper.

        Later versions of Hermes fire `pre_tool_call` there, after the lookup. Such a
        verdict could only be found by a later call with the same id, and would block
        that call for having other arguments.
        """
        token = _executing_call.set(_call_key(call))
        try:
            yield
        finally:
            _executing_call.reset(token)

    def defer_block(self, call: Envelope, reason: str) -> None:
        """Keeps a block from `tool_request`, which cannot block, for the next hook."""
        self._deferred_blocks.put(_call_key(call), reason)

    def take_deferred_block(self, call: Envelope) -> str | None:
        """Removes and returns the reason that `defer_block` kept, if there is one."""
        return self._deferred_blocks.pop(_call_key(call))
