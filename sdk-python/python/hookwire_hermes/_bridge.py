"""Handles each hook that Hermes fires: asks the broker, and applies its decision.

`Bridge.handle` never raises. Hermes would log the exception and carry on, which would
let a guarded call through. An error in the bridge follows the failure policy instead.

A tool call reaches the bridge up to three times, each on the thread of the call:

1. `tool_request` middleware may rewrite the arguments, but cannot block.
2. `pre_tool_call` asks the guards, and records their verdict.
3. `tool_execution` middleware checks that the arguments have not changed since.

In later versions of Hermes, a model's own calls take the second step inside the third.
"""

import copy
import json
import logging
import operator
import threading
from collections.abc import Callable
from typing import Any

from hookwire import Decision, Envelope, Gateway
from hookwire._gateway import is_on_event_loop
from hookwire_hermes import _directives, _payloads, _refusals
from hookwire_hermes._compat import approvals, folders, tool_calls
from hookwire_hermes._lru import LruCache
from hookwire_hermes._marker_file import MarkerFile
from hookwire_hermes._origins import (
    ORIGIN_HOOKS,
    REQUEST_HOOKS,
    OriginTracker,
    turn_key,
)
from hookwire_hermes._providers import Providers
from hookwire_hermes._retries import RetryCounter
from hookwire_hermes._scopes import SCOPE_DEFINING_HOOKS, ScopeTracker
from hookwire_hermes._verdicts import MAX_CALLS, VerdictCache, fingerprint

log = logging.getLogger("hookwire")

BRIDGE_FAILED = "Blocked by hookwire because its bridge failed. Read Hermes's log."
# The reason codes which mean that the broker failed, rather than a plugin.
BROKER_FAILURES = ("broker_unreachable", "broker_timeout")
MAX_BACKGROUND_CALLS = 64
# `hookwire doctor` pretends to call this tool, which does not exist and is always
# blocked.
PROBE_TOOL = "hookwire_probe"

_failure_of_step = operator.itemgetter(1)


class Bridge:
    """The state that all profiles and threads of one Hermes process share.

    With `bypass`, calls go ahead unguarded while the broker is down.
    """

    def __init__(self, gateway: Gateway, *, bypass: bool) -> None:
        self._gateway = gateway
        self._bypass = bypass
        self._scopes = ScopeTracker()
        self._verdicts = VerdictCache()
        self._origins = OriginTracker()
        # The message of each blocked model request, by the thread that is to send it.
        self._blocked_requests: LruCache[str] = LruCache(MAX_CALLS)
        self._retries = RetryCounter()
        self._background_permits = threading.BoundedSemaphore(MAX_BACKGROUND_CALLS)
        self.marker_file = MarkerFile()
        self.providers = Providers(gateway._client, self._scopes)

    def handle(self, hook: str, arguments: dict[str, Any]) -> object:
        """Handles one hook, and returns the directive for Hermes or None."""
        envelope = None
        try:
            if hook == "llm_request":
                self._blocked_requests.pop(threading.get_ident())
            if hook not in SCOPE_DEFINING_HOOKS and self._gateway.ignores(hook):
                return None
            envelope = self._scopes.envelope(hook, arguments)
            return self._handle(envelope, arguments)
        except Exception as error:
            log.exception("the bridge failed on %s", hook)
            return self._apply_failure_policy(hook, envelope, arguments, error)

    def _handle(self, envelope: Envelope, arguments: dict[str, Any]) -> object:
        hook = envelope.hook
        if hook == "pre_tool_call":
            return self._handle_tool_call(envelope, arguments)
        if hook in ORIGIN_HOOKS:
            self._origins.note(envelope, arguments)
        if hook == "pre_llm_call":
            self.providers.note_turn(envelope)

        is_decided, is_observed = self._gateway.wants(envelope)
        if not is_decided and not is_observed:
            return None
        if hook == "api_request_error":
            arguments = self._retries.annotate(envelope, arguments)
        payload = _payloads.from_arguments(hook, arguments)

        if not is_decided:
            self._gateway.emit(envelope, payload)
            return None
        if hook in REQUEST_HOOKS:
            sender = self._origins.of(envelope)["sender_id"]
            payload = {**payload, "sender_id": sender}
        if not _directives.is_supported(hook) and is_on_event_loop():
            self._track_in_background(envelope, payload)
            return None
        decision = self._decide(envelope, payload)
        if hook == "llm_request" and decision.verdict == "ask":
            decision = _ask_about_request(envelope, decision)
        return self._apply(envelope, decision, payload)

    def _track_in_background(self, envelope: Envelope, payload: dict[str, Any]) -> None:
        """Calls the plugins that track a hook, without waiting for them.

        Their answers change nothing, and waiting on the event loop stalls every chat.
        """
        # The thread encodes the payload later, after this hook has returned.
        payload_copy = dict(payload)

        def call_trackers() -> None:
            try:
                self._gateway.decide(envelope, payload_copy)
            finally:
                self._background_permits.release()

        # Publishing from this thread keeps the event in order for its observers.
        self._gateway.emit(envelope, payload)
        if not self._background_permits.acquire(blocking=False):
            log.warning(
                "skipped the trackers of %s, because %d calls are waiting",
                envelope.hook,
                MAX_BACKGROUND_CALLS,
            )
            return
        threading.Thread(
            target=call_trackers, name="hookwire-track", daemon=True
        ).start()

    # Deciding and applying

    def _decide(self, envelope: Envelope, payload: dict[str, Any]) -> Decision:
        """Asks the broker. With `bypass`, a failure of the broker blocks nothing."""
        if self._bypass and not self._gateway.is_live:
            decision = self._gateway.undecided(envelope, "HOOKWIRE_BYPASS=1")
            return _waive(envelope, decision)
        decision = self._gateway.decide(envelope, payload)
        if self._bypass and _broker_failed(decision):
            return _waive(envelope, decision)
        return decision

    def _apply(
        self, envelope: Envelope, decision: Decision, payload: dict[str, Any]
    ) -> object:
        """Publishes the final decision, and returns its directive for Hermes."""
        directive = _directives.from_decision(envelope, decision)
        if envelope.hook == "llm_request" and decision.verdict == "block":
            message = decision.message or BRIDGE_FAILED
            self._blocked_requests.put(threading.get_ident(), message)
        if decision.cause == "failure":
            # The message stays out of the log, as a plugin may have quoted the payload.
            log.warning(
                "blocked %s of profile %r after a failure: %s",
                envelope.hook,
                envelope.profile,
                decision.steps,
            )
            if envelope.hook == "tool_request":
                # `Decision.refused` will add the start of the sentence again.
                _, _, reason = (decision.message or "").partition(" because ")
                self._verdicts.defer_block(envelope, reason)
        try:
            self._gateway.settle(decision, payload)
        except Exception:
            # The verdict stands, even if the observers cannot be told.
            log.exception("cannot publish %s", envelope.hook)
        return directive

    def _apply_failure_policy(
        self,
        hook: str,
        envelope: Envelope | None,
        arguments: dict[str, Any],
        error: Exception,
    ) -> object:
        """Treats an error in the bridge as a failure of every deciding plugin."""
        try:
            if envelope is None:
                # The error came before the profile was known.
                envelope = Envelope.of(hook, "", arguments)
            reason = f"the bridge raised {type(error).__name__}"
            decision = self._gateway.undecided(envelope, reason)
            if self._bypass and not self._gateway.is_live:
                decision = _waive(envelope, decision)
            if hook == "pre_tool_call" and decision.verdict == "allow":
                self._verdicts.record_unguarded(envelope)
            return self._apply(envelope, decision, arguments)
        except Exception:
            log.exception("the bridge could not apply the failure policy to %s", hook)
            if hook == "pre_tool_call":
                return _directives.block_tool(BRIDGE_FAILED)
            return None

    # `pre_tool_call`

    def _handle_tool_call(self, call: Envelope, arguments: dict[str, Any]) -> object:
        if call.tool == PROBE_TOOL:
            return self._answer_probe(call)

        is_decided, _ = self._gateway.wants(call)
        if not call.call_id:
            # A call without an id comes from a script that `execute_code` is running.
            tool_calls.enable_post_tool_call()
        deferred_block = self._verdicts.take_deferred_block(call)
        if not is_decided and not deferred_block:
            self._verdicts.record_unguarded(call)
            self._gateway.emit(call, arguments)
            return None

        # Hermes runs the tool with this very dict, so the steps below edit it in place.
        args = arguments["args"]
        if deferred_block:
            decision = self._gateway.undecided(call, "it was blocked earlier")
            decision = decision.refused(deferred_block)
        else:
            # The guards must see the values that the tool will get.
            tool_calls.coerce_args(call.tool, args)
            task_id = arguments.get("task_id") or ""
            place = folders.of_call(turn_key(call), call.tool, task_id)
            arguments = {**arguments, **self._origins.of(call), **place}
            decision = self._decide(call, arguments)

        if decision.verdict == "ask" and not approvals.can_ask_human():
            decision = _unasked(decision)
        if decision.verdict != "block" and (rewritten := decision.value) is not None:
            # An observer may want the arguments as they were before the rewrite.
            arguments = {**arguments, "args": copy.copy(args)}
            decision = _rewrite_args(call, args, rewritten, decision)
        self._record_verdict(call, args, decision)
        directive = self._apply(call, decision, arguments)
        if isinstance(directive, dict) and directive["action"] == "approve":
            _directives.show_call(directive, call.tool, args)
        return directive

    def _answer_probe(self, call: Envelope) -> object:
        """Blocks the probe, with a message that shows `doctor` how far it got."""
        try:
            message = self._gateway.probe(call)
        except ConnectionError as error:
            message = f"Blocked by hookwire because {error}."
        if not message:
            message = "Blocked by hookwire because its broker does not support probes."
        return _directives.block_tool(message)

    def _record_verdict(self, call: Envelope, args: object, decision: Decision) -> None:
        verdict = decision.verdict
        if verdict == "block":
            self._verdicts.record_blocked(call, args, decision.message or BRIDGE_FAILED)
        elif verdict == "allow" and all(map(_failure_of_step, decision.steps)):
            # No guard saw the arguments, so a later change to them evades nothing.
            self._verdicts.record_unguarded(call)
        else:
            self._verdicts.record_allowed(call, args)

    # `llm_execution`

    def call_model(
        self, *, next_call: Callable[[Any], object], request: Any, **arguments: Any
    ) -> object:
        """Sends a model request, unless it was blocked. The user then reads why."""
        message = self._blocked_requests.pop(threading.get_ident())
        if message is None:
            return next_call(request)
        return _refusals.response(
            message, arguments.get("api_mode"), arguments.get("model")
        )

    # `tool_execution`

    def execute(
        self, *, next_call: Callable[[Any], object], **arguments: Any
    ) -> object:
        """Runs a tool, unless it was blocked or its arguments have changed since.

        This is the innermost `tool_execution` middleware, so no other plugin's wrapper
        can change the arguments after this check.
        """
        try:
            call = self._scopes.envelope("pre_tool_call", arguments)
            block_message = self._check_before_running(call, arguments)
        except Exception:
            log.exception("the bridge failed before running a tool")
            block_message = BRIDGE_FAILED
        if block_message:
            return json.dumps({"error": block_message})
        with self._verdicts.executing(call):
            return next_call(arguments["args"])

    def _check_before_running(
        self, call: Envelope, arguments: dict[str, Any]
    ) -> str | None:
        """Returns the reason why the tool must not run, or None if it may."""
        verdict = self._verdicts.lookup(call, arguments["args"])
        if verdict is not None:
            return verdict.block_message

        is_from_model = bool(call.call_id or arguments.get("turn_id"))
        if is_from_model and tool_calls.middleware_wraps_pre_tool_call():
            # `pre_tool_call` is still to come, inside this wrapper.
            return None

        # The call skipped `pre_tool_call`, or its verdict has been evicted from the
        # cache. Ask the guards now, with the arguments that the hook would have had.
        arguments.pop("original_args", None)
        directive = self.handle(call.hook, arguments)
        # An ask blocks too, because Hermes is past the point where it asks a human.
        if isinstance(directive, dict) and directive["action"] != "modify":
            return str(directive["message"])
        return None


def _rewrite_args(
    call: Envelope, args: dict[str, Any], rewritten: dict[str, Any], decision: Decision
) -> Decision:
    """Puts `rewritten`, the decision's value, in `args`. Returns the final decision."""
    # Each read of `decision.value` is a new copy, so this compares the rewrite with and
    # without Hermes's conversions. If they differ, no guard has seen what would run.
    tool_calls.coerce_args(call.tool, rewritten)
    if fingerprint(rewritten) != fingerprint(decision.value):
        return decision.refused(
            "Hermes would convert a rewritten argument after it was judged. "
            "Give it the tool's own type."
        )
    args.clear()
    args.update(rewritten)
    return decision


def _ask_about_request(request: Envelope, ask: Decision) -> Decision:
    """Asks a human about a model request, which Hermes would not do by itself."""
    try:
        if not approvals.can_ask_human():
            return _unasked(ask)
        rule_key = _directives.approval_rule_key(request, ask)
        if approvals.ask_human("model request", ask.message or "", rule_key):
            return ask
    except Exception:
        # The failure policy may be to go on, which an ask must never come to.
        log.exception("cannot ask about a model request")
    return ask.refused(f"no human agreed to this: {ask.message}")


def _unasked(ask: Decision) -> Decision:
    return ask.refused(
        f"a human must agree, and this Hermes cannot ask one: {ask.message}"
    )


def _broker_failed(decision: Decision) -> bool:
    return any(failure in BROKER_FAILURES for _, failure in decision.steps)


def _waive(envelope: Envelope, decision: Decision) -> Decision:
    """Lets a call go ahead under `HOOKWIRE_BYPASS=1`, and logs a lifted block."""
    if decision.verdict == "block":
        log.warning(
            "HOOKWIRE_BYPASS=1 let %s %s of profile %r go on",
            envelope.hook,
            envelope.tool,
            envelope.profile,
        )
    return decision.waived()
